//! A streaming decoder from a language model's tokens to reasoning, content and tool calls.

mod event;
mod ledger;
mod options;
mod vocabulary;

pub use event::{Block, DropReason, Event, EventKind, Finish, FinishReason, Mend, Outcome, Sink, Status};
pub use ledger::Ledger;
pub use options::{Options, Tool};
pub use vocabulary::{TokenKind, Vocabulary};
