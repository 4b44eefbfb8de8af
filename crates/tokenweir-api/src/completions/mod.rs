//! OpenAI's Completions API: a prompt with no template, and an output with no markers.

mod request;
mod stream;

pub use stream::Completions;
