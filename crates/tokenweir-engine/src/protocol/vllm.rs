//! vLLM: `/inference/v1/generate`, or `/v1/completions` where that route is off.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenweir_types::Logprobs;

use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerReply, WorkerReport, as_map,
    finite, models, request_id, stop_id,
};
use crate::failure::{FailureCause, WorkerFailure};
use crate::transport::{
    Http, HttpResponse, MessageStream, as_id_list, data_url_slot, deferred, error_from_json,
    unreadable,
};
use crate::{Capability, EngineError, Request};

const TOKEN_ROUTE: &str = "/inference/v1/generate";
const COMPLETIONS_ROUTE: &str = "/v1/completions";

/// Requests skip the token route once it has been missing this many times in a row.
const MAX_TOKEN_ROUTE_MISSES: u32 = 3;

/// Before this release, the token route counts the drawn token among the top logprobs, whatever its rank.
const FIRST_WITH_ALL_TOP_LOGPROBS: [u32; 3] = [0, 32, 0];

/// The first release whose token route is known to take images. One that does not ignores them without a word.
const FIRST_WITH_IMAGES: [u32; 3] = [0, 32, 0];

/// How the server says that it takes no image at all. No route tells that beforehand.
const IMAGE_REFUSALS: [&str; 2] = ["At most 0 image", "is not a multimodal model"];

const TOO_OLD_FOR_IMAGES: &str = "this vLLM is too old for images, which need 0.32 or later";
const NO_ROUTE_FOR_IMAGES: &str = "vLLM takes images only if it is started with --enable-scale-out";
const IMAGES_TURNED_OFF: &str = "vLLM refuses all images; start it without --language-model-only, and allow some in --limit-mm-per-prompt";

/// The default of `--max-logprobs`.
const MAX_LOGPROBS: u32 = 20;

pub(super) struct Vllm(Arc<VllmServer>);

struct VllmServer {
    http: Http,
    token_route_misses: AtomicU32,
    lacks_token_route: AtomicBool,
    /// It has refused all images, and may be the same process still.
    refuses_images: AtomicBool,
    drops_last_top_logprob: AtomicBool,
    model: Mutex<Option<String>>,
}

impl Vllm {
    pub(super) fn new(http: Http) -> Self {
        Self(Arc::new(VllmServer {
            http,
            token_route_misses: 0.into(),
            lacks_token_route: false.into(),
            refuses_images: false.into(),
            drops_last_top_logprob: false.into(),
            model: None.into(),
        }))
    }
}

#[async_trait]
impl Protocol for Vllm {
    async fn check_health(&self) -> Result<(), WorkerFailure> {
        let health = self.0.http.check_health().await;
        self.0.refuses_images.fetch_and(health.is_ok(), Relaxed);
        health
    }

    async fn send_empty_request(&self) -> Result<(), WorkerFailure> {
        let answer = self.0.http.post_empty_object(TOKEN_ROUTE).await;
        let is_missing = matches!(&answer, Err(failure) if failure.cause.is_missing_route());
        self.0.lacks_token_route.store(is_missing, Relaxed);
        if is_missing {
            self.0.http.post_empty_object(COMPLETIONS_ROUTE).await
        } else {
            answer
        }
    }

    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, WorkerFailure> {
        #[derive(Deserialize)]
        struct VllmVersion {
            version: String,
        }

        let server = &self.0;
        // The next request tries the token route again.
        server
            .token_route_misses
            .fetch_min(MAX_TOKEN_ROUTE_MISSES - 1, Relaxed);
        let listed = models::ModelList::of(&server.http).await?;
        *server.model.lock().unwrap() = listed.models().name;
        let version = models::optional(|| server.http.get_json::<VllmVersion>("/version")).await?;
        let release = version.and_then(|answer| models::release(&answer.version));
        let is_old = release.is_some_and(|release| release < FIRST_WITH_ALL_TOP_LOGPROBS);
        server.drops_last_top_logprob.store(is_old, Relaxed);
        Ok(WorkerDescription {
            context_length: listed.context_length(),
            models: listed.models(),
            sample_text: models::detokenize(&server.http, sample).await?,
            capabilities: [
                Capability::Priority,
                Capability::CacheSalt,
                Capability::AllowedTokenIds,
                Capability::BadWords,
                Capability::PromptLogprobs,
                Capability::WebP,
                Capability::IdsBesideImages,
            ]
            .into(),
            images_problem: server.images_problem(release),
            ..WorkerDescription::default()
        })
    }

    fn generate(&self, request: &Request) -> WorkerReply {
        WorkerReply {
            messages: deferred(self.0.clone().stream(request.clone())),
            reader: Box::new(VllmReader),
        }
    }

    fn pooling_server(&self) -> Option<&Http> {
        Some(&self.0.http)
    }
}

impl VllmServer {
    fn images_problem(&self, release: Option<[u32; 3]>) -> Option<&'static str> {
        if release.is_some_and(|release| release < FIRST_WITH_IMAGES) {
            Some(TOO_OLD_FOR_IMAGES)
        } else if self.lacks_token_route.load(Relaxed) {
            Some(NO_ROUTE_FOR_IMAGES)
        } else {
            self.refuses_images
                .load(Relaxed)
                .then_some(IMAGES_TURNED_OFF)
        }
    }

    /// Where a failure shows that the server takes no images, it becomes a missing route. The server is then described
    /// anew, and the client's retry gets notes.
    fn learn_from(&self, failure: WorkerFailure) -> WorkerFailure {
        let refuses_all = |why: &str| IMAGE_REFUSALS.iter().any(|words| why.contains(words));
        let problem = match &failure.error {
            _ if failure.cause.is_missing_route() => NO_ROUTE_FOR_IMAGES,
            EngineError::Refused(why) if refuses_all(why) => {
                self.refuses_images.store(true, Relaxed);
                IMAGES_TURNED_OFF
            }
            _ => return failure,
        };
        WorkerFailure {
            cause: FailureCause::Status(501),
            error: EngineError::Unavailable(problem.to_owned()),
        }
    }

    async fn stream(self: Arc<Self>, request: Request) -> Result<MessageStream, WorkerFailure> {
        // The other route has no place for them.
        if !request.images.is_empty() {
            let reply = self.stream_tokens(&request).await;
            return reply.map_err(|failure| self.learn_from(failure));
        }
        let misses = &self.token_route_misses;
        if misses.load(Relaxed) < MAX_TOKEN_ROUTE_MISSES {
            match self.stream_tokens(&request).await {
                Err(failure) if failure.cause.is_missing_route() => misses.fetch_add(1, Relaxed),
                reply => {
                    misses.store(0, Relaxed);
                    self.lacks_token_route.fetch_and(reply.is_err(), Relaxed);
                    return reply;
                }
            };
        }
        self.stream_completions(&request).await
    }

    async fn stream_tokens(&self, request: &Request) -> Result<MessageStream, WorkerFailure> {
        let mut sampling_params = VllmSampling::new(request);
        sampling_params.detokenize = Some(false);
        if let Some(top @ 1..MAX_LOGPROBS) = sampling_params.logprobs
            && self.drops_last_top_logprob.load(Relaxed)
        {
            sampling_params.logprobs = Some(top + 1);
        }
        let images = request.images.iter();
        let part = |url: String| serde_json::json!({ "type": "image_url", "url": url });
        let body = VllmRequest {
            model: request.adapter.as_deref(),
            token_ids: &request.prompt,
            content_parts: images.map(data_url_slot).map(part).collect(),
            reasoning_ended: request.grammar.is_some().then_some(true),
            sampling_params,
            common: CommonFields::new(request),
        };
        let response = self.http.post_generation(TOKEN_ROUTE, &body, request);
        body.common.messages(response.await?).await
    }

    async fn stream_completions(&self, request: &Request) -> Result<MessageStream, WorkerFailure> {
        let adapter = request.adapter.as_deref().map(str::to_owned);
        let body = CompletionsRequest {
            model: adapter.or_else(|| self.model.lock().unwrap().clone()),
            prompt: &request.prompt,
            return_token_ids: true,
            return_tokens_as_token_ids: true,
            sampling_params: VllmSampling::new(request),
            common: CommonFields::new(request),
        };
        let response = self.http.post_generation(COMPLETIONS_ROUTE, &body, request);
        body.common.messages(response.await?).await
    }
}

#[derive(Serialize)]
struct VllmRequest<'a> {
    /// None is the base model.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'a str>,
    #[serde(serialize_with = "as_id_list")]
    token_ids: &'a [u32],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    content_parts: Vec<Value>,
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
    #[serde(serialize_with = "as_id_list")]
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
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_salt: Option<String>,
}

impl CommonFields {
    fn new(request: &Request) -> Self {
        // Events have no place for the prompt's logprobs.
        let stream = request.sampling.prompt_logprobs.is_none();
        let mut stream_options = serde_json::json!({ "include_usage": true });
        if !request.images.is_empty() {
            // Only the server knows the prompt's length then, and the reply may be aborted before its end.
            stream_options["continuous_usage_stats"] = true.into();
        }
        Self {
            request_id: request_id(),
            stream,
            stream_options: stream.then_some(stream_options),
            priority: Some(request.priority).filter(|&priority| priority != 0),
            cache_salt: request.salt().map(|salt| salt.to_string()),
        }
    }

    async fn messages(&self, response: HttpResponse) -> Result<MessageStream, WorkerFailure> {
        if self.stream {
            response.events().await
        } else {
            response.one_message().await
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
    prompt_logprobs: Option<u32>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    allowed_token_ids: &'a [u32],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    bad_words: &'a [String],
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
            prompt_logprobs: sampling.prompt_logprobs,
            allowed_token_ids: &sampling.allowed_token_ids,
            bad_words: &sampling.bad_words,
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
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), WorkerFailure> {
        let event: VllmEvent<'_> = serde_json::from_slice(message).map_err(unreadable)?;
        if let Some(error) = &event.error {
            return Err(error_from_json(None, error));
        }
        if let Some(usage) = event.usage {
            let details = usage.prompt_tokens_details;
            let cached_tokens = details.and_then(|details| details.cached_tokens);
            report.cached_tokens = report.cached_tokens.or(cached_tokens);
            report.prompt_tokens = usage.prompt_tokens;
        }
        let mut prompt_logprobs = event.prompt_logprobs;
        for choice in event.choices {
            prompt_logprobs = prompt_logprobs.or(choice.prompt_logprobs);
            let logprobs = choice
                .logprobs
                .into_iter()
                .flat_map(|logprobs| logprobs.by_token());
            report.add(&choice.token_ids.unwrap_or_default(), logprobs);
            if let Some(reason) = choice.finish_reason {
                report.end = Some(ReportedEnd::named(&reason, stop_id(&choice.stop_reason))?);
            }
        }
        if let Some(positions) = prompt_logprobs {
            let candidates = positions.into_iter().map(|position| {
                let scored = position.into_iter().flatten();
                Vec::from_iter(scored.map(|(id, scored)| (id, finite(scored.logprob))))
            });
            report.prompt_candidates = Some(candidates.collect());
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct VllmEvent<'a> {
    #[serde(default, borrow)]
    choices: Vec<VllmChoice<'a>>,
    usage: Option<VllmUsage>,
    prompt_logprobs: Option<VllmPromptLogprobs>,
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
    prompt_logprobs: Option<VllmPromptLogprobs>,
}

/// By position and id. `generate` has them beside the choices, and `completions` in each.
type VllmPromptLogprobs = Vec<Option<BTreeMap<u32, VllmPromptLogprob>>>;

#[derive(Deserialize)]
struct VllmPromptLogprob {
    logprob: Option<f32>,
}

#[derive(Deserialize)]
struct VllmUsage {
    prompt_tokens: Option<u32>,
    prompt_tokens_details: Option<PromptTokensDetails>,
}

#[derive(Deserialize)]
struct PromptTokensDetails {
    cached_tokens: Option<u32>,
}

/// `generate` fills `content`, and `completions` the other two.
#[derive(Deserialize)]
struct ChoiceLogprobs<'a> {
    #[serde(borrow)]
    content: Option<Vec<VllmPosition<'a>>>,
    #[serde(default)]
    token_logprobs: Vec<Option<f32>>,
    #[serde(borrow)]
    top_logprobs: Option<Vec<Option<ByName<'a>>>>,
}

type ByName<'a> = BTreeMap<&'a str, Option<f32>>;

#[derive(Deserialize)]
struct VllmPosition<'a> {
    logprob: Option<f32>,
    #[serde(borrow)]
    top_logprobs: Option<Vec<VllmTopLogprob<'a>>>,
}

/// It has an id from 0.32 on, and a name before that.
#[derive(Deserialize)]
struct VllmTopLogprob<'a> {
    token_id: Option<u32>,
    #[serde(borrow)]
    token: Option<Cow<'a, str>>,
    logprob: Option<f32>,
}

impl ChoiceLogprobs<'_> {
    fn by_token(self) -> impl Iterator<Item = Logprobs> {
        let by_position = self.content.into_iter().flatten().map(|position| {
            let top = position.top_logprobs.into_iter().flatten();
            let top = top.filter_map(|top| {
                let id = top.token_id.or_else(|| named_id(top.token.as_ref()?))?;
                Some((id, finite(top.logprob)))
            });
            Logprobs {
                logprob: finite(position.logprob),
                top: top.collect(),
            }
        });
        let mut tops = self.top_logprobs.into_iter().flatten();
        let by_name = self.token_logprobs.into_iter().map(move |logprob| {
            let top = tops.next().flatten().into_iter().flatten();
            let top = top.filter_map(|(name, top)| Some((named_id(name)?, finite(top))));
            Logprobs {
                logprob: finite(logprob),
                top: top.collect(),
            }
        });
        by_position.chain(by_name)
    }
}

fn named_id(name: &str) -> Option<u32> {
    name.strip_prefix("token_id:")?.parse().ok()
}
