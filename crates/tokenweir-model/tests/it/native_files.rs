//! SentencePiece's and Mistral's own files, and our templates. `tests/references/` compares real ones with their libraries.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use prost::encoding::{bytes, float, int32, string};
use serde_json::{Value, json};
use tempfile::TempDir;
use tiktoken_rs::CoreBPE;
use tokenweir_model::{Checkpoint, LoadOptions, Model, PromptError, Tokenizer, load_format};

use crate::fixtures::{GPT2, checkpoint, folder, load, seeded, sentencepiece};
use crate::gguf_file::small_model;
use crate::requests::{calls, conversation, result, say};
use crate::tokenizers::texts;
use crate::{agent_history, history_laws};

const WORD: &str = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const UNIGRAM: i32 = 1;
const BPE: i32 = 2;
const CONTROL_TOKENS: u32 = 40;
const LISTED: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] \
    [/TOOL_RESULTS] [TOOL_CALLS] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK]";

fn tokenizer(path: &Path) -> Result<Tokenizer, String> {
    Tokenizer::load(&Checkpoint::open(path).unwrap()).map_err(|error| error.to_string())
}

fn tekken(version: u32, tokens: &[Vec<u8>]) -> Value {
    let vocab = tokens
        .iter()
        .map(|token| json!({"token_bytes": BASE64_STANDARD.encode(token)}));
    let listed = LISTED
        .split(' ')
        .zip(0..)
        .map(|(token, rank)| json!({"rank": rank, "token_str": token}));
    json!({
        "config": {"pattern": WORD, "version": format!("v{version}"), "default_num_special_tokens": CONTROL_TOKENS,
                   "default_vocab_size": tokens.len() as u32 + CONTROL_TOKENS},
        "vocab": Vec::from_iter(vocab),
        "special_tokens": (version > 7).then(|| Vec::from_iter(listed)),
    })
}

fn mistral(version: u32) -> Model {
    let bytes = Vec::from_iter((0..=255).map(|byte| vec![byte]));
    load(folder(&[("tekken.json", tekken(version, &bytes).to_string())]).path())
}

fn deepseek(model_type: &str) -> Model {
    load(checkpoint(&[("config.json", json!({"model_type": model_type}).to_string())]).path())
}

/// A `tokenizer.model` with the vocabulary of [`small_model`].
fn sentencepiece_file(model_type: i32) -> Vec<u8> {
    let (keys, mut file) = (small_model(json!({})), Vec::new());
    let column = |name| keys[format!("tokenizer.ggml.{name}")].as_array().unwrap();
    for (id, text) in column("tokens").iter().enumerate() {
        let mut piece = Vec::new();
        string::encode(1, &text.as_str().unwrap().to_owned(), &mut piece);
        float::encode(
            2,
            &(column("scores")[id].as_f64().unwrap() as f32),
            &mut piece,
        );
        int32::encode(
            3,
            &(column("token_type")[id].as_i64().unwrap() as i32),
            &mut piece,
        );
        bytes::encode(1, &piece, &mut file);
    }
    let (mut trainer, mut normalizer) = (Vec::new(), Vec::new());
    int32::encode(3, &model_type, &mut trainer);
    // It keeps runs of spaces.
    int32::encode(4, &0, &mut normalizer);
    bytes::encode(2, &trainer, &mut file);
    bytes::encode(3, &normalizer, &mut file);
    file
}

#[test]
fn tekken_has_tiktokens_ids_after_its_control_tokens() {
    let gpt2 = tokenizer(GPT2.as_ref()).unwrap();
    let tokens = Vec::from_iter((0..4000).map(|rank| gpt2.vocabulary().bytes(rank).to_vec()));
    let file = format!("\u{feff}{:#}", tekken(3, &tokens)).replace('\n', "\r\n");
    let ours = tokenizer(folder(&[("tekken.json", file)]).path()).unwrap();
    let ranks = tokens.into_iter().zip(CONTROL_TOKENS..).collect();
    let control = [("<s>".to_owned(), 1), ("</s>".to_owned(), 2)];
    let tiktoken = CoreBPE::new(ranks, control.into_iter().collect(), WORD).unwrap();
    proptest!(seeded(200), |(text in texts())| {
        prop_assert_eq!(ours.encode(&text).unwrap(), tiktoken.encode_with_special_tokens(&text));
    });
    assert_eq!(ours.encode("[TOOL_CALLS]<SPECIAL_39>"), Ok(vec![9, 39]));
}

#[test]
fn a_sentencepiece_model_takes_its_configurations_tokens() {
    let config = json!({"legacy": false, "added_tokens_decoder": {"270": {"content": "<call>", "special": true}}});
    let folder = folder(&[]);
    fs::write(
        folder.path().join("tokenizer.model"),
        sentencepiece_file(BPE),
    )
    .unwrap();
    let plain = tokenizer(folder.path()).unwrap();
    assert_eq!(
        plain.encode("a</s>ab é"),
        Ok(vec![264, 2, 261, 265, 261, 5 + 0xC3, 5 + 0xA9])
    );
    assert_eq!(plain.add_special_tokens(vec![9]), Ok(vec![1, 9]));

    fs::write(
        folder.path().join("tokenizer_config.json"),
        config.to_string(),
    )
    .unwrap();
    assert_eq!(
        tokenizer(folder.path()).unwrap().encode("a<call>a"),
        Ok(vec![264, 270, 262])
    );
}

#[test]
fn a_unigram_model_takes_the_pieces_of_highest_score() {
    let folder = folder(&[]);
    fs::write(
        folder.path().join("tokenizer.model"),
        sentencepiece_file(UNIGRAM),
    )
    .unwrap();
    // Its single characters score more than the pieces that a BPE would merge them into.
    let ids = tokenizer(folder.path()).unwrap().encode("abé");
    assert_eq!(ids, Ok(vec![261, 262, 263, 5 + 0xC3, 5 + 0xA9]));
}

#[test]
fn a_cut_off_or_foreign_tokenizer_is_refused_by_its_name() {
    let (pieces, ranks) = (sentencepiece_file(BPE), tekken(3, &[vec![0]]).to_string());
    let lengths = (0..pieces.len()).step_by(97);
    let cut_off = lengths.map(|length| ("tokenizer.model", &pieces[..length]));
    let others: [(_, &[u8]); 3] = [
        ("tokenizer.model", b"IQ== 0\nIg== 1\n"),
        ("tekken.json", &ranks.as_bytes()[..ranks.len() / 2]),
        ("tekken.json", b"{}"),
    ];
    for (name, content) in cut_off.chain(others) {
        let folder = folder(&[]);
        fs::write(folder.path().join(name), content).unwrap();
        let error = tokenizer(folder.path()).unwrap_err();
        assert!(
            error.starts_with("cannot read") && error.contains(name),
            "{error}"
        );
    }
}

/// A table of replacements that makes `b` of `a`.
fn charsmap() -> Vec<u8> {
    let (children, leaf) = (256, 512);
    let node = children ^ u32::from(b'a');
    let mut trie = [0_u32; 768];
    trie[0] = children << 10;
    trie[node as usize] = ((node ^ leaf) << 10) | (1 << 8) | u32::from(b'a');
    trie[leaf as usize] = 1 << 31;
    let words = [4 * trie.len() as u32].into_iter().chain(trie);
    words
        .flat_map(u32::to_le_bytes)
        .chain("b\0é\0".bytes())
        .collect()
}

/// A `tokenizer.model` and a `tokenizer.json` that normalize by this table.
fn normalizing(charsmap: &[u8]) -> [Result<Tokenizer, String>; 2] {
    let (mut model, mut normalizer) = (sentencepiece_file(BPE), Vec::new());
    bytes::encode(2, &charsmap.to_vec(), &mut normalizer);
    bytes::encode(3, &normalizer, &mut model);
    let mut file = sentencepiece();
    let step =
        json!({"type": "Precompiled", "precompiled_charsmap": BASE64_STANDARD.encode(charsmap)});
    file["normalizer"] = json!({"type": "Sequence", "normalizers": [step]});
    let files = [
        ("tokenizer.model", model),
        ("tokenizer.json", file.to_string().into_bytes()),
    ];
    files.map(|(name, content)| {
        let folder = folder(&[]);
        fs::write(folder.path().join(name), content).unwrap();
        tokenizer(folder.path())
    })
}

#[test]
fn a_damaged_table_of_replacements_is_refused() {
    let whole = charsmap();
    for tokenizer in normalizing(&whole).map(Result::unwrap) {
        assert_eq!(tokenizer.decode(&tokenizer.encode("ca").unwrap()), "cb");
    }
    let with_unit = |place: usize, unit: u32| {
        let mut damaged = whole.clone();
        damaged[4 + 4 * place..][..4].copy_from_slice(&unit.to_le_bytes());
        damaged
    };
    for (damage, charsmap) in [
        ("no size", vec![1]),
        ("no trie", vec![0; 4]),
        ("a trie of 4 GiB", vec![0xFF; 4]),
        (
            "half a block",
            [&512_u32.to_le_bytes()[..], &[0; 512]].concat(),
        ),
        ("cut off", whole[..2000].to_vec()),
        ("a root that is a value", with_unit(0, u32::MAX)),
        ("children past the end", with_unit(0, 768 << 10)),
        ("a text past the end", with_unit(512, (1 << 31) | 99)),
        ("a text inside a character", with_unit(512, (1 << 31) | 3)),
    ] {
        for error in normalizing(&charsmap).map(Result::unwrap_err) {
            assert!(
                error.contains("`precompiled_charsmap` is damaged"),
                "{damage}: {error}"
            );
        }
    }
}

#[test]
fn each_version_of_mistral_has_its_own_prompt() {
    let messages = [
        say("system", "S"),
        say("user", "U"),
        calls(&[["abcdefghi", "f", "{}"]]),
        result("abcdefghi", "R"),
    ];
    let request = conversation(&json!({"messages": messages}));
    let listed =
        r#"[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abcdefghi"}]</s>[TOOL_RESULTS]"#;
    let start = "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]";
    for (version, expected) in [
        (
            3,
            format!(
                "<s>[INST]S\n\nU[/INST]{listed}{}",
                r#"{"content": "R", "call_id": "abcdefghi"}"#
            ),
        ),
        (7, format!("{start}{listed}abcdefghi[TOOL_CONTENT]R")),
        (
            11,
            format!(
                "{start}[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{{}}</s>[TOOL_RESULTS]abcdefghi[TOOL_CONTENT]R"
            ),
        ),
        (
            13,
            format!("{start}[THINK]Hm.[/THINK][TOOL_CALLS]f[ARGS]{{}}</s>[TOOL_RESULTS]R"),
        ),
    ] {
        let model = mistral(version);
        assert_eq!(
            model.prompt(&request).unwrap().text,
            expected + "[/TOOL_RESULTS]"
        );
        assert_eq!(model.detection().format().name(), "mistral", "v{version}");
        assert_eq!(
            model.detection().notes().len(),
            1,
            "{:?}",
            model.detection().notes()
        );
    }
}

#[test]
fn mistrals_prompts_keep_their_spaces_under_any_configuration() {
    let tool = json!({"type": "function", "function": {"name": "f"}});
    let turns = [
        say("user", ""),
        say("user", " a"),
        say("assistant", "a"),
        say("user", "a"),
        say("user", "b"),
    ];
    let round = [calls(&[["abcdefghi", "f", "{}"]]), result("abcdefghi", "a")];
    let requests = [
        json!({"messages": turns}),
        json!({"messages": ([&[say("system", "a")][..], &turns, &round].concat()), "tools": [tool]}),
    ];
    for version in [1, 2, 3, 7] {
        let prompts = |mut config: Value| {
            let markers = LISTED
                .split(' ')
                .skip(3)
                .take(if version == 1 { 0 } else { 10 });
            let added = (270..)
                .zip(markers)
                .map(|(id, token)| (id.to_string(), json!({"content": token, "special": true})));
            config["added_tokens_decoder"] = Value::Object(added.collect());
            let folder = folder(&[("tokenizer_config.json", config.to_string())]);
            let path = folder.path().join(format!("tokenizer.model.v{version}"));
            fs::write(path, sentencepiece_file(BPE)).unwrap();
            let model = load(folder.path());
            let ids = requests
                .each_ref()
                .map(|request| model.prompt(&conversation(request)).unwrap().ids);
            (ids, model.detection().format().name().to_owned())
        };
        let expected = prompts(json!({}));
        assert_eq!(prompts(json!({"legacy": false})), expected, "v{version}");
        assert_eq!(
            prompts(json!({"add_prefix_space": false})),
            expected,
            "v{version}"
        );
    }
}

#[test]
fn a_late_system_message_keeps_its_role_before_the_users() {
    let start = [
        say("user", "U"),
        say("assistant", "A"),
        say("system", "S"),
        say("developer", "D"),
    ];
    let prompt = |model: &Model, more: &[Value]| {
        let request = json!({"messages": ([&start[..], more].concat())});
        model.prompt(&conversation(&request)).unwrap().text
    };
    let kept_by_mistral =
        "</s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][SYSTEM_PROMPT]D[/SYSTEM_PROMPT][INST]V[/INST]";
    for (model, expected) in [
        (mistral(7), kept_by_mistral),
        (mistral(13), kept_by_mistral),
        (
            deepseek("deepseek_v41"),
            "<｜end▁of▁sentence｜><｜System｜>S",
        ),
        // After a user's message its template would show a system message as the assistant's words.
        (deepseek("deepseek_v32"), "<｜end▁of▁sentence｜><｜User｜>S"),
    ] {
        let text = prompt(&model, &[say("user", "V")]);
        assert!(text.contains(expected), "{text}");
    }
    // A prompt that ends with a system message would open no turn.
    assert!(prompt(&mistral(7), &[]).ends_with("</s>[INST]S\n\nD[/INST]"));
}

#[test]
fn deepseek_is_known_by_its_config_or_by_its_format() {
    let request = conversation(&json!({"messages": [say("user", "U")], "thinking": false}));
    for name in ["deepseek_v32", "deepseek_v4", "deepseek_v41"] {
        let (files, mut options) = (checkpoint(&[]), LoadOptions::default());
        options.format = Some(load_format(name).unwrap());
        let by_format = Model::load(&Checkpoint::open(files.path()).unwrap(), &options).unwrap();
        for model in [deepseek(name), by_format] {
            let prompt = model.prompt(&request).unwrap().text;
            assert_eq!(
                prompt,
                "<｜begin▁of▁sentence｜><｜User｜>U<｜Assistant｜></think>"
            );
            assert_eq!(model.detection().format().name(), name);
            assert_eq!(
                model.detection().notes().len(),
                1,
                "{:?}",
                model.detection().notes()
            );
        }
    }
}

#[test]
fn our_templates_keep_the_laws_of_the_request() {
    let deepseeks = ["deepseek_v32", "deepseek_v4", "deepseek_v41"].map(deepseek);
    let mistrals = [1, 2, 3, 7, 11, 13, 15].map(mistral);
    let sources = TempDir::new().unwrap();
    for (number, model) in deepseeks.iter().chain(&mistrals).enumerate() {
        fs::write(
            sources.path().join(format!("{number}.jinja")),
            model.template().source(),
        )
        .unwrap();
    }
    agent_history::check_folder(sources.path());
    history_laws::check_folder(sources.path(), 12);
}

#[test]
fn a_base_model_loads_only_if_it_is_allowed() {
    let (checkpoint, mut options) = (Checkpoint::open(GPT2).unwrap(), LoadOptions::default());
    options.allow_base_model = true;
    let model = Model::load(&checkpoint, &options).unwrap();
    assert!(model.is_base_model());
    let request = conversation(&json!({"messages": [say("user", "U")]}));
    assert_eq!(model.prompt(&request), Err(PromptError::NoTemplate));
    assert!(model.template().render(&request).is_err());
    assert!(Model::load(&checkpoint, &LoadOptions::default()).is_err());
}
