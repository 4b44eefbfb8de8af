//! Anthropic's Messages API.

mod blocks;
mod fold;
mod request;
mod stream;

pub use stream::Messages;
