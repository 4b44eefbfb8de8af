//! Inference engines behind one trait: token ids in, token ids out.
//!
//! [`Engine`] is the trait. [`Pool`] implements it over any number of vLLM, SGLang, TensorRT-LLM and llama.cpp
//! servers, in three layers:
//!
//! - `transport` moves messages: server-sent events over HTTP/1.1, or gRPC.
//! - `protocol` has one thin module for each engine, which writes its requests and reads its messages.
//! - `pool` holds all that is the same for every engine: health, routing, ending rules and failover.
//!
//! [`Continuation`] makes one output of several generations, on any engine.

mod address;
mod capabilities;
mod continuation;
mod engine;
mod failure;
mod pool;
mod pooling;
mod protocol;
mod trace;
mod transport;

pub use address::{AddressError, EngineAddress, EngineKind};
#[doc(hidden)]
pub use capabilities::{Capabilities, Capability};
#[doc(hidden)]
pub use continuation::Continuation;
#[doc(hidden)]
pub use engine::ConversationPlace;
pub use engine::{Engine, EngineError, Generation, Request, Step};
#[cfg(fuzzing)]
pub use pool::fuzzing::check_reply;
pub use pool::{Pool, PoolError, PoolOptions, WorkerModel, WorkerState, WorkerStatus};
#[doc(hidden)]
pub use pooling::{PoolingReply, PoolingRequest, PoolingTask};
pub use trace::TraceContext;
