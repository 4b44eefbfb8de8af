//! Models without weights, for a stand-in engine to speak for.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokenweir_core::Vocabulary;
use tokenweir_model::{Checkpoint, Tokenizer};

pub(crate) const END: &str = "<|im_end|>";

const IMAGE: &str = "<|image|>";

const SHOW_CONTENT: &str = r#"{%- macro shown(content) %}{% if content is string %}{{ content }}{% else %}
{%- for part in content %}{{ "<|image|>" if part.type == "image" else part.text }}{% endfor %}{% endif %}{% endmacro %}"#;

const REPLAY_REASONING: &str = r#"+ ("<think>\n" + message.reasoning_content + "\n</think>\n\n" if message.reasoning_content else "")
    + (message.content or "")"#;

pub(crate) const TEMPLATE: &str = r#"
{%- if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}
    {%- if "refuse me" in (message.content or "") %}{{ raise_exception("not like that") }}{% endif -%}
    <|im_start|>{{ message.role + "\n" + (message.content or "") }}
    {%- for call in message.tool_calls or [] -%}
        <tool_call>{{ "\n" }}{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
        {{- "\n" }}</tool_call>
    {%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}{{ "<think>\n" }}{% endif %}
{%- endif %}"#;

/// Beside the single bytes. Several straddle the edge of a marker, a name or a stop sequence.
const WORDS: [&str; 10] = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "Hello",
    " world",
    "\n\nHe",
    "d ST",
    "}\n```",
    r#"er", "arguments": {"ci"#,
];

pub(crate) struct TestModel {
    pub(crate) folder: TempDir,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) end_id: u32,
}

impl TestModel {
    pub(crate) fn tiny() -> Self {
        Self::tiny_with(&[END, "<|im_start|>", "<|pad|>", "<s>"])
    }

    /// The same with an image encoder, and a template that shows images in every role.
    pub(crate) fn seeing() -> Self {
        let model = Self::tiny_with(&[END, "<|im_start|>", "<|pad|>", IMAGE, "<s>"]);
        let template = TEMPLATE.replace(
            r#"+ (message.content or "")"#,
            r#"+ shown(message.content or "")"#,
        );
        let write = |name, text: &str| fs::write(model.folder.path().join(name), text).unwrap();
        write("chat_template.jinja", &[SHOW_CONTENT, &template].concat());
        write("config.json", r#"{"vision_config": {}}"#);
        model
    }

    /// The same ids as [`seeing`](Self::seeing). As in Qwen's tokenizers, its markers are added tokens that are not
    /// special. Its template opens the reasoning, and replays that of earlier turns.
    pub(crate) fn reasoning() -> Self {
        let model = Self::tiny_with(&[END, "<|im_start|>", "<|pad|>", IMAGE, "<s>"]);
        let path = model.folder.path().join("tokenizer.json");
        let mut tokenizer: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let added = tokenizer["added_tokens"].as_array_mut().unwrap();
        for (id, marker) in (256..).zip(&WORDS[..4]) {
            let mut token = added[0].clone();
            token["id"] = id.into();
            token["content"] = (*marker).into();
            token["special"] = false.into();
            added.push(token);
        }
        fs::write(path, tokenizer.to_string()).unwrap();
        let template = TEMPLATE
            .replace("if enable_thinking", "if enable_thinking is not false")
            .replace(r#"+ (message.content or "")"#, REPLAY_REASONING);
        fs::write(model.folder.path().join("chat_template.jinja"), template).unwrap();
        model
    }

    pub(crate) fn image_token(&self) -> Option<u32> {
        (0..self.vocabulary.len() as u32).rfind(|&id| self.vocabulary.bytes(id) == IMAGE.as_bytes())
    }

    fn tiny_with(special: &[&str]) -> Self {
        let bytes = (0..=255).map(|byte| vec![byte]);
        let ordinary = (0..).zip(bytes.chain(WORDS.map(Vec::from))).collect();
        let special = (256 + WORDS.len() as u32..).zip(special.iter().copied());
        Self::new(ordinary, &Vec::from_iter(special))
    }

    /// A model that encodes text byte by byte. Its first special token ends a turn, and its last starts a plain text.
    pub(crate) fn new(ordinary: BTreeMap<u32, Vec<u8>>, special: &[(u32, &str)]) -> Self {
        let ordinary = ordinary
            .iter()
            .map(|(&id, bytes)| (bytes.iter().copied().map(spell).collect(), id));
        let ids: BTreeMap<String, u32> = ordinary
            .chain(special.iter().map(|&(id, text)| (text.into(), id)))
            .collect();
        let added = special.iter().map(|(id, text)| {
            json!({"id": id, "content": text, "special": true, "normalized": false, "single_word": false,
                   "lstrip": false, "rstrip": false})
        });
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let (bos_id, bos) = special[special.len() - 1];
        let single = json!([{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
        let adds_bos = json!({"type": "TemplateProcessing", "single": single, "pair": single,
                              "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}}});
        let tokenizer = json!({"version": "1.0", "added_tokens": Vec::from_iter(added), "pre_tokenizer": bytes,
                               "post_processor": adds_bos,
                               "decoder": bytes, "model": {"type": "BPE", "vocab": ids, "merges": []}});
        let config = json!({"eos_token": special[0].1, "chat_template": TEMPLATE});

        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
        fs::write(
            folder.path().join("tokenizer_config.json"),
            config.to_string(),
        )
        .unwrap();
        let vocabulary = Tokenizer::load(&Checkpoint::open(folder.path()).unwrap())
            .unwrap()
            .vocabulary()
            .clone();
        Self {
            folder,
            vocabulary,
            end_id: special[0].0,
        }
    }

    /// The longest tokens that spell a text.
    pub(crate) fn ids(&self, text: &str) -> Vec<u32> {
        let (mut ids, mut rest) = (Vec::new(), text.as_bytes());
        while !rest.is_empty() {
            let fitting = (0..self.vocabulary.len() as u32)
                .filter(|&id| rest.starts_with(self.vocabulary.bytes(id)));
            let id = fitting
                .max_by_key(|&id| self.vocabulary.bytes(id).len())
                .unwrap();
            rest = &rest[self.vocabulary.bytes(id).len()..];
            ids.push(id);
        }
        ids
    }

    /// The ids of a whole turn.
    pub(crate) fn turn(&self, text: &str) -> Vec<u32> {
        [self.ids(text), vec![self.end_id]].concat()
    }

    pub(crate) fn text(&self, ids: &[u32]) -> String {
        String::from_utf8(
            ids.iter()
                .flat_map(|&id| self.vocabulary.bytes(id))
                .copied()
                .collect(),
        )
        .unwrap()
    }
}

/// The character that a byte-level tokenizer's file has for a byte.
fn spell(byte: u8) -> char {
    let is_visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..);
    let moved =
        || char::from_u32(256 + (0..byte).filter(|byte| !is_visible(byte)).count() as u32).unwrap();
    if is_visible(&byte) {
        byte.into()
    } else {
        moved()
    }
}
