//! What each engine calls things. A module here writes requests and reads messages, and decides nothing.

mod llama_cpp;
mod llama_cpp_adapters;
mod models;
pub(crate) mod pooling;
mod sglang;
mod text_prompt;
mod trtllm;
mod vllm;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::HeaderMap;
use serde::Serializer;
use tokenweir_core::Vocabulary;
use tokenweir_types::{Logprobs, Token};

use crate::failure::{FailureCause, WorkerFailure};
use crate::transport::{Grpc, Http, MessageStream, deferred, error_from_status};
use crate::{Capabilities, EngineAddress, EngineError, EngineKind, PoolOptions, Request};

/// A client of one engine server.
#[async_trait]
pub(crate) trait Protocol: Send + Sync {
    async fn check_health(&self) -> Result<(), WorkerFailure>;

    /// How long a check of the server may take.
    fn health_timeout(&self) -> Duration {
        Duration::from_secs(5)
    }

    /// Sends the route to generate a request with nothing in it, which costs the server no work.
    async fn send_empty_request(&self) -> Result<(), WorkerFailure>;

    /// Asks what the server serves, as it joins and again from time to time. `sample` is for it to detokenize.
    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, WorkerFailure>;

    /// The request's `max_tokens` is at least 1 and at least its `min_tokens`, and its `stop_token_ids` are all the
    /// ids that end the output. It needs only what [`describe`](Self::describe) has claimed, and if that is the logprobs
    /// of its prompt, its `max_tokens` is 1.
    fn generate(&self, request: &Request) -> WorkerReply;

    /// Whether the engine lets the output end after `min_tokens`. If not, it never does when they are asked for.
    fn counts_min_tokens(&self) -> bool {
        true
    }

    /// The server, if it may have routes for embeddings and reranking.
    fn pooling_server(&self) -> Option<&Http>;

    /// The server has stopped answering.
    fn forget_connections(&self) {}
}

pub(crate) fn client(
    address: &EngineAddress,
    headers: HeaderMap,
    vocabulary: &Arc<Vocabulary>,
    options: &PoolOptions,
) -> Result<Box<dyn Protocol>, tonic::transport::Error> {
    if let Some(task) = options.pooling_task {
        let http = Http::new(address, headers);
        return Ok(Box::new(pooling::PoolingServer::new(http, task)));
    }
    Ok(match address.kind() {
        EngineKind::Vllm => Box::new(vllm::Vllm::new(Http::new(address, headers))),
        EngineKind::Sglang => Box::new(sglang::Sglang::new(
            Http::new(address, headers),
            vocabulary.clone(),
        )),
        EngineKind::Trtllm => Box::new(trtllm::Trtllm::new(
            Grpc::new(address, headers)?,
            vocabulary.clone(),
        )),
        EngineKind::LlamaCpp => Box::new(llama_cpp::LlamaCpp::new(
            Http::new(address, headers),
            vocabulary.clone(),
            options.adapters.clone(),
        )),
    })
}

/// An engine's reader with no server behind it.
#[cfg(any(test, fuzzing))]
pub(crate) fn reader(kind: EngineKind) -> Box<dyn MessageReader> {
    match kind {
        EngineKind::Vllm => Box::new(vllm::VllmReader),
        EngineKind::Sglang => Box::<sglang::SglangReader>::default(),
        EngineKind::Trtllm => Box::<trtllm::TrtllmReader>::default(),
        EngineKind::LlamaCpp => Box::<llama_cpp::LlamaCppReader>::default(),
    }
}

/// As much as a server tells about itself.
#[derive(Default)]
pub(crate) struct WorkerDescription {
    pub(crate) context_length: Option<u32>,
    pub(crate) vocabulary_size: Option<usize>,
    /// What its tokenizer makes of the sample ids.
    pub(crate) sample_text: Option<String>,
    /// What it ignores of our requests, for the operator.
    pub(crate) shortcomings: Vec<&'static str>,
    /// Why it takes no images, and what would help. Without such a reason it takes them.
    pub(crate) images_problem: Option<&'static str>,
    pub(crate) capabilities: Capabilities,
    pub(crate) models: WorkerModels,
}

/// What a server says that it serves.
#[derive(Clone, Default)]
pub(crate) struct WorkerModels {
    /// The name by which its clients know the base model.
    pub(crate) name: Option<String>,
    /// What it loaded: a name on the hub, or a path on its own machine.
    pub(crate) source: Option<String>,
    /// `None` if it does not tell. It then refuses an adapter that it lacks.
    pub(crate) adapters: Option<Vec<String>>,
}

/// An engine's reply to one request. Dropping it aborts the request.
pub(crate) struct WorkerReply {
    pub(crate) messages: MessageStream,
    pub(crate) reader: Box<dyn MessageReader>,
}

impl WorkerReply {
    /// The reply to a request that is never sent.
    pub(crate) fn refusal(problem: &str) -> Self {
        let failure = error_from_status(400, problem);
        Self {
            messages: deferred(async { Err(failure) }),
            reader: Box::new(NoMessages),
        }
    }
}

struct NoMessages;

impl MessageReader for NoMessages {
    fn read(&mut self, _message: &[u8], _report: &mut WorkerReport) -> Result<(), WorkerFailure> {
        Ok(())
    }
}

/// Reads the messages of one reply.
pub(crate) trait MessageReader: Send {
    /// Adds what is new in a message to the report.
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), WorkerFailure>;

    /// The end that an error stands for, if it is the model's doing and not the engine's.
    fn excuse(&self, _error: &EngineError) -> Option<ReportedEnd> {
        None
    }
}

/// What an engine has reported of a generation.
#[derive(Debug, Default)]
pub(crate) struct WorkerReport {
    /// Their top logprobs are in any order, and may be more than were asked for.
    pub(crate) tokens: Vec<Token>,
    pub(crate) prompt_tokens: Option<u32>,
    pub(crate) cached_tokens: Option<u32>,
    /// For each position of the prompt, ids with their logprobs in any order: its own token, and the likeliest.
    pub(crate) prompt_candidates: Option<Vec<Vec<(u32, f32)>>>,
    pub(crate) end: Option<ReportedEnd>,
}

impl WorkerReport {
    /// Adds tokens, with logprobs for as many as there are.
    fn add(&mut self, ids: &[u32], logprobs: impl IntoIterator<Item = Logprobs>) {
        let mut logprobs = logprobs.into_iter();
        self.tokens
            .extend(ids.iter().map(|&id| Token::new(id, logprobs.next())));
    }
}

/// How an engine says that it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReportedEnd {
    /// At this id, if it says which. The id may or may not have been among the tokens.
    Stop(Option<u32>),
    Length,
}

impl ReportedEnd {
    /// The end for any engine's finish reason. An unknown one cuts the output off: what is not whole must not look so.
    fn named(reason: &str, stop_id: Option<u32>) -> Result<Self, WorkerFailure> {
        match reason {
            "stop" | "stop_word" | "eos" | "word" => Ok(Self::Stop(stop_id)),
            "abort" | "cancelled" | "error" | "timeout" => {
                Err(FailureCause::Aborted.failure(format!("it gave the generation up ({reason})")))
            }
            _ => Ok(Self::Length),
        }
    }
}

/// The id of a stop, from a member that may also hold a stop string.
fn stop_id(matched: &serde_json::Value) -> Option<u32> {
    matched.as_u64()?.try_into().ok()
}

/// JSON has no infinities, so engines write null, or this floor of OpenAI's. In gRPC they can send any float.
fn finite(logprob: Option<f32>) -> f32 {
    const FLOOR: f32 = -9999.0;
    logprob
        .filter(|logprob| logprob.is_finite())
        .map_or(FLOOR, |logprob| logprob.max(FLOOR))
}

/// A name for one request at one engine. It is short, since engines repeat it with every token.
fn request_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}

fn as_map<S: Serializer>(pairs: &[(u32, f32)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}
