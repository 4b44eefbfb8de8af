//! llama.cpp: `/completion`.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenweir_core::Vocabulary;
use tokenweir_grammar::Grammar;
use tokenweir_types::{Logprobs, LostTokens};

use super::llama_cpp_adapters::{AdapterScale, Adapters};
use super::text_prompt::{SEPARATOR, TextPrompts};
use super::{
    MessageReader, Protocol, ReportedEnd, WorkerDescription, WorkerModels, WorkerReply,
    WorkerReport, finite, models,
};
use crate::failure::WorkerFailure;
use crate::transport::{Http, as_id_list, base64_slot, error_from_json, unreadable};
use crate::{EngineError, Request};

/// The other engines' order. llama.cpp's own has temperature last, so that `top_p` would keep other tokens.
const SAMPLERS: [&str; 5] = ["penalties", "temperature", "top_k", "top_p", "min_p"];

/// A bias that no logit makes up for.
const BANNED: f32 = -1e9;

/// How the server gives up on output that is not UTF-8: in build 9222, and in later ones.
const UNPARSED_OUTPUT: [&str; 2] = [
    "Failed to parse input",
    "The model produced output that does not match",
];

/// The marker of the builds that do not tell theirs.
const FIXED_MARKER: &str = "<__media__>";

pub(super) struct LlamaCpp {
    http: Http,
    /// The server closes a connection after a stream without saying so, and a request written to it would be lost.
    streaming: Http,
    vocabulary: Arc<Vocabulary>,
    text_prompts: TextPrompts,
    text_rules: Mutex<TextRules>,
    adapters: Adapters,
}

/// How the server reads the text of a prompt with images.
#[derive(Clone, Default)]
struct TextRules {
    /// What stands for an image. The server puts the model's own tokens around it.
    marker: String,
    /// The ids that it puts first, even if the text begins with them.
    added_ids: Vec<u32>,
}

impl LlamaCpp {
    pub(super) fn new(
        http: Http,
        vocabulary: Arc<Vocabulary>,
        named_adapters: Vec<String>,
    ) -> Self {
        Self {
            streaming: http.without_keep_alive(),
            http,
            text_prompts: TextPrompts::new(vocabulary.clone()),
            text_rules: Mutex::default(),
            adapters: Adapters::new(named_adapters),
            vocabulary,
        }
    }

    async fn learn_text_rules(&self, marker: Option<String>) -> Result<(), WorkerFailure> {
        #[derive(Deserialize)]
        struct AddedTokens {
            tokens: Vec<u32>,
        }

        let nothing = serde_json::json!({ "content": "", "add_special": true });
        let ask = || async {
            let response = self.http.post("/tokenize", &nothing, None).await?;
            response.json::<AddedTokens>().await
        };
        let added = models::optional(ask).await?;
        let marker = marker.filter(|marker| !marker.is_empty());
        *self.text_rules.lock().unwrap() = TextRules {
            marker: marker.unwrap_or_else(|| FIXED_MARKER.to_owned()),
            added_ids: added.map(|added| added.tokens).unwrap_or_default(),
        };
        Ok(())
    }

    /// The server takes images only with text. Beside ids it would ignore them.
    fn prompt<'a>(&self, Request { prompt, images, .. }: &'a Request) -> LlamaCppPrompt<'a> {
        if images.is_empty() {
            return LlamaCppPrompt::Ids(prompt);
        }
        let TextRules { marker, added_ids } = self.text_rules.lock().unwrap().clone();
        let (first, rest) = marker.split_at(marker.ceil_char_boundary(1));
        let typed_marker = [first, SEPARATOR, rest].concat();
        let spell = |start: usize, end: usize| {
            let ids = prompt.get(start..end).unwrap_or_default();
            let text = self.text_prompts.spell(ids).replace(&marker, &typed_marker);
            // It would end the prompt.
            text.replace('\0', "\u{fffd}")
        };
        let has_added_ids = prompt.starts_with(&added_ids);
        let mut start = if has_added_ids { added_ids.len() } else { 0 };
        let mut prompt_string = String::new();
        for placed in images {
            prompt_string += &spell(start, placed.placeholder.start);
            prompt_string += &marker;
            start = placed.placeholder.end;
        }
        prompt_string += &spell(start, prompt.len());
        LlamaCppPrompt::WithImages {
            prompt_string,
            multimodal_data: vec![base64_slot(); images.len()],
        }
    }
}

#[async_trait]
impl Protocol for LlamaCpp {
    async fn check_health(&self) -> Result<(), WorkerFailure> {
        self.http.check_health().await
    }

    async fn send_empty_request(&self) -> Result<(), WorkerFailure> {
        self.http.post_empty_object("/completion").await
    }

    async fn describe(&self, sample: &[u32]) -> Result<WorkerDescription, WorkerFailure> {
        #[derive(Deserialize)]
        struct Props {
            default_generation_settings: SlotSettings,
            #[serde(default)]
            modalities: Value,
            media_marker: Option<String>,
            model_path: Option<String>,
        }
        #[derive(Deserialize)]
        struct SlotSettings {
            n_ctx: u32,
        }

        let props = models::optional(|| self.http.get_json::<Props>("/props")).await?;
        let seeing = props
            .as_ref()
            .filter(|props| props.modalities["vision"] == true);
        if let Some(props) = seeing {
            self.learn_text_rules(props.media_marker.clone()).await?;
        }
        let no_projector = "llama-server has no projector for images; start it with --mmproj";
        let listed = models::ModelList::of(&self.http).await?;
        Ok(WorkerDescription {
            models: WorkerModels {
                name: listed.models().name,
                source: props.as_ref().and_then(|props| props.model_path.clone()),
                adapters: Some(self.adapters.learn(&self.http).await?),
            },
            images_problem: seeing.is_none().then_some(no_projector),
            context_length: props.map(|props| props.default_generation_settings.n_ctx),
            vocabulary_size: listed.vocabulary_size(),
            sample_text: models::detokenize(&self.http, sample).await?,
            ..WorkerDescription::default()
        })
    }

    fn generate(&self, request: &Request) -> WorkerReply {
        let Some(lora) = self.adapters.scales(request.adapter.as_deref()) else {
            return WorkerReply::refusal("it no longer has the adapter");
        };
        let body = LlamaCppRequest {
            lora,
            cache_prompt: !self.adapters.differ_between_requests(),
            ..LlamaCppRequest::new(self.prompt(request), request)
        };
        WorkerReply {
            messages: self.streaming.stream("/completion", &body, request),
            reader: Box::new(LlamaCppReader {
                vocabulary: self.vocabulary.clone(),
                seen: 0,
            }),
        }
    }

    fn counts_min_tokens(&self) -> bool {
        false
    }

    /// Those routes cannot turn an adapter off.
    fn pooling_server(&self) -> Option<&Http> {
        (!self.adapters.differ_between_requests()).then_some(&self.http)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum LlamaCppPrompt<'a> {
    Ids(#[serde(serialize_with = "as_id_list")] &'a [u32]),
    WithImages {
        prompt_string: String,
        multimodal_data: Vec<&'static str>,
    },
}

#[derive(Serialize)]
struct LlamaCppRequest<'a> {
    prompt: LlamaCppPrompt<'a>,
    stream: bool,
    return_tokens: bool,
    cache_prompt: bool,
    /// Brings the cached count with the first token, so that an aborted generation has it too.
    timings_per_token: bool,
    n_predict: u32,
    samplers: [&'static str; SAMPLERS.len()],
    temperature: f32,
    top_p: f32,
    top_k: i32,
    min_p: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    repeat_penalty: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u32>,
    logit_bias: Vec<(u32, f32)>,
    ignore_eos: bool,
    n_probs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    grammar: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lora: Vec<AdapterScale>,
}

impl<'a> LlamaCppRequest<'a> {
    fn new(
        prompt: LlamaCppPrompt<'a>,
        Request {
            max_tokens,
            sampling,
            grammar,
            ..
        }: &'a Request,
    ) -> Self {
        let must_go_on = sampling.min_tokens > 0;
        let banned = sampling
            .stop_token_ids
            .iter()
            .filter(|_| must_go_on)
            .map(|&id| (id, BANNED));
        Self {
            prompt,
            stream: true,
            return_tokens: true,
            cache_prompt: true,
            timings_per_token: true,
            n_predict: *max_tokens,
            samplers: SAMPLERS,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            top_k: sampling.top_k.try_into().unwrap_or(0),
            min_p: sampling.min_p,
            presence_penalty: sampling.presence_penalty,
            frequency_penalty: sampling.frequency_penalty,
            repeat_penalty: sampling.repetition_penalty,
            seed: sampling.seed.map(|seed| seed as u32),
            logit_bias: sampling.logit_bias.iter().copied().chain(banned).collect(),
            ignore_eos: sampling.ignore_eos || must_go_on,
            n_probs: sampling.logprobs.map_or(0, |top| top.max(1)),
            grammar: grammar.as_ref().map(Grammar::gbnf),
            lora: Vec::new(),
        }
    }
}

/// The server holds back a token that ends inside a character, and later sends its bytes but not its id.
#[derive(Default)]
pub(super) struct LlamaCppReader {
    vocabulary: Arc<Vocabulary>,
    seen: u32,
}

impl MessageReader for LlamaCppReader {
    fn read(&mut self, message: &[u8], report: &mut WorkerReport) -> Result<(), WorkerFailure> {
        let event: LlamaCppEvent<'_> = serde_json::from_slice(message).map_err(unreadable)?;
        if let Some(error) = &event.error {
            return Err(error_from_json(None, error));
        }
        report.prompt_tokens = event.tokens_evaluated;
        report.cached_tokens = report
            .cached_tokens
            .or(event.timings.and_then(|timings| timings.cache_n));
        if !event.tokens.is_empty() {
            let first = report.tokens.len();
            report.add(
                &event.tokens,
                event
                    .completion_probabilities
                    .into_iter()
                    .flatten()
                    .map(LlamaCppPosition::logprobs),
            );
            let sent = self.seen.saturating_add(event.tokens.len() as u32);
            self.seen = event.tokens_predicted.max(sent);
            if self.seen > sent {
                let bytes = self.bytes_before(&event.tokens, &event.content).to_vec();
                report.tokens[first].lost = Some(Box::new(LostTokens {
                    count: self.seen - sent,
                    bytes,
                }));
            }
        }
        if event.stop {
            report.end = Some(ReportedEnd::named(
                &event.stop_type.unwrap_or_default(),
                None,
            )?);
        }
        Ok(())
    }

    /// The server gives up with a 500 on output that is not UTF-8. That cuts the output off, but fails no request.
    fn excuse(&self, error: &EngineError) -> Option<ReportedEnd> {
        let EngineError::Failed(why) = error else {
            return None;
        };
        let is_unparsed = UNPARSED_OUTPUT.iter().any(|start| why.starts_with(start));
        is_unparsed.then_some(ReportedEnd::Length)
    }
}

impl LlamaCppReader {
    /// What `content` holds before the bytes of these ids. It holds none of a special token's.
    fn bytes_before<'a>(&self, ids: &[u32], content: &'a str) -> &'a [u8] {
        ids.iter().rfold(content.as_bytes(), |bytes, &id| {
            bytes
                .strip_suffix(self.vocabulary.bytes(id))
                .unwrap_or(bytes)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LlamaCppEvent<'a> {
    tokens: Vec<u32>,
    #[serde(borrow)]
    content: Cow<'a, str>,
    tokens_evaluated: Option<u32>,
    tokens_predicted: u32,
    completion_probabilities: Option<Vec<LlamaCppPosition>>,
    stop: bool,
    stop_type: Option<String>,
    timings: Option<Timings>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: Option<u32>,
}

#[derive(Deserialize)]
struct LlamaCppPosition {
    logprob: Option<f32>,
    #[serde(default)]
    top_logprobs: Vec<LlamaCppTopLogprob>,
}

#[derive(Deserialize)]
struct LlamaCppTopLogprob {
    id: u32,
    logprob: Option<f32>,
}

impl LlamaCppPosition {
    fn logprobs(self) -> Logprobs {
        let top = self
            .top_logprobs
            .iter()
            .map(|top| (top.id, finite(top.logprob)))
            .collect();
        Logprobs {
            logprob: finite(self.logprob),
            top,
        }
    }
}
