//! llama.cpp 9222.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use serde_json::{Value, json};
use tokenweir_core::{TokenKind, Vocabulary};

use crate::images::{from_base64, tokenize};
use crate::json::{common_routes, constant, field, parse, settings};
use crate::play::{Beat, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Config, Exchange, logprob, top_logprobs};

/// A real server draws its own at each start.
const MEDIA_MARKER: &str = "<__media_mock__>";

pub(crate) fn routes(config: &Config) -> (Routes, Routes) {
    let added = json!({ "tokens": Vec::from_iter(config.added_bos) });
    let adapters = config.adapters.iter().enumerate();
    let adapters = adapters.map(
        |(id, name)| json!({ "id": id, "path": format!("/adapters/{name}.gguf"), "scale": 1.0 }),
    );
    let about = common_routes(
        json!({ "id": "mock", "meta": { "n_vocab": config.vocabulary.len() } }),
        &[],
        "content",
    )
    .route("/lora-adapters", constant(adapters.collect()))
    .route(
        "/props",
        constant(json!({
            "default_generation_settings": { "n_ctx": config.context_length },
            "model_path": config.model_path,
            "modalities": { "vision": config.image_token.is_some() }, "media_marker": MEDIA_MARKER,
        })),
    )
    .route("/tokenize", post(async move || axum::Json(added)));
    (Router::new().route("/completion", post(generate)), about)
}

async fn generate(
    State(shared): State<Arc<MockState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = parse(&body);
    let (prompt, images) = match &request["prompt"] {
        prompt @ Value::Object(_) => read_text_prompt(prompt, &shared.config),
        _ => (field(&request, "prompt"), Vec::new()),
    };
    let has_webp = images.iter().any(|image| image.starts_with(b"RIFF"));
    let asked = Asked {
        prompt,
        images,
        max_tokens: field(&request, "n_predict"),
        ignore_eos: field(&request, "ignore_eos"),
        logprobs: Some(field(&request, "n_probs")).filter(|&top| top > 0),
        logit_bias: field(&request, "logit_bias"),
        seed: field(&request, "seed"),
        top_k: field(&request, "top_k"),
        settings: settings(&request, "repeat_penalty"),
        prompt_logprobs: None,
        adapters: adapters_on(&request, &shared.config),
        ..Asked::default()
    };
    let writer = LlamaCppWriter {
        vocabulary: shared.config.vocabulary.clone(),
        has_timings_per_token: field(&request, "timings_per_token"),
        held: Vec::new(),
        objection: has_webp.then_some("Failed to load image or audio file"),
    };
    respond(shared, Exchange::new(asked, headers, &body), writer).await
}

/// A request that lists none gets all.
fn adapters_on(request: &Value, config: &Config) -> Vec<String> {
    let listed: Vec<Value> = field(request, "lora");
    let is_on = |id: usize| {
        listed.is_empty()
            || listed
                .iter()
                .any(|lora| lora["id"] == id && lora["scale"] != 0.0)
    };
    let loaded = config.adapters.iter().enumerate();
    loaded
        .filter(|&(id, _)| is_on(id))
        .map(|(_, name)| name.clone())
        .collect()
}

/// Its ids and its images.
fn read_text_prompt(prompt: &Value, config: &Config) -> (Vec<u32>, Vec<Vec<u8>>) {
    let text: String = field(prompt, "prompt_string");
    let up_to_nul = text.split('\0').next().unwrap_or_default();
    let mut ids = Vec::from_iter(config.added_bos);
    for (index, piece) in up_to_nul.split(MEDIA_MARKER).enumerate() {
        ids.extend(config.image_token.filter(|_| index > 0));
        ids.extend(tokenize(&config.vocabulary, piece));
    }
    let images: Vec<String> = field(prompt, "multimodal_data");
    (ids, images.iter().map(|data| from_base64(data)).collect())
}

struct LlamaCppWriter {
    objection: Option<&'static str>,
    vocabulary: Arc<Vocabulary>,
    has_timings_per_token: bool,
    /// The bytes of tokens that end inside a character. Their ids are never sent.
    held: Vec<u8>,
}

impl ReplyWriter for LlamaCppWriter {
    const TOO_LONG: &'static str = "request exceeds the available context size, try increasing it";

    fn objection(&self) -> Option<&'static str> {
        self.objection
    }

    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage> {
        let timings = json!({ "cache_n": beat.cached_tokens });
        let counted = (beat.ids.len() - beat.new.len() + 1..).zip(beat.new);
        let mut messages: Vec<_> = counted
            .filter_map(|(count, &id)| self.token(beat.asked, id, count, &timings))
            .collect();
        messages.extend(beat.end.map(|end| match end {
            ScriptEnd::Abort => self.error(500, "Context size has been exceeded."),
            _ => WireMessage::Json(json!({
                "index": 0, "content": "", "tokens": [], "stop": true,
                "stop_type": match end { ScriptEnd::Length => "limit", ScriptEnd::Unknown => "none", _ => "eos" },
                "tokens_predicted": beat.generated, "tokens_evaluated": beat.asked.prompt_tokens(),
                "tokens_cached": beat.asked.prompt_tokens() + beat.generated, "timings": timings,
            })),
        }));
        messages
    }

    fn error(&self, status: u16, message: &str) -> WireMessage {
        let kind = match status {
            400 if message == Self::TOO_LONG => "exceed_context_size_error",
            400 => "invalid_request_error",
            _ => "server_error",
        };
        WireMessage::Json(json!({ "error": { "code": status, "message": message, "type": kind } }))
    }

    fn refuses_by_status(&self, _status: u16) -> bool {
        true
    }
}

impl LlamaCppWriter {
    fn token(
        &mut self,
        asked: &Asked,
        id: u32,
        count: usize,
        timings: &Value,
    ) -> Option<WireMessage> {
        if self.vocabulary.kind(id) == TokenKind::Ordinary {
            self.held.extend(self.vocabulary.bytes(id));
        }
        if str::from_utf8(&self.held).is_err_and(|error| error.error_len().is_none()) {
            return None;
        }
        let bytes = std::mem::take(&mut self.held);
        let mut event = json!({
            "index": 0, "content": String::from_utf8_lossy(&bytes), "tokens": [id], "stop": false,
            "tokens_predicted": count, "tokens_evaluated": asked.prompt_tokens(),
        });
        if self.has_timings_per_token {
            event["timings"] = timings.clone();
        }
        if let Some(top) = asked.logprobs {
            let top: Value = top_logprobs(top)
                .map(|(id, logprob)| json!({ "id": id, "logprob": logprob }))
                .collect();
            event["completion_probabilities"] =
                json!([{ "id": id, "bytes": bytes, "logprob": logprob(id), "top_logprobs": top }]);
        }
        Some(WireMessage::Json(event))
    }
}
