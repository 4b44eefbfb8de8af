//! Checkpoints made on the spot.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_model::{ChatTemplate, Checkpoint, LoadOptions, Model};

pub(crate) const GPT2: &str = "openai-community/gpt2";
pub(crate) const GPT2_TOKENS: u32 = 50_257;

/// The added tokens of [`sentencepiece`], with ids from 0. The first four are flagged special.
pub(crate) const CONTROL: [&str; 8] = [
    "<s>",
    "</s>",
    "<|open|>",
    "<|close|>",
    "<call>",
    "</call>",
    "<think>",
    "</think>",
];

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

pub(crate) fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data")
        .join(name)
}

pub(crate) fn json_lines(name: &str) -> Vec<Value> {
    fs::read_to_string(data(name))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub(crate) fn template_source(name: &str) -> String {
    fs::read_to_string(data(&format!("templates/{name}.jinja"))).unwrap()
}

pub(crate) fn compile(source: &str) -> ChatTemplate {
    ChatTemplate::new(source, &BTreeMap::new()).unwrap()
}

pub(crate) fn load(name: impl AsRef<Path>) -> Model {
    Model::load(&Checkpoint::open(name).unwrap(), &LoadOptions::default()).unwrap()
}

pub(crate) fn folder(files: &[(&str, String)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// A folder with the [`sentencepiece`] tokenizer and these files.
pub(crate) fn checkpoint(files: &[(&str, String)]) -> TempDir {
    folder(&[&[("tokenizer.json", sentencepiece().to_string())], files].concat())
}

/// A SentencePiece-style `tokenizer.json` with byte fallback, in which merges can reach `<call>`.
pub(crate) fn sentencepiece() -> Value {
    let merges = [
        ["▁", "a"],
        ["a", "l"],
        ["al", "l"],
        ["c", "all"],
        ["<", "call"],
        ["<call", ">"],
        ["▁", "▁"],
    ];
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let letters = ('!'..='~').chain(['▁', 'é']).map(String::from);
    let joined = merges
        .iter()
        .map(|pair| pair.concat())
        .filter(|token| token != "<call>");
    let tokens = CONTROL
        .map(String::from)
        .into_iter()
        .chain(bytes)
        .chain(letters)
        .chain(joined);
    let vocab: BTreeMap<_, _> = tokens.zip(0..).collect();
    let added = CONTROL.iter().zip(0..).map(|(content, id)| {
        json!({"id": id, "content": content, "special": id < 4, "normalized": false, "single_word": false,
               "lstrip": *content == "</s>", "rstrip": *content == "<s>"})
    });
    json!({
        "version": "1.0",
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": merges},
    })
}

/// GPT-2's `tokenizer.json`, laid out as a chat model's is: a pattern finds the words, and [`CONTROL`] comes last.
pub(crate) fn byte_level() -> Value {
    const WORD: &str = concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    );
    let path = Checkpoint::open(GPT2)
        .unwrap()
        .file("tokenizer.json")
        .unwrap()
        .unwrap();
    let mut file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    file["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Removed", "invert": true},
        {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
    ]});
    let added = CONTROL.iter().zip(0..).map(|(content, place)| {
        json!({"id": GPT2_TOKENS + place, "content": content, "special": place < 4, "normalized": false,
               "single_word": false, "lstrip": false, "rstrip": false})
    });
    file["added_tokens"] = added.collect();
    file
}
