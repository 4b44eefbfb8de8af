//! A streaming decoder from a language model's tokens to reasoning, content and tool calls.
//!
//! It does no I/O and needs no tokenizer. A [`Format`] says how a family of models writes; a [`Lexicon`] joins one to
//! a [`Vocabulary`]; a [`Decoder`] turns one output into [`Event`]s; and an [`Output`] is their fold.
//!
//! ```
//! use tokenweir_core::{Decoder, Finish, FinishReason, Format, Lexicon, Options, Output, Tool};
//!
//! let lexicon = Lexicon::from(Format::named("qwen3").unwrap());
//! let mut options = Options::default();
//! options.tools = [Tool::new("get_time", serde_json::Value::Null)].into();
//!
//! let mut decoder = Decoder::new(&lexicon, &options, "<|im_start|>assistant\n<think>\n");
//! let mut output = Output::default();
//! for chunk in ["A clock would know.</th", "ink>\n\n<tool_call>\n{\"name\": \"get_", "time\"}\n</tool_call>"] {
//!     decoder.push_text(chunk, &mut output);
//! }
//! let outcome = decoder.finish(Finish::Stop, &mut output);
//!
//! assert_eq!(output.reasoning, "A clock would know.");
//! assert_eq!((output.calls[0].name.as_str(), output.calls[0].arguments.as_str()), ("get_time", "{}"));
//! assert_eq!(outcome.reason, FinishReason::ToolCalls);
//! ```

#![forbid(unsafe_code)]

mod arguments;
mod context;
mod cursor;
mod decode;
mod event;
mod format;
mod ledger;
mod lexicon;
mod limits;
mod options;
mod output;
mod slips;
mod stages;
mod tape;
mod vocabulary;
#[doc(hidden)]
pub mod work;
mod write;

pub use decode::{Decoder, Position};
pub use event::{
    Block, DropReason, Event, EventKind, Finish, FinishReason, Mend, Outcome, Sink, Status,
};
#[doc(hidden)]
pub use format::spec;
pub use format::{Format, FormatError};
pub use ledger::Ledger;
pub use lexicon::Lexicon;
pub use options::{Options, Tool};
pub use output::{Call, Output};
pub use vocabulary::{TokenKind, Vocabulary};
