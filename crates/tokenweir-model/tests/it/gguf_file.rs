//! A writer of small GGUF files, from the format's specification.

use serde_json::{Value, json};

const ALIGNMENT: usize = 32;
/// Its one tensor has this many 32-bit floats.
const WEIGHTS: usize = 16;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The number of a value's type, and its bytes.
fn typed(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let mut bytes = typed(&items[0]).0.to_le_bytes().to_vec();
            bytes.extend((items.len() as u64).to_le_bytes());
            bytes.extend(items.iter().flat_map(|item| typed(item).1));
            (9, bytes)
        }
        _ => match value.as_u64() {
            Some(count) => (4, (count as u32).to_le_bytes().into()),
            None => (6, (value.as_f64().unwrap() as f32).to_le_bytes().into()),
        },
    }
}

/// A file with the keys of this object, less those that are null.
pub(crate) fn gguf(keys: &Value) -> Vec<u8> {
    let keys = keys.as_object().unwrap().iter();
    let keys = Vec::from_iter(keys.filter(|(_, value)| !value.is_null()));
    let mut file = b"GGUF\x03\0\0\0".to_vec();
    file.extend([1, keys.len() as u64].map(u64::to_le_bytes).concat());
    for (key, value) in keys {
        let (kind, bytes) = typed(value);
        file.extend([string(key), kind.to_le_bytes().into(), bytes].concat());
    }
    file.extend(string("weights"));
    file.extend(1_u32.to_le_bytes());
    file.extend((WEIGHTS as u64).to_le_bytes());
    // Its type and its offset.
    file.extend([0; 4 + 8]);
    file.resize(file.len().next_multiple_of(ALIGNMENT) + 4 * WEIGHTS, 0);
    file
}

/// The keys of a chat model with a SentencePiece vocabulary, and `more` in place of any of them.
///
/// Its ids are 0 to 4 for the control tokens, 5 to 260 for the bytes, and then from 261 those of `WORDS`.
pub(crate) fn small_model(more: Value) -> Value {
    const WORDS: [&str; 8] = ["▁", "a", "b", "▁a", "ab", "▁▁", "▁▁▁", "▁▁▁▁"];
    const SCORES: [f32; 8] = [0.0, 0.0, 0.0, -2.0, -1.0, -9.0, -9.0, -9.0];
    let control = ["<unk>", "<s>", "</s>", "<|user|>", "<|end|>"].map(String::from);
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let tokens = control
        .into_iter()
        .chain(bytes)
        .chain(WORDS.map(String::from));
    let mut keys = json!({
        "general.architecture": "some-model",
        "general.name": "Small",
        "general.sampling.temp": 0.5,
        "some-model.context_length": 512,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": Vec::from_iter(tokens),
        "tokenizer.ggml.scores": ([&[0.0; 261][..], &SCORES].concat()),
        "tokenizer.ggml.token_type": ([&[2, 3, 3, 3, 3][..], &[6; 256], &[1; 8]].concat()),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.eot_token_id": 4,
        "tokenizer.chat_template": "{% for message in messages %}<|user|>{{ message.content }}<|end|>{% endfor %}",
    });
    keys.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    keys
}
