//! A request in no API's shape: what every API is read into, and what a prompt is rendered from.

use serde_json::{Map, Value};

use crate::{Image, Media, MediaSource};

/// Everything that decides a prompt. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far, as the client ordered them.
    pub messages: Vec<Message>,
    /// The tools on offer, each in the shape of Chat Completions: `{"type": "function", "function": {…}}`.
    pub tools: Vec<Value>,
    /// Whether the model should reason. `None` leaves it to `effort`, and then to the template.
    pub thinking: Option<bool>,
    /// How hard the model should reason. The template gets the nearest effort that it knows.
    pub effort: Option<Effort>,
    /// Variables for the template, which outrank those that `thinking` and `effort` set.
    pub template_variables: Map<String, Value>,
    /// The server's variables for the template, which all that a request sets outranks.
    pub template_defaults: Map<String, Value>,
    /// The last message is the assistant's, and the model continues it in place of starting a turn.
    ///
    /// If it has reasoning and no text, the reasoning is continued.
    pub continue_last: bool,
    /// The oldest turns may be left out if the prompt is too long.
    pub may_truncate: bool,
}

impl Conversation {
    /// A conversation with only messages.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            ..Self::default()
        }
    }

    /// Whether any message has a loaded image.
    #[doc(hidden)]
    pub fn has_images(&self) -> bool {
        let mut images = self.messages.iter().flat_map(Message::images);
        images.next().is_some()
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks.
    pub role: Role,
    /// The text, in the parts that the client sent. It has none where the client sent null.
    pub content: Vec<String>,
    /// The parts that are not text, in their order. Each has a note in `content`.
    #[doc(hidden)]
    pub media: Vec<Media>,
    /// The speaker's name, or in a tool's result the tool's.
    pub name: Option<String>,
    /// The assistant's reasoning in this turn.
    pub reasoning: Option<String>,
    /// The calls that the assistant made in this turn.
    pub calls: Vec<PastCall>,
    /// The id of the call that a tool's result answers.
    pub call_id: Option<String>,
    /// Tools that are on offer from this message on, in the shape of [`Conversation::tools`]. The model sees them here,
    /// so the prompt before this message is as it was without them.
    pub tools: Vec<Value>,
}

impl Message {
    /// A message with only a role and text parts.
    pub fn new(role: Role, content: Vec<String>) -> Self {
        Self {
            role,
            content,
            media: Vec::new(),
            name: None,
            reasoning: None,
            calls: Vec::new(),
            call_id: None,
            tools: Vec::new(),
        }
    }

    /// The loaded images, each with the index of the note in `content` whose place it takes.
    #[doc(hidden)]
    pub fn images(&self) -> impl Iterator<Item = (usize, &Image)> {
        self.media.iter().filter_map(|media| match &media.source {
            MediaSource::Image(image) => Some((media.part, image)),
            _ => None,
        })
    }
}

/// The speaker of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The operator's instructions.
    System,
    /// The application's instructions.
    Developer,
    /// The user.
    User,
    /// The model.
    Assistant,
    /// A tool's result.
    Tool,
}

impl Role {
    /// Its name in Chat Completions and in chat templates.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Developer => "developer",
            Self::User => "user",
            Self::Assistant => "assistant",
            Self::Tool => "tool",
        }
    }
}

/// A call in the history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PastCall {
    /// The id that the client knows it by.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON text, which may be cut off or malformed.
    pub arguments: String,
}

impl PastCall {
    /// A call with these fields.
    pub fn new(id: String, name: String, arguments: String) -> Self {
        Self {
            id,
            name,
            arguments,
        }
    }
}

/// How hard a model should reason, from least to most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are the APIs' own")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}
