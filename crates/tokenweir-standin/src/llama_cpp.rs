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

use crate::json::{common_routes, constant, field, parse, settings};
use crate::play::{Beat, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Config, Exchange, logprob, top_logprobs};

pub(crate) fn routes(config: &Config) -> (Routes, Routes) {
    let about = common_routes(
        json!({ "id": "mock", "meta": { "n_vocab": config.vocabulary.len() } }),
        "content",
    )
    .route(
        "/props",
        constant(json!({ "default_generation_settings": { "n_ctx": config.context_length } })),
    );
    (Router::new().route("/completion", post(generate)), about)
}

async fn generate(
    State(shared): State<Arc<MockState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = parse(&body);
    let asked = Asked {
        prompt: field(&request, "prompt"),
        max_tokens: field(&request, "n_predict"),
        ignore_eos: field(&request, "ignore_eos"),
        logprobs: Some(field(&request, "n_probs")).filter(|&top| top > 0),
        logit_bias: field(&request, "logit_bias"),
        seed: field(&request, "seed"),
        top_k: field(&request, "top_k"),
        settings: settings(&request, "repeat_penalty"),
        prompt_logprobs: None,
        ..Asked::default()
    };
    let writer = LlamaCppWriter {
        vocabulary: shared.config.vocabulary.clone(),
        has_timings_per_token: field(&request, "timings_per_token"),
        held: Vec::new(),
    };
    respond(shared, Exchange::new(asked, headers, &body), writer).await
}

struct LlamaCppWriter {
    vocabulary: Arc<Vocabulary>,
    has_timings_per_token: bool,
    /// The bytes of tokens that end inside a character. Their ids are never sent.
    held: Vec<u8>,
}

impl ReplyWriter for LlamaCppWriter {
    const TOO_LONG: &'static str = "request exceeds the available context size, try increasing it";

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
                "tokens_predicted": beat.generated, "tokens_evaluated": beat.asked.prompt.len(),
                "tokens_cached": beat.asked.prompt.len() + beat.generated, "timings": timings,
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
            "tokens_predicted": count, "tokens_evaluated": asked.prompt.len(),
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
