//! OpenAI's Responses API.
//!
//! [`Responses`] reads a request that stands alone. With a store, read a [`Draft`] and complete it with what is stored.

mod custom;
mod fold;
mod input;
mod request;
mod stream;
mod tools;

pub use request::Draft;
pub use stream::{Responses, frames};
