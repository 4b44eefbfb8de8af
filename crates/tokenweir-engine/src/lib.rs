//! Inference engines behind one trait: token ids in, token ids out.

mod engine;

pub use engine::{Engine, EngineError, Generation, Request, Step};
