//! OpenAI's Chat Completions API.

mod fold;
mod request;
pub(crate) mod stream;

pub use request::{read_conversation, read_options};
