//! A checkpoint's files: its tokenizer, its chat template and the output format that they imply.

mod cache;
mod checkpoint;
mod control;
mod conversation;
mod defaults;
mod detect;
mod error;
mod format;
mod generation;
mod jinja;
mod model;
mod template;
mod tokenizer;

pub use checkpoint::Checkpoint;
pub use conversation::{Conversation, Effort, Message, PastCall, Role};
pub use detect::{Detection, ReasoningParser, ToolCallParser, UnknownParser};
pub use error::{LoadError, PromptError};
pub use format::load_format;
pub use generation::{Logprobs, LostTokens, Sampling, Token};
pub use model::{LoadOptions, Model, Prompt};
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;
