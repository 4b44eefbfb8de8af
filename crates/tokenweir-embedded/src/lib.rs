//! A small CPU inference engine for tokenweir.
//!
//! [`Embedded`] runs dense Granite, Llama, Qwen2 and Qwen3 checkpoints. Its output for a request is the same to the
//! last bit whatever was cached and whatever else is running, which is what lets it share, batch and evict freely.

mod cache;
mod config;
mod engine;
mod error;
mod guide;
mod kernels;
mod rope;
mod sampler;
mod scheduler;
mod sequence;
mod transformer;
mod weights;

pub use engine::Embedded;
pub use error::LoadError;
