//! Made-up turns for a template to render, in words that no template has.

use serde_json::{Value, json};
use tokenweir_core::{Call, Output};

use crate::{ChatTemplate, Conversation, Message, PastCall, Role};

pub(super) const QUESTION: &str = "Qquestion";
pub(super) const FOLLOW_UP: &str = "Qfollowup";
pub(super) const THOUGHT: &str = "Qthought";
pub(super) const ANSWER: &str = "Qanswer";
pub(super) const TOOLS: [&str; 2] = ["Qtoola", "Qtoolb"];
/// Nine letters, which every template takes.
pub(super) const IDS: [&str; 2] = ["Qcallidaa", "Qcallidab"];
pub(super) const KEYS: [&str; 2] = ["Qkeya", "Qkeyb"];
pub(super) const VALUES: [&str; 2] = ["Qvaluea", "Qvalueb"];
pub(super) const NUMBER_KEY: &str = "Qnumber";
pub(super) const NUMBER: u32 = 73519;
pub(super) const LIST_KEY: &str = "Qlist";
/// A string that templates escape, quote or trim if they do so to any.
pub(super) const AWKWARD: &str = "\nQvaluea < \"&\" \\\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Probe {
    Answer,
    ReasonedAnswer,
    ReasonedCall,
    TextAndCall,
    OneCall,
    TwoCalls,
    NoArguments,
    TwoArguments,
    Number,
    Nested,
    Awkward,
}

impl Probe {
    pub(super) const ALL: [Self; 11] = {
        use Probe::*;
        [
            Answer,
            ReasonedAnswer,
            ReasonedCall,
            TextAndCall,
            OneCall,
            TwoCalls,
            NoArguments,
            TwoArguments,
            Number,
            Nested,
            Awkward,
        ]
    };

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Answer => "an answer",
            Self::ReasonedAnswer => "reasoning before an answer",
            Self::ReasonedCall => "reasoning before a call",
            Self::TextAndCall => "text before a call",
            Self::OneCall => "a call",
            Self::TwoCalls => "two calls",
            Self::NoArguments => "a call without arguments",
            Self::TwoArguments => "a call with two arguments",
            Self::Number => "a number",
            Self::Nested => "nested values",
            Self::Awkward => "a string with quotes and line breaks",
        }
    }

    /// What the model says in this turn.
    pub(super) fn output(self) -> Output {
        let mut output = Output::default();
        if matches!(self, Self::ReasonedAnswer | Self::ReasonedCall) {
            output.reasoning = THOUGHT.to_owned();
        }
        if matches!(
            self,
            Self::Answer | Self::ReasonedAnswer | Self::TextAndCall
        ) {
            output.content = ANSWER.to_owned();
        }
        let (count, arguments) = match self {
            Self::Answer | Self::ReasonedAnswer => (0, Value::Null),
            Self::ReasonedCall | Self::TextAndCall | Self::OneCall => {
                (1, json!({KEYS[0]: VALUES[0]}))
            }
            Self::TwoCalls => (2, json!({KEYS[0]: VALUES[0]})),
            Self::NoArguments => (1, json!({})),
            Self::TwoArguments => (1, json!({KEYS[0]: VALUES[0], KEYS[1]: VALUES[1]})),
            Self::Number => (1, json!({NUMBER_KEY: NUMBER})),
            Self::Nested => (
                1,
                json!({LIST_KEY: [{KEYS[0]: VALUES[0]}, {KEYS[1]: VALUES[1]}]}),
            ),
            Self::Awkward => (1, json!({KEYS[0]: AWKWARD})),
        };
        output.calls = TOOLS[..count]
            .iter()
            .map(|&name| Call::new(name, arguments.to_string()))
            .collect();
        output
    }
}

/// The schema of both tools.
pub(super) fn parameters() -> Value {
    let typed = |name: &str| json!({"type": name, "description": "A value."});
    let entry = json!({"type": "object", "properties": {KEYS[0]: typed("string"), KEYS[1]: typed("string")}});
    let list = json!({"type": "array", "description": "A list.", "items": entry});
    let properties = json!({KEYS[0]: typed("string"), KEYS[1]: typed("string"), NUMBER_KEY: typed("integer"), LIST_KEY: list});
    json!({"type": "object", "properties": properties, "required": []})
}

/// Renders conversations that begin with [`QUESTION`].
pub(super) struct ProbeRenderer<'a> {
    template: &'a ChatTemplate,
    tools: Vec<Value>,
    /// The shape of call ids that hold the tool's name, for a template that writes the id in its place.
    pub(super) named_ids: Option<&'static str>,
}

impl<'a> ProbeRenderer<'a> {
    pub(super) fn new(template: &'a ChatTemplate) -> Self {
        let offer = |parameters: Value| {
            let tool =
                |name| json!({"name": name, "description": "A tool.", "parameters": parameters});
            TOOLS
                .map(|name| json!({"type": "function", "function": tool(name)}))
                .to_vec()
        };
        let mut renderer = Self {
            template,
            tools: offer(parameters()),
            named_ids: None,
        };
        if renderer.first_prompt(None).is_none() {
            // Some templates fail on the schema of a list.
            let mut flat = parameters();
            flat["properties"][LIST_KEY] = json!({"type": "string", "description": "A list."});
            renderer.tools = offer(flat);
        }
        let call = renderer
            .transcript(&[renderer.turn(Probe::OneCall)], None)
            .unwrap_or_default();
        if call.contains(IDS[0]) && !call.contains(TOOLS[0]) {
            // No template says how, but all that do this follow Kimi K2.
            renderer.named_ids = Some("functions.{name}:{index}");
        }
        renderer
    }

    pub(super) fn turn(&self, probe: Probe) -> Message {
        let Output {
            reasoning,
            content,
            calls,
            ..
        } = probe.output();
        let mut turn = Message::new(
            Role::Assistant,
            Vec::from_iter(Some(content).filter(|text| !text.is_empty())),
        );
        turn.reasoning = Some(reasoning).filter(|text| !text.is_empty());
        let past = |(index, call): (usize, Call)| {
            PastCall::new(self.call_id(index), call.name, call.arguments)
        };
        turn.calls = calls.into_iter().enumerate().map(past).collect();
        turn
    }

    pub(super) fn call_id(&self, index: usize) -> String {
        match self.named_ids {
            Some(shape) => shape
                .replace("{name}", TOOLS[index])
                .replace("{index}", &index.to_string()),
            None => IDS[index].to_owned(),
        }
    }

    /// The whole prompt for a first turn.
    pub(super) fn first_prompt(&self, system: Option<&str>) -> Option<String> {
        let mut conversation = self.conversation(&[], None);
        conversation
            .messages
            .splice(..0, system.map(|text| say(Role::System, text)));
        self.template.render_sample(&conversation).ok()
    }

    /// What follows the question in the prompt after these messages.
    pub(super) fn prompt(&self, messages: &[Message], thinking: Option<bool>) -> Option<String> {
        after_question(
            self.template
                .render_sample(&self.conversation(messages, thinking))
                .ok()?,
        )
    }

    /// What follows the question when the conversation ends with these messages.
    pub(super) fn transcript(
        &self,
        messages: &[Message],
        thinking: Option<bool>,
    ) -> Option<String> {
        let render = |messages: &[Message]| {
            self.template
                .render_transcript(&self.conversation(messages, thinking))
                .ok()
        };
        // Some templates refuse a turn without reasoning.
        let reasoned = |turn: &Message| {
            let mut turn = turn.clone();
            turn.reasoning = Some(THOUGHT.to_owned());
            turn
        };
        let emptied =
            || Some(render(&Vec::from_iter(messages.iter().map(reasoned)))?.replace(THOUGHT, ""));
        after_question(render(messages).or_else(emptied)?)
    }

    fn conversation(&self, messages: &[Message], thinking: Option<bool>) -> Conversation {
        let messages = [&[say(Role::User, QUESTION)], messages].concat();
        let mut conversation = Conversation::new(messages);
        conversation.tools = self.tools.clone();
        conversation.thinking = thinking;
        conversation
    }
}

pub(super) fn say(role: Role, text: &str) -> Message {
    Message::new(role, vec![text.to_owned()])
}

fn after_question(text: String) -> Option<String> {
    Some(text.rsplit_once(QUESTION)?.1.to_owned())
}
