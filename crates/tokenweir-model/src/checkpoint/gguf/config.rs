//! A GGUF's header as the configuration files of transformers, so that the rest is read in one way.

use serde_json::{Value, json};

use super::{Gguf, GgufHeader};

pub(super) fn of(gguf: &Gguf, file: &str) -> Option<Value> {
    match file {
        "config.json" => Some(model_config(gguf)),
        "generation_config.json" => Some(generation_config(&gguf.header)),
        "tokenizer_config.json" => Some(tokenizer_config(&gguf.header)),
        _ => None,
    }
}

fn model_config(
    Gguf {
        header, projector, ..
    }: &Gguf,
) -> Value {
    let architecture = header.text("general.architecture").unwrap_or_default();
    json!({
        "max_position_embeddings": header.count(&format!("{architecture}.context_length")),
        "vision_config": projector.as_ref().map(|_| json!({})),
    })
}

fn generation_config(header: &GgufHeader) -> Value {
    let setting = |name| header.number(&format!("general.sampling.{name}"));
    let ends = ["eos", "eot", "eom"].map(|role| header.token(role).map(|(id, _)| id));
    json!({
        "temperature": setting("temp"),
        "top_k": setting("top_k"),
        "top_p": setting("top_p"),
        "min_p": setting("min_p"),
        "repetition_penalty": setting("penalty_repeat"),
        "eos_token_id": ends,
    })
}

fn tokenizer_config(header: &GgufHeader) -> Value {
    let token = |role| header.token(role).map(|(_, text)| text);
    json!({
        "bos_token": token("bos"),
        "eos_token": token("eos"),
        "unk_token": token("unknown"),
        "pad_token": token("padding"),
        "chat_template": {
            "default": header.text("tokenizer.chat_template"),
            "tool_use": header.text("tokenizer.chat_template.tool_use"),
        },
    })
}
