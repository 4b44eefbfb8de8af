//! OpenAI's Chat Completions API.

mod calls;
mod fold;
mod messages;
mod reasoning;
mod request;
pub(crate) mod stream;

pub use request::{read_conversation, read_options};
