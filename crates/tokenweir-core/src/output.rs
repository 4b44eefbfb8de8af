//! A whole output, as the fold of its events.

use crate::{Block, Event, EventKind, Sink, Status};

/// What a model said in one turn. It is a [`Sink`], so decoding into one gives the result that is not streamed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// All of the reasoning.
    pub reasoning: String,
    /// All of the answer.
    pub content: String,
    /// The calls, in order.
    pub calls: Vec<Call>,
}

/// A call to a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// JSON text, which is one valid object if the call is complete.
    pub arguments: String,
    /// How it ended. Until it has, it counts as truncated.
    pub status: Status,
}

impl Call {
    /// A complete call.
    pub fn new(name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            arguments: arguments.into(),
            status: Status::Complete,
        }
    }
}

impl Sink for Output {
    fn event(&mut self, event: Event<'_>) {
        match (event.kind, self.calls.last_mut()) {
            (EventKind::Reasoning(text), _) => self.reasoning.push_str(text),
            (EventKind::Content(text), _) => self.content.push_str(text),
            (EventKind::Start(Block::Call(name)), _) => self.calls.push(Call {
                status: Status::Truncated,
                ..Call::new(name, "")
            }),
            (EventKind::Arguments(text), Some(call)) => call.arguments.push_str(text),
            // No block follows a truncated call, so the end of a later one cannot be taken for its own.
            (EventKind::End(status), Some(call)) if call.status == Status::Truncated => {
                call.status = status
            }
            _ => {}
        }
    }
}
