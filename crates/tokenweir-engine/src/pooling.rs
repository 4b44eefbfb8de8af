//! Embeddings and reranking, which the engines call pooling. Such requests go to a worker as text.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::protocol::pooling::ENGINE_FIELDS;
use crate::{EngineAddress, TraceContext};

/// What a model does that does not generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolingTask {
    /// It makes a vector of each input.
    Embed,
    /// It scores documents against a query.
    Rerank,
}

impl PoolingTask {
    /// Where every engine that can do it takes it.
    pub fn route(self) -> &'static str {
        match self {
            Self::Embed => "/v1/embeddings",
            Self::Rerank => "/v1/rerank",
        }
    }
}

/// A request for [`Pool::forward`](crate::Pool::forward).
#[derive(Clone, Debug)]
pub struct PoolingRequest {
    /// Which route it is for.
    pub task: PoolingTask,
    /// Its body, but for what follows here.
    pub fields: Map<String, Value>,
    /// The LoRA adapter to use.
    pub adapter: Option<Arc<str>>,
    /// The trace that the engine's work belongs to.
    pub trace: Option<TraceContext>,
    /// Requests share cached prefixes only if their salts are equal.
    pub cache_salt: Option<u64>,
    /// Lower goes first.
    pub priority: i32,
}

impl PoolingRequest {
    /// Whether it is a field that one of the engines reads. A worker of another kind refuses a request that has it.
    pub fn is_engine_field(name: &str) -> bool {
        ENGINE_FIELDS.iter().any(|&(field, _)| field == name)
    }
}

/// A worker's answer to a [`PoolingRequest`].
#[derive(Debug)]
pub struct PoolingReply {
    /// As the worker wrote it.
    pub body: Vec<u8>,
    /// Which worker that was.
    pub worker: Arc<EngineAddress>,
}
