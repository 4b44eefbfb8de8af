//! `/v1/embeddings` and `/v1/rerank`, which vLLM, SGLang and llama.cpp all have.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Map, Value};

use super::models::ModelList;
use super::{Protocol, WorkerDescription, WorkerReply};
use crate::failure::WorkerFailure;
use crate::transport::{Http, error_from_status};
use crate::{EngineKind, PoolingRequest, PoolingTask, Request};

/// Enough for 2,048 vectors of 4,096 numbers in decimal.
const MAX_REPLY_BYTES: usize = 256 << 20;

/// The fields that only one engine reads. The others would ignore them.
pub(crate) const ENGINE_FIELDS: [(&str, EngineKind); 4] = [
    ("truncate_prompt_tokens", EngineKind::Vllm),
    ("truncation_side", EngineKind::Vllm),
    ("add_special_tokens", EngineKind::Vllm),
    ("instruct", EngineKind::Sglang),
];

/// A server whose model does not generate.
pub(super) struct PoolingServer {
    http: Http,
    task: PoolingTask,
}

impl PoolingServer {
    pub(super) fn new(http: Http, task: PoolingTask) -> Self {
        Self { http, task }
    }
}

#[async_trait]
impl Protocol for PoolingServer {
    async fn check_health(&self) -> Result<(), WorkerFailure> {
        self.http.check_health().await
    }

    fn health_timeout(&self) -> Duration {
        super::sglang::HEALTH_TIMEOUT
    }

    async fn send_empty_request(&self) -> Result<(), WorkerFailure> {
        self.http.post_empty_object(self.task.route()).await
    }

    async fn describe(&self, _sample: &[u32]) -> Result<WorkerDescription, WorkerFailure> {
        let listed = ModelList::of(&self.http).await?;
        Ok(WorkerDescription {
            context_length: listed.context_length(),
            images_problem: Some("this model does not generate"),
            models: listed.models(),
            ..WorkerDescription::default()
        })
    }

    fn generate(&self, _request: &Request) -> WorkerReply {
        WorkerReply::refusal("this model does not generate")
    }

    fn pooling_server(&self) -> Option<&Http> {
        Some(&self.http)
    }
}

#[derive(Serialize)]
struct PoolingBody<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lora_path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_salt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
}

/// Gives the body of the server's reply. `model` is its own name for its base model.
pub(crate) async fn send(
    http: &Http,
    kind: EngineKind,
    model: Option<&str>,
    request: &PoolingRequest,
) -> Result<Vec<u8>, WorkerFailure> {
    let refusal = |what: &str| error_from_status(400, &format!("{} ignores {what}", kind.name()));
    for (field, reader) in ENGINE_FIELDS {
        if reader != kind && request.fields.contains_key(field) {
            return Err(refusal(&format!("`{field}`")));
        }
    }
    let adapter = request.adapter.as_deref();
    let mut body = PoolingBody {
        model,
        lora_path: None,
        cache_salt: None,
        priority: None,
        fields: &request.fields,
    };
    match (kind, request.task) {
        (EngineKind::Vllm, _) => {
            body.model = adapter.or(model);
            body.cache_salt = request.cache_salt.map(|salt| salt.to_string());
            body.priority = Some(request.priority).filter(|&priority| priority != 0);
        }
        (EngineKind::Sglang, PoolingTask::Embed) => body.lora_path = adapter,
        _ if adapter.is_some() => return Err(refusal("adapters on this route")),
        _ => {}
    }
    let response = http.post(request.task.route(), &body, request.trace.as_ref());
    response.await?.body(MAX_REPLY_BYTES).await
}
