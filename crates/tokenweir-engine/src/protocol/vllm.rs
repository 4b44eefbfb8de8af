//! vLLM: `/inference/v1/generate`, or `/v1/completions` where that route is off.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenweir_types::Logprobs;

use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerReply, WorkerReport, as_map,
    finite, models, request_id, stop_id,
};
use crate::transport::{Http, MessageStream, deferred, error_from_json, unreadable};
use crate::{EngineError, Request};

pub(super) struct Vllm(Arc<VllmServer>);

struct VllmServer {
    http: Http,
    /// It was started without `--enable-scale-out`.
    is_stock: AtomicBool,
    model: Mutex<Option<String>>,
}

impl Vllm {
    pub(super) fn new(http: Http) -> Self {
        Self(Arc::new(VllmServer {
            http,
            is_stock: false.into(),
            model: None.into(),
        }))
    }
}

#[async_trait]
impl Protocol for Vllm {
    async fn check_health(&self) -> Result<(), EngineError> {
        self.0.http.check_health().await
    }

    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, EngineError> {
        let model = models::base_model(&self.0.http).await?;
        // It may have come back with other flags.
        self.0.is_stock.store(false, Ordering::Relaxed);
        *self.0.model.lock().unwrap() = model.id;
        let sample_text = models::detokenize(&self.0.http, sample).await;
        Ok(WorkerDescription {
            context_length: model.max_model_len,
            vocabulary_size: None,
            sample_text,
        })
    }

    fn generate(&self, request: &Request) -> Result<WorkerReply, EngineError> {
        Ok(WorkerReply {
            messages: deferred(self.0.clone().stream(request.clone())),
            reader: Box::new(VllmReader),
        })
    }
}

impl VllmServer {
    async fn stream(self: Arc<Self>, request: Request) -> Result<MessageStream, EngineError> {
        let trace = request.trace.as_ref();
        if !self.is_stock.load(Ordering::Relaxed) {
            let body = VllmRequest {
                token_ids: &request.prompt,
                reasoning_ended: request.grammar.is_some().then_some(true),
                sampling_params: VllmSampling {
                    detokenize: Some(false),
                    ..VllmSampling::new(&request)
                },
                common: CommonFields::new(&request),
            };
            let answer = self
                .http
                .post("/inference/v1/generate", &body, trace)
                .await?;
            if !answer.lacks_route() {
                return answer.events().await;
            }
            self.is_stock.store(true, Ordering::Relaxed);
        }
        let body = CompletionsRequest {
            model: self.model.lock().unwrap().clone(),
            prompt: &request.prompt,
            return_token_ids: true,
            return_tokens_as_token_ids: true,
            sampling_params: VllmSampling::new(&request),
            common: CommonFields::new(&request),
        };
        self.http
            .post("/v1/completions", &body, trace)
            .await?
            .events()
            .await
    }
}

#[derive(Serialize)]
struct VllmRequest<'a> {
    token_ids: &'a [u32],
    /// A server with a reasoning parser would else hold a grammar back, though ours covers the reasoning too.
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_ended: Option<bool>,
    sampling_params: VllmSampling<'a>,
    #[serde(flatten)]
    common: CommonFields,
}

#[derive(Serialize)]
struct CompletionsRequest<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    prompt: &'a [u32],
    return_token_ids: bool,
    return_tokens_as_token_ids: bool,
    #[serde(flatten)]
    sampling_params: VllmSampling<'a>,
    #[serde(flatten)]
    common: CommonFields,
}

/// What both routes take in the same place.
#[derive(Serialize)]
struct CommonFields {
    request_id: String,
    stream: bool,
    stream_options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_salt: Option<String>,
}

impl CommonFields {
    fn new(request: &Request) -> Self {
        Self {
            request_id: request_id(),
            stream: true,
            stream_options: serde_json::json!({ "include_usage": true }),
            cache_salt: request.cache_salt.map(|salt| salt.to_string()),
        }
    }
}

#[derive(Serialize)]
struct VllmSampling<'a> {
    max_tokens: u32,
    min_tokens: u32,
    temperature: f32,
    top_p: f32,
    top_k: u32,
    min_p: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    repetition_penalty: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<i64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "as_map")]
    logit_bias: &'a [(u32, f32)],
    ignore_eos: bool,
    stop_token_ids: &'a [u32],
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detokenize: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_outputs: Option<StructuredOutputs<'a>>,
}

#[derive(Serialize)]
struct StructuredOutputs<'a> {
    structural_tag: &'a str,
}

impl<'a> VllmSampling<'a> {
    fn new(
        Request {
            max_tokens,
            sampling,
            grammar,
            ..
        }: &'a Request,
    ) -> Self {
        Self {
            max_tokens: *max_tokens,
            min_tokens: sampling.min_tokens,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            top_k: sampling.top_k,
            min_p: sampling.min_p,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            repetition_penalty: sampling.repetition_penalty,
            seed: sampling.seed.map(u64::cast_signed),
            logit_bias: &sampling.logit_bias,
            ignore_eos: sampling.ignore_eos,
            stop_token_ids: &sampling.stop_token_ids,
            logprobs: sampling.logprobs,
            detokenize: None,
            structured_outputs: grammar.as_ref().map(|grammar| StructuredOutputs {
                structural_tag: grammar.structural_tag(),
            }),
        }
    }
}

/// The two routes' events differ only in their logprobs.
pub(super) struct VllmReader;

impl MessageReader for VllmReader {
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), EngineError> {
        let event: VllmEvent<'_> = serde_json::from_slice(message).map_err(unreadable)?;
        if let Some(error) = &event.error {
            return Err(error_from_json(None, error));
        }
        let cached_tokens = event
            .usage
            .and_then(|usage| usage.prompt_tokens_details?.cached_tokens);
        report.cached_tokens = report.cached_tokens.or(cached_tokens);
        for choice in event.choices {
            let logprobs = choice
                .logprobs
                .into_iter()
                .flat_map(|logprobs| logprobs.by_token());
            report.add(&choice.token_ids.unwrap_or_default(), logprobs);
            if let Some(reason) = choice.finish_reason {
                report.end = Some(ReportedEnd::named(&reason, stop_id(&choice.stop_reason))?);
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct VllmEvent<'a> {
    #[serde(default, borrow)]
    choices: Vec<VllmChoice<'a>>,
    usage: Option<VllmUsage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct VllmChoice<'a> {
    token_ids: Option<Vec<u32>>,
    #[serde(borrow)]
    logprobs: Option<Box<ChoiceLogprobs<'a>>>,
    finish_reason: Option<String>,
    #[serde(default)]
    stop_reason: Value,
}

#[derive(Deserialize)]
struct VllmUsage {
    prompt_tokens_details: Option<PromptTokensDetails>,
}

#[derive(Deserialize)]
struct PromptTokensDetails {
    cached_tokens: Option<u32>,
}

/// `generate` fills `content`, and `completions` the other two.
#[derive(Deserialize)]
struct ChoiceLogprobs<'a> {
    content: Option<Vec<VllmPosition>>,
    #[serde(default)]
    token_logprobs: Vec<Option<f32>>,
    #[serde(borrow)]
    top_logprobs: Option<Vec<Option<ByName<'a>>>>,
}

/// A token's name is `token_id:N`.
type ByName<'a> = BTreeMap<&'a str, Option<f32>>;

#[derive(Deserialize)]
struct VllmPosition {
    logprob: Option<f32>,
    top_logprobs: Option<Vec<VllmTopLogprob>>,
}

#[derive(Deserialize)]
struct VllmTopLogprob {
    token_id: u32,
    logprob: Option<f32>,
}

impl ChoiceLogprobs<'_> {
    fn by_token(self) -> impl Iterator<Item = Logprobs> {
        let by_id = self.content.into_iter().flatten().map(|position| {
            let top = position
                .top_logprobs
                .into_iter()
                .flatten()
                .map(|top| (top.token_id, finite(top.logprob)));
            Logprobs {
                logprob: finite(position.logprob),
                top: top.collect(),
            }
        });
        let mut tops = self.top_logprobs.into_iter().flatten();
        let by_name = self.token_logprobs.into_iter().map(move |logprob| {
            let top = tops.next().flatten().into_iter().flatten();
            let top = top.filter_map(|(name, top)| {
                Some((name.strip_prefix("token_id:")?.parse().ok()?, finite(top)))
            });
            Logprobs {
                logprob: finite(logprob),
                top: top.collect(),
            }
        });
        by_id.chain(by_name)
    }
}
