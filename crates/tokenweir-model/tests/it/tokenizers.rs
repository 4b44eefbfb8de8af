//! Each kind of tokenizer beside its own library.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::json;
use tiktoken_rs::CoreBPE;
use tokenweir_core::TokenKind;
use tokenweir_model::{Checkpoint, Tokenizer};

use crate::fixtures::{GPT2, byte_level, checkpoint, folder, seeded, sentencepiece};

pub(crate) fn texts() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        "[ a-z]{1,8}|[A-Z0-9]{1,5}|[ \n\r\t]{1,4}|'(s|LL)|[é龘中🦀\u{301}]|\\PC",
        r"<s>|</s>|<call>|<\|open\|>|<tool_call>|<\|im_end\|>|<\|end_of_text\|>|<\||>",
    ];
    prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

fn load(checkpoint: impl AsRef<Path>) -> Tokenizer {
    Tokenizer::load(&Checkpoint::open(checkpoint).unwrap()).unwrap()
}

fn joined(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<u8> {
    ids.iter()
        .flat_map(|&id| tokenizer.vocabulary().bytes(id))
        .copied()
        .collect()
}

pub(crate) fn agrees_with_library(ours: &Tokenizer, checkpoint: impl AsRef<Path>) {
    let file = Checkpoint::open(checkpoint)
        .unwrap()
        .file("tokenizer.json")
        .unwrap()
        .unwrap();
    let library = tokenizers::Tokenizer::from_file(file).unwrap();
    let (size, lead) = (
        ours.vocabulary().len() as u32,
        library.token_to_id("a").unwrap(),
    );
    let has_fallback = library.token_to_id("<0xFF>").is_some();
    proptest!(seeded(300), |(text in texts(), random in prop::collection::vec(prop_oneof![0..400_u32, 0..size], 0..20))| {
        let ids = ours.encode(&text).unwrap();
        prop_assert_eq!(&ids, &library.encode(text.as_str(), false).unwrap().get_ids().to_vec());
        prop_assert!(ours.fewest_tokens(&text) <= ids.len());
        for ids in [ids, random] {
            let ids = [vec![lead], ids].concat();
            let (bytes, expected) = (joined(ours, &ids), library.decode(&ids, false).unwrap());
            // In a run of fallback bytes that is not UTF-8, the library gives up the whole characters too.
            if !has_fallback || str::from_utf8(&bytes).is_ok() {
                prop_assert_eq!(String::from_utf8_lossy(&bytes), expected);
            }
        }
    });
}

#[test]
fn byte_level_tokenizers_agree_with_the_library() {
    agrees_with_library(&load(GPT2), GPT2);
    let folder = folder(&[("tokenizer.json", byte_level().to_string())]);
    agrees_with_library(&load(folder.path()), folder.path());
}

#[test]
fn sentencepiece_tokenizers_agree_with_the_library() {
    let mut legacy = sentencepiece();
    legacy["pre_tokenizer"] = json!(null);
    legacy["normalizer"] = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    for file in [sentencepiece(), legacy] {
        let folder = folder(&[("tokenizer.json", file.to_string())]);
        agrees_with_library(&load(folder.path()), folder.path());
    }
}

#[test]
fn the_fewest_tokens_of_prose_are_most_of_its_tokens() {
    let (gpt2, prose) = (load(GPT2), "The weir holds the river back. ".repeat(100));
    let (fewest, tokens) = (
        gpt2.fewest_tokens(&prose),
        gpt2.encode(&prose).unwrap().len(),
    );
    assert!(
        (tokens * 2 / 3..=tokens).contains(&fewest),
        "{fewest} of {tokens}"
    );
}

#[test]
fn the_fewest_tokens_allow_for_steps_that_change_the_text() {
    let squeeze = json!({"type": "Replace", "pattern": {"Regex": "(a|\\s)+"}, "content": "a"});
    let remove = json!({"type": "Split", "pattern": {"String": "a"}, "behavior": "Removed", "invert": false});
    let mut files = [(); 4].map(|()| byte_level());
    files[0]["normalizer"] = squeeze;
    files[1]["normalizer"] = json!({"type": "NFC"});
    files[2]["pre_tokenizer"] =
        json!({"type": "Sequence", "pretokenizers": [remove, files[2]["pre_tokenizer"]]});
    for token in files[3]["added_tokens"].as_array_mut().unwrap() {
        (token["lstrip"], token["rstrip"]) = (true.into(), true.into());
    }
    let added = files[3]["added_tokens"][0]["content"].as_str().unwrap();
    let spaced = format!("{0}{added}{0}", " \t".repeat(50));
    for file in &files {
        let tokenizer = load(folder(&[("tokenizer.json", file.to_string())]).path());
        for text in ["a ".repeat(100), "a\u{301}".repeat(100), spaced.clone()] {
            let tokens = tokenizer.encode(&text).unwrap().len();
            assert!(tokenizer.fewest_tokens(&text) <= tokens, "{text:?}");
        }
    }
}

#[test]
fn a_rank_file_agrees_with_tiktoken() {
    const RANKS: u32 = 8000;
    const WORD: &str = concat!(
        r"[\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+",
        r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    );
    // GPT-2's ids are the ranks of a tiktoken vocabulary.
    let gpt2 = load(GPT2);
    let ranks = (0..RANKS).map(|rank| (gpt2.vocabulary().bytes(rank).to_vec(), rank));
    let lines = ranks
        .clone()
        .map(|(bytes, rank)| format!("{} {rank}\r\n", BASE64_STANDARD.encode(bytes)));
    let config = json!({"eos_token": "<|im_end|>", "added_tokens_decoder": {
        "8002": {"content": "<|im_end|>", "special": true},
        "8005": {"content": "<tool_call>", "special": false},
    }});
    let folder = folder(&[
        ("tiktoken.model", lines.collect()),
        ("tokenizer_config.json", config.to_string()),
    ]);
    let ours = load(folder.path());
    let control = [
        ("<|im_end|>".to_owned(), 8002),
        ("<tool_call>".to_owned(), 8005),
    ];
    let tiktoken = CoreBPE::new(ranks.collect(), control.into_iter().collect(), WORD).unwrap();

    let kinds = [8001, 8002, 8005].map(|id| ours.vocabulary().kind(id));
    assert_eq!(
        kinds,
        [TokenKind::Special, TokenKind::End, TokenKind::Ordinary]
    );
    proptest!(seeded(300), |(text in texts(), ids in prop::collection::vec(0..RANKS, 0..20))| {
        prop_assert_eq!(ours.encode(&text).unwrap(), tiktoken.encode_with_special_tokens(&text));
        let bytes = tiktoken.decode_bytes(&ids).unwrap();
        prop_assert_eq!(ours.decode(&ids), String::from_utf8_lossy(&bytes));
        prop_assert_eq!(joined(&ours, &ids), bytes);
    });
}

#[test]
fn a_run_too_long_for_the_regex_engine_is_refused() {
    let folder = folder(&[("tokenizer.json", byte_level().to_string())]);
    let error = load(folder.path())
        .encode(&" \u{3000}".repeat(500_001))
        .unwrap_err();
    assert!(error.to_string().contains("more than 1000000"), "{error}");
}

#[test]
fn every_stated_end_id_ends_a_turn() {
    let folder = checkpoint(&[
        (
            "generation_config.json",
            json!({"eos_token_id": [3, 5]}).to_string(),
        ),
        ("config.json", json!({"eos_token_id": 0}).to_string()),
        (
            "special_tokens_map.json",
            json!({"eos_token": {"content": "</s>"}}).to_string(),
        ),
    ]);
    let tokenizer = load(folder.path());
    let ends: Vec<_> = (0..300)
        .filter(|&id| tokenizer.vocabulary().kind(id) == TokenKind::End)
        .collect();
    assert_eq!(ends, [1, 3, 5]);
}

#[test]
fn a_decoder_that_cannot_be_streamed_is_refused() {
    let mut file = sentencepiece();
    file["decoder"] = json!({"type": "BPEDecoder", "suffix": "▁"});
    let folder = folder(&[("tokenizer.json", file.to_string())]);
    let error = Tokenizer::load(&Checkpoint::open(folder.path()).unwrap())
        .unwrap_err()
        .to_string();
    assert!(error.contains("cannot be streamed"), "{error}");
}

#[test]
fn a_text_that_would_take_gigabytes_is_refused() {
    let tokenizer = load(checkpoint(&[]).path());
    let refusal = |text: String| tokenizer.encode(&text).unwrap_err().to_string();
    for (lead, run) in [(0, "aa"), (999_999, " \n"), (1_000_000, "12"), (1, "?—")] {
        let text = "x.".repeat(lead)[..lead].to_owned() + &run.repeat(500_001);
        assert!(
            refusal(text).contains("1000000 letters, digits, symbols or spaces"),
            "{run}"
        );
    }
    assert!(refusal("a b ".repeat(3 << 20)).contains("8388608 bytes"));
}
