//! SGLang: `/generate`, on a server or on `sglang-router`.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenweir_core::Vocabulary;
use tokenweir_types::Logprobs;
use tokio::runtime::Handle;
use tokio::time::{Duration, timeout};

use super::text_prompt::TextPrompts;
use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerModels, WorkerReply,
    WorkerReport, as_map, finite, models, request_id, stop_id,
};
use crate::failure::{FailureCause, WorkerFailure};
use crate::transport::{
    Http, as_id_list, data_url_slot, error_from_json, error_from_status, unreadable,
};
use crate::{Capabilities, Capability, Request};

const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

/// `/health` waits up to 20 seconds for a step of the scheduler.
pub(super) const HEALTH_TIMEOUT: Duration = Duration::from_secs(25);

/// The first release that keeps the caches of different salts apart.
const FIRST_WITH_SALTED_CACHE: [u32; 3] = [0, 5, 11];
/// The first whose xgrammar can name a token by its id.
const FIRST_WITH_TOKEN_RULE: [u32; 3] = [0, 5, 12];
/// The first that takes a seed without a launch flag, and leaves draft tokens out of `max_req_input_len`.
const FIRST_STABLE: [u32; 3] = [1, 0, 0];

pub(super) struct Sglang {
    http: Http,
    has_token_rule: AtomicBool,
    /// It was started without a tokenizer, and so takes no text.
    needs_ids: AtomicBool,
    is_router: AtomicBool,
    text_prompts: TextPrompts,
    priorities: Mutex<PriorityScale>,
}

/// How a server reads `priority`, by its launch flags.
#[derive(Clone, Copy, Default, Deserialize)]
struct PriorityScale {
    enable_priority_scheduling: Option<bool>,
    schedule_low_priority_values_first: Option<bool>,
    default_priority_value: Option<i64>,
}

impl PriorityScale {
    /// Where priorities count, even 0 is sent: a request without one would come after all that have one.
    fn value_of(self, priority: i32) -> Option<i64> {
        let is_sent = priority != 0 || self.enable_priority_scheduling == Some(true);
        let offset = match self.schedule_low_priority_values_first {
            Some(true) => i64::from(priority),
            _ => -i64::from(priority),
        };
        let neutral = self.default_priority_value.unwrap_or(0);
        is_sent.then(|| neutral.saturating_add(offset))
    }
}

impl Sglang {
    pub(super) fn new(http: Http, vocabulary: Arc<Vocabulary>) -> Self {
        Self {
            http,
            has_token_rule: false.into(),
            needs_ids: false.into(),
            is_router: false.into(),
            text_prompts: TextPrompts::new(vocabulary),
            priorities: Mutex::default(),
        }
    }

    async fn answers_as_router(&self) -> Result<bool, WorkerFailure> {
        let info = models::optional(|| self.http.get_json::<Value>("/get_server_info")).await?;
        Ok(info.is_some_and(|info| info["router_manager"] == true))
    }

    /// Its own chat route sends text with images, and some of its processors refuse ids or expand them wrongly.
    fn prompt<'a>(&self, request: &'a Request) -> SglangPrompt<'a> {
        if request.images.is_empty() {
            SglangPrompt::InputIds(Cow::Borrowed(&request.prompt))
        } else if self.needs_ids.load(Relaxed) {
            SglangPrompt::InputIds(self.text_prompts.escape(&request.prompt).into())
        } else {
            SglangPrompt::Text(self.text_prompts.spell(&request.prompt))
        }
    }
}

#[async_trait]
impl Protocol for Sglang {
    async fn check_health(&self) -> Result<(), WorkerFailure> {
        self.http.check_health().await
    }

    fn health_timeout(&self) -> Duration {
        HEALTH_TIMEOUT
    }

    async fn send_empty_request(&self) -> Result<(), WorkerFailure> {
        self.http.post_empty_object("/generate").await
    }

    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, WorkerFailure> {
        let info = models::optional(|| self.http.get_json::<ServerInfo>("/server_info")).await?;
        let is_router = info.is_none() && self.answers_as_router().await?;
        self.is_router.store(is_router, Relaxed);
        let info = info.unwrap_or_default();
        let has_token_rule = info.release() >= Some(FIRST_WITH_TOKEN_RULE);
        self.has_token_rule.store(has_token_rule, Relaxed);
        let needs_ids = info.skip_tokenizer_init == Some(true);
        self.needs_ids.store(needs_ids, Relaxed);
        *self.priorities.lock().unwrap() = info.priorities;
        let listed = models::ModelList::of(&self.http).await?;
        if is_router {
            return Ok(describe_router(listed.models()));
        }
        let loaded = models::optional(|| self.http.get_json::<ModelInfo>("/model_info")).await?;
        let loaded = loaded.unwrap_or_default();
        let context_length = match info.max_req_input_len {
            Some(length) => Some(length.saturating_sub(info.uncounted_draft_tokens())),
            None => listed.context_length(),
        };
        Ok(WorkerDescription {
            context_length,
            vocabulary_size: None,
            sample_text: models::detokenize(&self.http, sample).await?,
            shortcomings: info.shortcomings(),
            capabilities: info.capabilities(),
            images_problem: loaded.images_problem(),
            models: WorkerModels {
                source: loaded.model_path,
                ..listed.models()
            },
        })
    }

    fn generate(&self, request: &Request) -> WorkerReply {
        if self.is_router.load(Relaxed)
            && let Some(dropped) = dropped_by_router(request)
        {
            return WorkerReply::refusal(&format!("sglang-router does not pass on {dropped}"));
        }
        let rid = request_id();
        let structural_tag = request.grammar.as_ref().map(|grammar| {
            if self.has_token_rule.load(Relaxed) {
                grammar.structural_tag()
            } else {
                grammar.spelled_structural_tag()
            }
        });
        let body = SglangRequest {
            priority: self.priorities.lock().unwrap().value_of(request.priority),
            ..SglangRequest::new(&rid, self.prompt(request), request, structural_tag)
        };
        WorkerReply {
            messages: self.http.stream("/generate", &body, request),
            reader: Box::new(SglangReader {
                running: Some((self.http.clone(), rid)),
                seen: 0,
            }),
        }
    }

    fn pooling_server(&self) -> Option<&Http> {
        Some(&self.http)
    }
}

/// The router has none of the routes that tell more. It lists no adapters, but its workers refuse unknown ones.
fn describe_router(listed: WorkerModels) -> WorkerDescription {
    WorkerDescription {
        shortcomings: vec![
            "sglang-router does not tell the context length; set --context-length to its workers' max_req_input_len",
            "sglang-router drops grammars and logit_bias, so requests that need them are refused",
        ],
        capabilities: [Capability::PromptLogprobs].into(),
        // It drops the null that asks for as many tokens as fit beside them.
        images_problem: Some("images cannot go through sglang-router"),
        models: WorkerModels {
            adapters: None,
            ..listed
        },
        ..WorkerDescription::default()
    }
}

/// The router reads a request into a type of its own, and forgets the fields that this lacks.
fn dropped_by_router(request: &Request) -> Option<&'static str> {
    if request.grammar.is_some() {
        Some("the grammar of a forced call or a structured answer")
    } else if !request.sampling.logit_bias.is_empty() {
        Some("`logit_bias`")
    } else if request
        .sampling
        .seed
        .is_some_and(|seed| seed.cast_signed() < 0)
    {
        Some("a negative `seed`")
    } else {
        None
    }
}

#[derive(Default, Deserialize)]
struct ModelInfo {
    model_path: Option<String>,
    has_image_understanding: Option<bool>,
}

impl ModelInfo {
    fn images_problem(&self) -> Option<&'static str> {
        let is_blind = self.has_image_understanding == Some(false);
        is_blind.then_some("SGLang serves this model without images; try --enable-multimodal")
    }
}

#[derive(Default, Deserialize)]
struct ServerInfo {
    version: Option<String>,
    /// Less than the model's context where the KV cache is smaller.
    max_req_input_len: Option<u32>,
    speculative_num_steps: Option<u32>,
    speculative_eagle_topk: Option<u32>,
    speculative_num_draft_tokens: Option<u32>,
    enable_deterministic_inference: Option<bool>,
    skip_tokenizer_init: Option<bool>,
    #[serde(flatten)]
    priorities: PriorityScale,
}

impl ServerInfo {
    fn release(&self) -> Option<[u32; 3]> {
        models::release(self.version.as_ref()?)
    }

    /// What EAGLE reserves of the context, where `max_req_input_len` does not allow for it.
    fn uncounted_draft_tokens(&self) -> u32 {
        if self.release() >= Some(FIRST_STABLE) {
            return 0;
        }
        let steps = self.speculative_num_steps.unwrap_or(0);
        let tree = steps.saturating_mul(self.speculative_eagle_topk.unwrap_or(0));
        tree.max(self.speculative_num_draft_tokens.unwrap_or(0))
    }

    fn is_before(&self, first: [u32; 3]) -> bool {
        self.release().is_some_and(|release| release < first)
    }

    fn capabilities(&self) -> Capabilities {
        let ignores_priority = self.priorities.enable_priority_scheduling == Some(false);
        let ignores_salt = self.is_before(FIRST_WITH_SALTED_CACHE);
        let capabilities = [
            Some(Capability::PromptLogprobs),
            Some(Capability::WebP),
            (!ignores_priority).then_some(Capability::Priority),
            (!ignores_salt).then_some(Capability::CacheSalt),
        ];
        capabilities.into_iter().flatten().collect()
    }

    fn shortcomings(&self) -> Vec<&'static str> {
        let mut shortcomings = Vec::new();
        if self.is_before(FIRST_STABLE) && self.enable_deterministic_inference != Some(true) {
            shortcomings.push("this SGLang ignores seeds without --enable-deterministic-inference");
        }
        if self.is_before(FIRST_WITH_SALTED_CACHE) {
            shortcomings.push("this SGLang shares its prefix cache among all API keys");
        }
        shortcomings
    }
}

#[derive(Serialize)]
struct SglangRequest<'a> {
    rid: &'a str,
    #[serde(flatten)]
    prompt: SglangPrompt<'a>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    image_data: Vec<String>,
    stream: bool,
    return_logprob: bool,
    top_logprobs_num: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprob_start_len: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lora_path: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_salt: Option<String>,
    /// The salt again, for the releases without `cache_salt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_key: Option<String>,
    sampling_params: SglangSampling<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum SglangPrompt<'a> {
    InputIds(#[serde(serialize_with = "as_id_list")] Cow<'a, [u32]>),
    Text(String),
}

#[derive(Serialize)]
struct SglangSampling<'a> {
    /// Null is as many as fit. The server refuses a limit beyond that, and with images only it knows how many do.
    max_new_tokens: Option<u32>,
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
        prompt: SglangPrompt<'a>,
        request: &'a Request,
        structural_tag: Option<&'a str>,
    ) -> Self {
        let Request {
            images,
            max_tokens,
            sampling,
            ..
        } = request;
        let cache_salt = request.salt();
        // One count serves the prompt and the output.
        let top_logprobs = sampling.logprobs.max(sampling.prompt_logprobs);
        Self {
            rid,
            prompt,
            image_data: images.iter().map(data_url_slot).collect(),
            stream: true,
            return_logprob: top_logprobs.is_some(),
            top_logprobs_num: top_logprobs.unwrap_or(0),
            logprob_start_len: sampling.prompt_logprobs.and(Some(0)),
            priority: None,
            lora_path: request.adapter.as_deref(),
            cache_salt: cache_salt.map(|salt| salt.to_string()),
            extra_key: cache_salt.map(|salt| salt.to_string()),
            sampling_params: SglangSampling {
                max_new_tokens: images.is_empty().then_some(*max_tokens),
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
                structural_tag,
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
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), WorkerFailure> {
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
        if let Some(own) = meta.input_token_logprobs.filter(|own| !own.is_empty()) {
            report.prompt_candidates = Some(prompt_candidates(own, meta.input_top_logprobs));
        }
        report.prompt_tokens = meta.prompt_tokens;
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
    ) -> Result<usize, WorkerFailure> {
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

fn prompt_candidates(own: Vec<SglangLogprob>, tops: Option<SglangTops>) -> Vec<Vec<(u32, f32)>> {
    let mut tops = tops.into_iter().flatten();
    let at_position = |own| {
        let all = tops.next().flatten().into_iter().flatten().chain([own]);
        Vec::from_iter(all.map(|(logprob, id, _)| (id, finite(logprob))))
    };
    own.into_iter().map(at_position).collect()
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
    prompt_tokens: Option<u32>,
    completion_tokens: Option<usize>,
    cached_tokens: Option<u32>,
    finish_reason: Option<SglangFinish>,
    output_token_logprobs: Option<Vec<SglangLogprob>>,
    output_top_logprobs: Option<SglangTops>,
    input_token_logprobs: Option<Vec<SglangLogprob>>,
    input_top_logprobs: Option<SglangTops>,
}

/// The likeliest tokens at each position.
type SglangTops = Vec<Option<Vec<SglangLogprob>>>;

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
    fn end(self) -> Result<ReportedEnd, WorkerFailure> {
        match self.message {
            Some(message) if self.r#type == "abort" => {
                Err(error_from_status(self.status_code.unwrap_or(500), &message))
            }
            // The server has drawn an id outside the vocabulary, and put an ending id in its place.
            _ if self.matched == "NaN happened" => {
                Err(FailureCause::Aborted.failure("its logits were not numbers"))
            }
            _ => ReportedEnd::named(&self.r#type, stop_id(&self.matched)),
        }
    }
}
