//! The laws of the request, for any history in any of the test templates.
//!
//! An input chooses the template and the messages, and gives the noise that stands around each of their texts.

#![no_main]

#[expect(dead_code)]
#[path = "../../crates/tokenweir-model/tests/it/fixtures.rs"]
mod fixtures;
#[allow(dead_code, unused_imports)]
#[path = "../../crates/tokenweir-model/tests/it/history_laws.rs"]
mod history_laws;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::Unstructured;
use serde_json::{Value, json};
use tokenweir_core::Format;
use tokenweir_model::{Checkpoint, Conversation, LoadOptions, Message, Model, PastCall, Role};

use crate::fixtures::{CONTROL, checkpoint};
use crate::history_laws::{SHAPES, check_pairs, check_whole, tool};

const MOST_MESSAGES: usize = 12;
const ROLES: [Role; 7] = [
    Role::User,
    Role::Assistant,
    Role::Tool,
    Role::System,
    Role::Developer,
    Role::Assistant,
    Role::Tool,
];

/// Each template, with calls written as JSON and as tags.
static MODELS: LazyLock<Vec<Model>> = LazyLock::new(|| {
    let templates = [
        include_str!("../../crates/tokenweir-model/tests/data/templates/bare.jinja"),
        include_str!("../../crates/tokenweir-model/tests/data/templates/counting.jinja"),
        include_str!("../../crates/tokenweir-model/tests/data/templates/hoisting.jinja"),
        include_str!("../../crates/tokenweir-model/tests/data/templates/lenient.jinja"),
        include_str!("../../crates/tokenweir-model/tests/data/templates/strict.jinja"),
        include_str!("../../crates/tokenweir-model/tests/data/templates/typed.jinja"),
    ];
    let tags = "name = 'tags'\n[[calls]]\nwrapper = '<call>{call}</call>'\n\
                call = '<{name}>{arguments}'\nargument = '<{key}>{value}</{key}>'";
    let mut models = Vec::new();
    for template in templates {
        let folder = checkpoint(&[("chat_template.jinja", template.to_owned())]);
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        for format in [Format::named("qwen3"), Format::parse(tags).ok()] {
            let mut options = LoadOptions::default();
            options.format = Some(format.unwrap());
            models.push(Model::load(&checkpoint, &options).unwrap());
        }
    }
    models
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&model, input)) = input.split_first() else {
        return;
    };
    let model = &MODELS[usize::from(model) % MODELS.len()];
    let noisy = Author::new(input, Noise::Kept).conversation();
    let quiet = Author::new(input, Noise::Dropped).conversation();

    if let Err(fault) = check_whole(model.template(), &noisy) {
        panic!("P1 or P2: {fault} in {noisy:#?}");
    }
    if pairs_can_be_told_apart(&quiet)
        && let Err(fault) = check_pairs(model.template(), &quiet)
    {
        panic!("P3: {fault} in {quiet:#?}");
    }

    let prompt = model.prompt(&noisy).unwrap();
    assert_eq!(prompt.text, model.template().render(&noisy).unwrap());
    // An assistant's content may replay the markers of reasoning, which come last.
    let guarded = CONTROL.len() - if replays_reasoning(&noisy) { 2 } else { 0 };
    let control_ids = |mut ids: Vec<u32>| {
        ids.retain(|&id| (id as usize) < guarded);
        ids
    };
    assert_eq!(
        control_ids(prompt.ids),
        control_ids(model.prompt(&quiet).unwrap().ids),
        "text became a control token in {noisy:#?}"
    );
});

/// Two calls with one id, or two empty results, could change places and leave the same prompt.
fn pairs_can_be_told_apart(conversation: &Conversation) -> bool {
    let (messages, mut ids) = (&conversation.messages, BTreeSet::new());
    let mut calls = messages.iter().flat_map(|message| &message.calls);
    let mut results = messages.iter().filter(|message| message.role == Role::Tool);
    calls.all(|call| ids.insert(&call.id)) && results.all(|result| !result.content.is_empty())
}

fn replays_reasoning(conversation: &Conversation) -> bool {
    let messages = conversation.messages.iter();
    let mut answers = messages.filter(|message| message.role == Role::Assistant);
    answers.any(|answer| answer.content.concat().contains("think>"))
}

#[derive(Clone, Copy, PartialEq)]
enum Noise {
    Kept,
    Dropped,
}

/// Writes the conversation that an input stands for. The prompt must show each word that starts with `ZQ`.
struct Author<'a> {
    input: Unstructured<'a>,
    noise: Noise,
    words: usize,
    id_prefix: String,
}

impl<'a> Author<'a> {
    fn new(input: &'a [u8], noise: Noise) -> Self {
        Self {
            input: Unstructured::new(input),
            noise,
            words: 0,
            id_prefix: String::new(),
        }
    }

    fn conversation(mut self) -> Conversation {
        self.id_prefix = self.noise();
        let tools = self.some(2, Self::tool);
        let mut messages = vec![self.message()];
        while !self.input.is_empty() && messages.len() < MOST_MESSAGES {
            messages.push(self.message());
        }
        let mut conversation = Conversation::new(messages);
        conversation.tools = tools;
        conversation
    }

    fn message(&mut self) -> Message {
        let mut message = Message::new(ROLES[self.below(ROLES.len())], Vec::new());
        match message.role {
            Role::Assistant => {
                message.calls = self.some(3, Self::call);
                message.reasoning = self.maybe(Self::droppable_text);
            }
            Role::Tool => message.call_id = self.maybe(Self::id),
            Role::System | Role::Developer => message.tools = self.some(1, Self::tool),
            _ => {}
        }
        message.name = self.maybe(Self::droppable_text);
        message.content = match message.calls[..] {
            [] => self.some(2, Self::text),
            _ => self.some(2, Self::droppable_text),
        };
        message
    }

    fn call(&mut self) -> PastCall {
        let object = json!({self.noise(): self.text(), self.text(): [{"key": self.text()}]});
        let mut arguments = object.to_string();
        match self.below(6) {
            1 => arguments = arguments.replace('<', r"\u003c"),
            2 => _ = arguments.pop(),
            3 => arguments = format!("[{arguments}]"),
            4 => arguments = format!("Not JSON: {}", self.text()),
            5 => arguments.clear(),
            _ => {}
        }
        PastCall::new(self.id(), self.text(), arguments)
    }

    fn tool(&mut self) -> Value {
        self.words += 1;
        let mut tool = tool(self.words, SHAPES[self.below(SHAPES.len())]);
        let function = &mut tool["function"];
        function["description"] = self.text().into();
        function["parameters"]["properties"][self.text()] = json!({"type": "string"});
        tool
    }

    /// There are few, so that calls share them and results meet them.
    fn id(&mut self) -> String {
        let number = self.below(8);
        format!("{}call_{number}", self.id_prefix)
    }

    fn text(&mut self) -> String {
        self.word_amid_noise("ZQ")
    }

    fn droppable_text(&mut self) -> String {
        self.word_amid_noise("Maybe")
    }

    /// Each word is new, since a template may compare messages, and those must not differ by their noise alone.
    fn word_amid_noise(&mut self, stem: &str) -> String {
        self.words += 1;
        let number = self.words;
        format!("{} {stem}{number}z {}", self.noise(), self.noise())
    }

    /// Up to seven bytes. The lowest stand for a control token, or for a part of one.
    fn noise(&mut self) -> String {
        let mut bytes = Vec::new();
        for _ in 0..self.below(8) {
            let byte = self.below(256);
            match CONTROL.get(byte) {
                Some(token) => {
                    let (start, end) = (self.below(token.len()), self.below(token.len()));
                    let part = token.get(start..token.len() - end);
                    bytes.extend(part.unwrap_or(token).bytes());
                }
                None => bytes.push(byte as u8),
            }
        }
        match self.noise {
            Noise::Kept => String::from_utf8_lossy(&bytes).replace('Z', "z"),
            Noise::Dropped => String::new(),
        }
    }

    fn some<T>(&mut self, most: usize, make: fn(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, make: fn(&mut Self) -> T) -> Option<T> {
        self.some(1, make).pop()
    }

    fn below(&mut self, bound: usize) -> usize {
        self.input.choose_index(bound).unwrap_or(0)
    }
}
