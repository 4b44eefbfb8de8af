//! The parts of a conversation as bytes for a hash. They are the same on every machine, since digests are stored.

use std::hash::Hasher;

use serde_json::Value;
use tokenweir_model::{Conversation, Message};

/// A hash in the making. No two different series of these calls give it the same bytes.
pub(super) trait Feed {
    fn raw(&mut self, bytes: &[u8]);

    fn number(&mut self, number: usize) {
        self.raw(&(number as u64).to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.number(text.len());
        self.raw(text.as_bytes());
    }

    /// A value with its keys in their order, as a template shows them.
    fn json(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                self.raw(b"s");
                self.text(text);
            }
            Value::Array(items) => self.list(items),
            Value::Object(members) => self.members(members),
            scalar => {
                self.raw(b"v");
                self.text(&scalar.to_string());
            }
        }
    }

    fn list(&mut self, items: &[Value]) {
        self.raw(b"l");
        self.number(items.len());
        items.iter().for_each(|item| self.json(item));
    }

    fn members(&mut self, members: &serde_json::Map<String, Value>) {
        self.raw(b"o");
        self.number(members.len());
        for (key, value) in members {
            self.text(key);
            self.json(value);
        }
    }

    /// All of a conversation that sways its prompt, but for its messages and tools.
    fn settings(&mut self, conversation: &Conversation) {
        self.number(conversation.thinking.map_or(0, |on| 1 + usize::from(on)));
        self.number(conversation.effort.map_or(0, |effort| 1 + effort as usize));
        self.number(conversation.may_truncate.into());
        // This one sways only the prompt's end, and comes and goes with a prefill.
        let variables = conversation.template_variables.iter();
        for (name, value) in variables.filter(|(name, _)| *name != "add_generation_prompt") {
            self.raw(b"k");
            self.text(name);
            self.json(value);
        }
        self.members(&conversation.template_defaults);
    }

    /// A message less its reasoning, its calls and the id of the call that it answers.
    fn said(&mut self, message: &Message) {
        self.text(message.role.as_str());
        self.text(message.name.as_deref().unwrap_or_default());
        self.number(message.content.len());
        message.content.iter().for_each(|part| self.text(part));
        self.list(&message.tools);
        self.number(message.images().count());
        for (part, image) in message.images() {
            self.number(part);
            self.raw(image.digest());
        }
    }
}

impl Feed for blake3::Hasher {
    fn raw(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }
}

impl Feed for ahash::AHasher {
    fn raw(&mut self, bytes: &[u8]) {
        self.write(bytes);
    }
}
