//! Models that are a GGUF. `tests/references/check_gguf.py` compares real vocabularies with llama.cpp.

use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_model::{Checkpoint, LoadOptions, Model, Tokenizer};

use crate::fixtures::{GPT2, byte_level, checkpoint, load, seeded};
use crate::gguf_file::{gguf, small_model};
use crate::requests::{conversation, say};
use crate::tokenizers::texts;

/// A folder with these files.
fn saved(files: &[(&str, &[u8])]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

/// The file is named as Ollama's are, so it is known only by its content.
fn try_load(bytes: &[u8]) -> Result<Model, String> {
    let folder = saved(&[("sha256-0a1b", bytes)]);
    let checkpoint = Checkpoint::open(folder.path().join("sha256-0a1b"));
    let model = checkpoint.and_then(|checkpoint| Model::load(&checkpoint, &LoadOptions::default()));
    model.map_err(|error| error.to_string())
}

fn small(more: Value) -> Result<Model, String> {
    try_load(&gguf(&small_model(more)))
}

#[test]
fn the_header_has_the_tokenizer_the_template_and_the_settings() {
    let model = small(json!({})).unwrap();
    let request = conversation(&json!({"messages": [say("user", "ab<|end|>")]}));
    let prompt = model.prompt(&request).unwrap();
    assert_eq!(prompt.text, "<s><|user|>ab<|end|><|end|>");
    let spelled = "<|end|>".bytes().map(|byte| 5 + u32::from(byte));
    let expected = [1, 3, 261, 265].into_iter().chain(spelled).chain([4]);
    assert_eq!(prompt.ids, Vec::from_iter(expected));
    assert_eq!(model.lexicon().end_ids(), [2, 4]);
    assert_eq!(model.context_length(), Some(512));
    assert_eq!(model.sampling_defaults().temperature, 0.5);
    assert_eq!(
        model.tokenizer().add_special_tokens(vec![9]),
        Ok(vec![1, 9])
    );

    let bare =
        json!({"tokenizer.ggml.add_bos_token": false, "tokenizer.ggml.add_space_prefix": false});
    let prompt = small(bare).unwrap().prompt(&request).unwrap();
    assert_eq!(prompt.ids[..2], [3, 265]);
}

#[test]
fn a_known_marker_keeps_its_id_though_it_is_typed_as_text() {
    let with_token = |token: &str, kind: u8| {
        let template = format!(
            "{{% for message in messages %}}<|user|>{{{{ message.content }}}}{token}{{% endfor %}}"
        );
        let mut keys = small_model(
            json!({"tokenizer.chat_template": template, "tokenizer.ggml.eot_token_id": null}),
        );
        keys["tokenizer.ggml.tokens"][4] = token.into();
        keys["tokenizer.ggml.token_type"][4] = kind.into();
        try_load(&gguf(&keys)).unwrap()
    };
    let (normal, unused) = (1, 5);
    for token in ["<end_of_turn>", "<|im_end|>", "<|eot_id|>", "[e~["] {
        for kind in [normal, unused] {
            let model = with_token(token, kind);
            let request = conversation(&json!({"messages": [say("user", token)]}));
            let spelled = token.bytes().map(|byte| 5 + u32::from(byte));
            let expected = [1, 3, 261].into_iter().chain(spelled).chain([4]);
            assert_eq!(
                model.prompt(&request).unwrap().ids,
                Vec::from_iter(expected),
                "{token}"
            );
            assert_eq!(model.lexicon().end_ids(), [2, 4], "{token}");
        }
    }
    for (token, is_marker) in [
        ("<|fim_prefix|>", true),
        ("<|channel|>", true),
        ("<html>", false),
    ] {
        let ids = with_token(token, normal).tokenizer().encode(token).unwrap();
        assert_eq!(ids == [4], is_marker, "{token}");
    }
}

#[test]
fn sentencepiece_has_default_ids_for_its_roles() {
    for stated in [json!(null), json!(9999)] {
        let keys =
            json!({"tokenizer.ggml.bos_token_id": stated, "tokenizer.ggml.eos_token_id": stated});
        let model = small(keys).unwrap();
        let request = conversation(&json!({"messages": [say("user", "a")]}));
        assert_eq!(model.prompt(&request).unwrap().ids, [1, 3, 264, 4]);
        assert_eq!(
            model.tokenizer().add_special_tokens(vec![9]),
            Ok(vec![1, 9])
        );
        assert_eq!(model.lexicon().end_ids(), [2, 4]);
    }
}

#[test]
fn a_prompt_starts_with_one_bos_whatever_the_template_writes() {
    let turns = "{% for message in messages %}<|user|>{{ message.content }}<|end|>{% endfor %}";
    let in_branch = "{% if messages[0].role == 'system' %}{{ bos_token }}{% endif %}";
    for start in ["", "<s>", "{{ bos_token }}", "{# bos_token #}", in_branch] {
        let template = [start, turns].concat();
        let own = small(json!({"tokenizer.chat_template": template})).unwrap();

        let model = gguf(&small_model(json!({})));
        let folder = saved(&[("a.gguf", &model), ("given.jinja", template.as_bytes())]);
        let mut options = LoadOptions::default();
        options.chat_template = Some(folder.path().join("given.jinja"));
        let files = Checkpoint::open(folder.path().join("a.gguf")).unwrap();
        let given = Model::load(&files, &options).unwrap();

        for role in ["system", "user"] {
            let request = conversation(&json!({"messages": [say(role, "a"), say("user", "a")]}));
            for model in [&own, &given] {
                let ids = model.prompt(&request).unwrap().ids;
                assert_eq!(ids, [1, 3, 264, 4, 3, 264, 4], "{start}, {role}");
            }
        }
    }
}

#[test]
fn tokens_take_the_whitespace_after_them_where_llama_cpp_has_it_so() {
    let ids = |name| {
        small(json!({"general.name": name}))
            .unwrap()
            .tokenizer()
            .encode("<|user|>\na")
    };
    assert_eq!(ids("Small"), Ok(vec![3, 261, 5 + 0x0A, 262]));
    assert_eq!(ids("Phi-3.5"), Ok(vec![3, 264]));
}

#[test]
fn of_pieces_with_one_score_the_leftmost_is_merged_first() {
    let model = small(json!({})).unwrap();
    // With the prefix these are seven spaces: four, and three.
    assert_eq!(model.tokenizer().encode("      "), Ok(vec![268, 267]));
}

/// GPT-2's vocabulary under this pre-tokenizer.
fn byte_level_gguf(pre_tokenizer: &str) -> Tokenizer {
    let file = byte_level();
    let vocab = file["model"]["vocab"].as_object().unwrap();
    let mut tokens = Vec::from_iter(vocab.keys());
    tokens.sort_by_key(|token| vocab[*token].as_u64());
    let merges = &file["model"]["merges"];
    let keys = json!({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": pre_tokenizer,
                      "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": merges});
    let folder = saved(&[("a.gguf", &gguf(&keys))]);
    Tokenizer::load(&Checkpoint::open(folder.path().join("a.gguf")).unwrap()).unwrap()
}

#[test]
fn pixtral_cuts_words_as_tekken_does() {
    let tokenizer = byte_level_gguf("pixtral");
    let ids = tokenizer.encode("123 iPhone").unwrap();
    let tokens = Vec::from_iter(ids.iter().map(|&id| tokenizer.decode(&[id])));
    assert_eq!(tokens, ["1", "2", "3", " i", "Phone"]);
}

#[test]
fn a_byte_level_vocabulary_has_the_ids_of_its_tokenizer_json() {
    let ours = byte_level_gguf("gpt-2");
    let reference = Tokenizer::load(&Checkpoint::open(GPT2).unwrap()).unwrap();
    proptest!(seeded(200), |(text in texts())| {
        prop_assert_eq!(ours.encode(&text), reference.encode(&text));
    });
}

#[test]
fn listed_merges_may_join_characters() {
    let keys = json!({"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.merges": ["▁ a", "a b"]});
    let ids = small(keys).unwrap().tokenizer().encode("ab abé");
    assert_eq!(ids, Ok(vec![265, 264, 263, 5 + 0xC3, 5 + 0xA9]));
}

#[test]
fn an_unknown_tokenizer_is_refused_by_name_unless_another_is_given() {
    for (kind, pre, named) in [
        ("gpt2", json!("brand-new"), "pre-tokenizer `brand-new`"),
        ("gpt2", json!("default"), "pre-tokenizer `default`"),
        ("gpt2", json!(null), "does not name its pre-tokenizer"),
        ("rwkv", json!(null), "tokenizer `rwkv`"),
    ] {
        let keys = small_model(json!({"tokenizer.ggml.model": kind, "tokenizer.ggml.pre": pre}));
        let error = try_load(&gguf(&keys)).unwrap_err();
        assert!(
            error.contains(named) && error.contains("--tokenizer"),
            "{error}"
        );

        let (folder, other) = (saved(&[("a.gguf", &gguf(&keys))]), checkpoint(&[]));
        let files = Checkpoint::open(folder.path().join("a.gguf")).unwrap();
        let files = files.with_tokenizer(Checkpoint::open(other.path()).unwrap());
        let model = Model::load(&files, &LoadOptions::default()).unwrap();
        assert_eq!(model.tokenizer().encode("<call>"), Ok(vec![4]));
        assert_eq!(model.context_length(), Some(512));
    }
}

#[test]
fn a_split_model_opens_by_any_part_and_needs_them_all() {
    let first = gguf(&small_model(json!({"split.no": 0, "split.count": 2})));
    let second = gguf(&json!({"split.no": 1, "split.count": 2}));
    let names = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];
    let folder = saved(&[(names[0], &first), (names[1], &second)]);
    let paths = names.map(|name| folder.path().join(name));
    for path in &paths {
        assert_eq!(load(path).context_length(), Some(512));
        assert_eq!(Checkpoint::open(path).unwrap().weights().unwrap(), paths);
    }
    let problem = || {
        Checkpoint::open(&paths[0])
            .unwrap()
            .weights()
            .unwrap_err()
            .to_string()
    };
    fs::write(&paths[1], &second[..second.len() - 1]).unwrap();
    assert!(
        problem().contains("00002.gguf: the GGUF is cut off"),
        "{}",
        problem()
    );
    fs::remove_file(&paths[1]).unwrap();
    assert!(
        problem().ends_with("has no m-00002-of-00002.gguf"),
        "{}",
        problem()
    );
}

#[test]
fn a_projector_is_used_only_if_it_is_surely_the_models() {
    let model = gguf(&small_model(json!({})));
    for (others, expected) in [
        (
            &["mmproj-F16.gguf", "m-Q4_K_M.gguf"][..],
            Some("mmproj-F16.gguf"),
        ),
        (&["mmproj-F16.gguf", "other-Q8_0.gguf"], None),
        (
            &["mmproj-m-f16.gguf", "mmproj-m-2-f16.gguf", "m-2.gguf"],
            Some("mmproj-m-f16.gguf"),
        ),
    ] {
        let names = others.iter().chain(&["m-Q8_0.gguf"]);
        let folder = saved(&Vec::from_iter(names.map(|&name| (name, &model[..]))));
        let checkpoint = Checkpoint::open(folder.path().join("m-Q8_0.gguf")).unwrap();
        let expected = expected.map(|name| folder.path().join(name));
        assert_eq!(checkpoint.projector().unwrap(), expected, "{others:?}");
    }
}

#[test]
fn a_model_sees_only_with_a_projector() {
    let template = "{% for message in messages %}{% for part in message.content %}\
        {{ '<|user|>' if part.type == 'image' else part.text }}{% endfor %}{% endfor %}";
    let model = gguf(&small_model(json!({"tokenizer.chat_template": template})));
    let projector = gguf(&json!({"general.architecture": "clip"}));
    let folder = saved(&[
        ("m.gguf", &model),
        ("mmproj.gguf", &projector),
        ("blob", &projector),
    ]);
    let mut checkpoint = Checkpoint::open(folder.path().join("m.gguf")).unwrap();
    let problem = |checkpoint: &Checkpoint| {
        Model::load(checkpoint, &LoadOptions::default())
            .unwrap()
            .images_problem()
    };
    assert_eq!(problem(&checkpoint), None);
    checkpoint.set_projector(None).unwrap();
    assert!(problem(&checkpoint).unwrap().contains("--mmproj"));
    checkpoint
        .set_projector(Some(&folder.path().join("blob")))
        .unwrap();
    assert_eq!(problem(&checkpoint), None);
}

#[test]
fn every_cut_off_file_says_so() {
    let whole = gguf(&small_model(json!({})));
    let lengths = (0..200).chain((200..whole.len()).step_by(37));
    for length in lengths.chain([whole.len() - 1]) {
        let error = try_load(&whole[..length]).unwrap_err();
        assert!(error.contains("cut off"), "{length}: {error}");
    }
}

#[test]
fn errors_name_the_cause() {
    let start = |version: u32, tensors: u64, keys: u64| {
        let counts = [tensors, keys].map(u64::to_le_bytes).concat();
        [&b"GGUF"[..], &version.to_le_bytes(), &counts].concat()
    };
    let with_key = |value: &[u8]| [&start(3, 0, 1)[..], b"\x01\0\0\0\0\0\0\0k", value].concat();
    for (bytes, cause) in [
        (b"PK\x03\x04 and so on".to_vec(), "no GGUF"),
        (start(1, 0, 0), "version 1"),
        (start(3, u64::MAX, 0), "more than 1048576 tensors"),
        (start(3, 0, u64::MAX), "more than 65536 keys"),
        (start(2, 0, 0), "it has no tokenizer"),
        (
            with_key(b"\x09\0\0\0\0\0\0\0\xff\xff\xff\xff\xff\0\0\0"),
            "more than 4194304 items",
        ),
        (with_key(b"\x09\0\0\0\x09\0\0\0"), "list of lists"),
        (with_key(b"\x08\0\0\0\xff\xff\xff\xff\xff\0\0\0"), "damaged"),
        (with_key(b"\x63\0\0\0"), "damaged"),
        (gguf(&json!({"general.architecture": "clip"})), "projector"),
        (
            gguf(&small_model(json!({"tokenizer.ggml.scores": [0.5]}))),
            "shorter",
        ),
    ] {
        let error = try_load(&bytes).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    let folder = saved(&[("m-Q8_0.gguf", b"")]);
    let error = Tokenizer::load(&Checkpoint::open(folder.path()).unwrap()).unwrap_err();
    assert!(
        error.to_string().ends_with("name one of its GGUF files"),
        "{error}"
    );
    let error = Checkpoint::open("misspelled.gguf").unwrap_err();
    assert!(
        error.to_string().starts_with("cannot read misspelled.gguf"),
        "{error}"
    );
}

#[test]
fn a_damaged_file_is_refused_or_gives_ids_of_its_vocabulary() {
    let whole = gguf(&small_model(json!({"tokenizer.chat_template": null})));
    let damage = prop::collection::vec((0..whole.len(), prop_oneof![0..10_u8, any::<u8>()]), 1..4);
    proptest!(seeded(300), |(damage in damage)| {
        let mut bytes = whole.clone();
        for (place, byte) in damage {
            bytes[place] = byte;
        }
        let folder = saved(&[("a.gguf", &bytes)]);
        let checkpoint = Checkpoint::open(folder.path().join("a.gguf"));
        if let Ok(tokenizer) = checkpoint.and_then(|checkpoint| Tokenizer::load(&checkpoint)) {
            let ids = tokenizer.encode("<s>a  ab é").unwrap();
            prop_assert!(ids.iter().all(|&id| (id as usize) < tokenizer.vocabulary().len()));
        }
    });
}
