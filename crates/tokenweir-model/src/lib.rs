//! A checkpoint's files: its tokenizer, its chat template and the output format that they imply.

mod conversation;
mod generation;

pub use conversation::{Conversation, Effort, Message, PastCall, Role};
pub use generation::{Logprobs, LostTokens, Sampling, Token};
