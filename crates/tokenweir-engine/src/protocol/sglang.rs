//! SGLang: `/generate`.

use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenweir_grammar::Grammar;
use tokenweir_types::Logprobs;
use tokio::runtime::Handle;
use tokio::time::{Duration, timeout};

use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerReply, WorkerReport, as_map,
    finite, models, request_id, stop_id,
};
use crate::transport::{Http, error_from_json, error_from_status, unreadable};
use crate::{EngineError, Request};

const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Sglang {
    http: Http,
}

impl Sglang {
    pub(super) fn new(http: Http) -> Self {
        Self { http }
    }
}

#[async_trait]
impl Protocol for Sglang {
    async fn check_health(&self) -> Result<(), EngineError> {
        self.http.check_health().await
    }

    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, EngineError> {
        #[derive(Deserialize)]
        struct ServerInfo {
            /// Less than the model's context where the KV cache is smaller.
            max_req_input_len: u32,
        }

        let context_length = match self.http.look_up::<ServerInfo>("/server_info").await? {
            Some(info) => Some(info.max_req_input_len),
            None => models::base_model(&self.http).await?.max_model_len,
        };
        let sample_text = models::detokenize(&self.http, sample).await;
        Ok(WorkerDescription {
            context_length,
            vocabulary_size: None,
            sample_text,
        })
    }

    fn generate(&self, request: &Request) -> Result<WorkerReply, EngineError> {
        let rid = request_id();
        let messages = self.http.stream(
            "/generate",
            &SglangRequest::new(&rid, request),
            request.trace.as_ref(),
        );
        Ok(WorkerReply {
            messages,
            reader: Box::new(SglangReader {
                running: Some((self.http.clone(), rid)),
                seen: 0,
            }),
        })
    }
}

#[derive(Serialize)]
struct SglangRequest<'a> {
    rid: &'a str,
    input_ids: &'a [u32],
    stream: bool,
    return_logprob: bool,
    top_logprobs_num: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_salt: Option<String>,
    sampling_params: SglangSampling<'a>,
}

#[derive(Serialize)]
struct SglangSampling<'a> {
    max_new_tokens: u32,
    min_new_tokens: u32,
    temperature: f32,
    top_p: f32,
    top_k: i64,
    min_p: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    repetition_penalty: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    sampling_seed: Option<i64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "as_map")]
    logit_bias: &'a [(u32, f32)],
    ignore_eos: bool,
    stop_token_ids: &'a [u32],
    #[serde(skip_serializing_if = "Option::is_none")]
    structural_tag: Option<&'a str>,
}

impl<'a> SglangRequest<'a> {
    fn new(
        rid: &'a str,
        Request {
            prompt,
            max_tokens,
            sampling,
            grammar,
            cache_salt,
            ..
        }: &'a Request,
    ) -> Self {
        Self {
            rid,
            input_ids: prompt,
            stream: true,
            return_logprob: sampling.logprobs.is_some(),
            top_logprobs_num: sampling.logprobs.unwrap_or(0),
            cache_salt: cache_salt.map(|salt| salt.to_string()),
            sampling_params: SglangSampling {
                max_new_tokens: *max_tokens,
                min_new_tokens: sampling.min_tokens,
                temperature: sampling.temperature,
                top_p: sampling.top_p,
                top_k: if sampling.top_k == 0 {
                    -1
                } else {
                    sampling.top_k.into()
                },
                min_p: sampling.min_p,
                presence_penalty: sampling.presence_penalty,
                frequency_penalty: sampling.frequency_penalty,
                repetition_penalty: sampling.repetition_penalty,
                sampling_seed: sampling.seed.map(u64::cast_signed),
                logit_bias: &sampling.logit_bias,
                ignore_eos: sampling.ignore_eos,
                stop_token_ids: &sampling.stop_token_ids,
                structural_tag: grammar.as_ref().map(Grammar::structural_tag),
            },
        }
    }
}

/// An event holds either the new ids or all so far, by a launch flag. Both end with the new ones, and give the total.
#[derive(Default)]
pub(super) struct SglangReader {
    /// The server and the request's id there, until it is through with the request.
    running: Option<(Http, String)>,
    seen: usize,
}

impl MessageReader for SglangReader {
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), EngineError> {
        let SglangEvent {
            output_ids,
            meta_info: meta,
            error,
        } = serde_json::from_slice(message).map_err(unreadable)?;
        if error.is_some() || meta.finish_reason.is_some() {
            self.running = None;
        }
        if let Some(error) = &error {
            return Err(error_from_json(None, error));
        }
        let end = meta.finish_reason.map(SglangFinish::end).transpose()?;
        let ids = output_ids.unwrap_or_default();
        let new = self.count_new(ids.len(), meta.completion_tokens, end)?;

        let drawn = meta.output_token_logprobs.unwrap_or_default();
        let tops = meta.output_top_logprobs.unwrap_or_default();
        let mut tops = last(&tops, new).iter();
        let logprobs = last(&drawn, new).iter().map(|drawn| {
            let top = tops
                .next()
                .into_iter()
                .flatten()
                .flatten()
                .map(|&(logprob, id, _)| (id, finite(logprob)));
            Logprobs {
                logprob: finite(drawn.0),
                top: top.collect(),
            }
        });
        report.add(last(&ids, new), logprobs);
        report.cached_tokens = report.cached_tokens.max(meta.cached_tokens);
        report.end = report.end.or(end);
        Ok(())
    }
}

impl SglangReader {
    /// How many of the ids in an event are new.
    fn count_new(
        &mut self,
        given: usize,
        total: Option<usize>,
        end: Option<ReportedEnd>,
    ) -> Result<usize, EngineError> {
        let adds_up = |total| given == total || self.seen + given == total;
        let total = match total {
            None => self.seen + given,
            // The id that stopped the output was counted, but not sent.
            Some(total @ 1..)
                if matches!(end, Some(ReportedEnd::Stop(_)))
                    && !adds_up(total)
                    && adds_up(total - 1) =>
            {
                total - 1
            }
            Some(total) => total,
        };
        let new = total.checked_sub(self.seen).filter(|&new| new <= given);
        self.seen = total;
        new.ok_or_else(|| unreadable("its ids do not add up to its completion_tokens"))
    }
}

impl Drop for SglangReader {
    /// SGLang goes on generating for two seconds after a disconnect.
    fn drop(&mut self) {
        if let (Some((http, rid)), Ok(runtime)) = (self.running.take(), Handle::try_current()) {
            let abort = http.post("/abort_request", &json!({ "rid": rid }), None);
            runtime.spawn(async move { timeout(ABORT_TIMEOUT, abort).await.map(drop) });
        }
    }
}

fn last<T>(items: &[T], count: usize) -> &[T] {
    &items[items.len().saturating_sub(count)..]
}

#[derive(Deserialize)]
struct SglangEvent {
    output_ids: Option<Vec<u32>>,
    #[serde(default)]
    meta_info: MetaInfo,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct MetaInfo {
    completion_tokens: Option<usize>,
    cached_tokens: Option<u32>,
    finish_reason: Option<SglangFinish>,
    output_token_logprobs: Option<Vec<SglangLogprob>>,
    output_top_logprobs: Option<Vec<Option<Vec<SglangLogprob>>>>,
}

/// A logprob, its token's id, and the token's text.
type SglangLogprob = (Option<f32>, u32, IgnoredAny);

#[derive(Deserialize)]
struct SglangFinish {
    r#type: String,
    #[serde(default)]
    matched: Value,
    message: Option<String>,
    status_code: Option<u16>,
}

impl SglangFinish {
    fn end(self) -> Result<ReportedEnd, EngineError> {
        match self.message {
            Some(message) if self.r#type == "abort" => {
                Err(error_from_status(self.status_code.unwrap_or(500), &message))
            }
            _ => ReportedEnd::named(&self.r#type, stop_id(&self.matched)),
        }
    }
}
