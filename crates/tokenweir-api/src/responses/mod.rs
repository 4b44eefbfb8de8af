//! OpenAI's Responses API.
//!
//! [`Responses`](crate::Responses) reads a request that stands alone. With a store, read a [`Draft`] and complete it
//! with what is stored.

mod compaction;
#[doc(hidden)]
pub mod conversations;
mod echo;
mod events;
mod fold;
mod history;
mod input;
mod objects;
mod request;
mod shorthand;
mod stored;
pub(crate) mod stream;
mod summarized;
mod tools;
#[doc(hidden)]
pub mod unfinished;

pub use request::Draft;
#[doc(hidden)]
pub use stored::{ChainReading, CompletedDraft, EarlierItems};
