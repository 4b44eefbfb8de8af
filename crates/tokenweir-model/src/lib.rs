//! A checkpoint's files: its tokenizer, its chat template and the output format that they imply.

mod checkpoint;
mod conversation;
mod error;
mod generation;
mod tokenizer;

pub use checkpoint::Checkpoint;
pub use conversation::{Conversation, Effort, Message, PastCall, Role};
pub use error::{LoadError, PromptError};
pub use generation::{Logprobs, LostTokens, Sampling, Token};
pub use tokenizer::Tokenizer;
