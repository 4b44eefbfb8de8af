//! Anthropic's Messages API.

mod fold;
mod request;
mod stream;

pub use stream::Messages;
