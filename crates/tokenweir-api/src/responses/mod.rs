//! OpenAI's Responses API.
//!
//! [`Responses`](crate::Responses) reads a request that stands alone. With a store, read a [`Draft`] and complete it
//! with what is stored.

mod custom;
mod fold;
mod input;
mod request;
pub(crate) mod stream;
mod tools;

pub use request::Draft;
#[doc(hidden)]
pub use stream::frames;
