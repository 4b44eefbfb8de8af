//! OpenAI's Chat Completions API.

mod fold;
mod request;
mod stream;

pub use request::{read_conversation, read_options};
pub use stream::{Chat, ReasoningField};
