//! Conversations, sampling settings and tokens, in no API's or engine's shape.
//!
//! `tokenweir-model` re-exports all of this. Depend on this crate to use the types without a tokenizer or a hub client.

#![forbid(unsafe_code)]

mod conversation;
mod generation;
mod media;

pub use conversation::{Conversation, Effort, Message, PastCall, Role};
pub use generation::{Logprobs, LostTokens, Sampling, Token};
#[doc(hidden)]
pub use media::{Image, ImageFormat, Media, MediaKind, MediaSource, PlacedImage};
