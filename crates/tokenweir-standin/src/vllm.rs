//! vLLM 0.35, or 0.22.

use std::iter::once;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::images::from_data_url;
use crate::json::{bias_map, common_routes, constant, field, parse, settings};
use crate::play::{Beat, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Config, Dialect, Exchange, Release, logprob, top_logprobs};

const COMPLETIONS: &str = "/v1/completions";

pub(crate) fn routes(config: &Config) -> (Routes, Routes) {
    let refusal = async || {
        let error = error(403, "Scale-out endpoints are disabled.");
        (StatusCode::FORBIDDEN, Json(error))
    };
    let token_route = if config.dialect == Dialect::VllmStock {
        post(refusal)
    } else {
        post(generate)
    };
    let generating = Router::new()
        .route("/inference/v1/generate", token_route)
        .route(COMPLETIONS, post(generate));
    let version = match config.release {
        Release::Latest => "0.35.0",
        Release::Oldest => "0.22.0",
    };
    let model =
        json!({ "id": "mock", "root": config.model_path, "max_model_len": config.context_length });
    let about = common_routes(model, &config.adapters, "prompt")
        .route("/version", constant(json!({ "version": version })));
    (generating, about)
}

async fn generate(
    State(shared): State<Arc<MockState>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let is_completions = uri.path() == COMPLETIONS;
    let request = parse(&body);
    let sampling = if is_completions {
        &request
    } else {
        &request["sampling_params"]
    };
    let adapter = field::<Option<String>>(&request, "model").filter(|model| model != "mock");
    if let Some(name) = adapter
        .as_ref()
        .filter(|name| !shared.config.adapters.contains(name))
    {
        let error = error(404, &format!("The model `{name}` does not exist."));
        return (StatusCode::NOT_FOUND, Json(error)).into_response();
    }
    // The other route, and the oldest release, ignore them.
    let reads_images = !is_completions && shared.config.release == Release::Latest;
    let parts: Vec<Value> = field(&request, "content_parts");
    let parts = parts
        .iter()
        .filter(|part| reads_images && part["type"] == "image_url");
    let asked = Asked {
        images: Vec::from_iter(parts.map(|part| from_data_url(&field::<String>(part, "url")))),
        request_id: field(&request, "request_id"),
        prompt: field(
            &request,
            if is_completions {
                "prompt"
            } else {
                "token_ids"
            },
        ),
        max_tokens: field(sampling, "max_tokens"),
        min_tokens: field(sampling, "min_tokens"),
        stop_token_ids: field(sampling, "stop_token_ids"),
        ignore_eos: field(sampling, "ignore_eos"),
        logprobs: field(sampling, "logprobs"),
        logit_bias: bias_map(sampling),
        seed: field::<Option<i64>>(sampling, "seed").map(i64::cast_unsigned),
        top_k: field(sampling, "top_k"),
        settings: settings(sampling, "repetition_penalty"),
        prompt_logprobs: field(sampling, "prompt_logprobs"),
        adapters: Vec::from_iter(adapter),
    };
    let includes_usage = field(&request["stream_options"], "include_usage");
    let streams: bool = field(&request, "stream");
    let objection = if asked.logprobs > Some(20) {
        Some("Requested sample logprobs is greater than max allowed: 20")
    } else if is_completions && !streams && request.get("stream_options").is_some() {
        Some("Stream options can only be defined when `stream=True`.")
    } else {
        None
    };
    let writer = VllmWriter {
        is_completions,
        includes_usage,
        repeats_usage: field(&request["stream_options"], "continuous_usage_stats"),
        release: shared.config.release,
        streams,
        objection,
    };
    respond(shared, Exchange::new(asked, headers, &body), writer).await
}

struct VllmWriter {
    is_completions: bool,
    includes_usage: bool,
    repeats_usage: bool,
    release: Release,
    streams: bool,
    objection: Option<&'static str>,
}

impl ReplyWriter for VllmWriter {
    const TOO_LONG: &'static str = "The decoder prompt is longer than the maximum model length.";

    fn objection(&self) -> Option<&'static str> {
        self.objection
    }

    fn streams(&self) -> bool {
        self.streams
    }

    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage> {
        let (finish_reason, stop_reason) = match beat.end {
            None => (None, None),
            Some(ScriptEnd::Eos(_)) => (Some("stop"), None),
            Some(ScriptEnd::StopId(id)) => (Some("stop"), Some(id)),
            Some(ScriptEnd::Length) => (Some("length"), None),
            Some(ScriptEnd::Unknown) => (Some("preempted"), None),
            Some(ScriptEnd::Abort) => (Some("abort"), None),
        };
        let logprobs = beat.asked.logprobs.map(|top| match self.release {
            _ if self.is_completions => by_name(beat.new, top),
            Release::Latest => by_id(beat.new, top),
            Release::Oldest => as_in_chat(beat.new, top),
        });
        let mut choice = json!({
            "index": 0, "token_ids": beat.new, "logprobs": logprobs,
            "finish_reason": finish_reason, "stop_reason": stop_reason,
        });
        if self.is_completions {
            choice["text"] = "".into();
        }
        if !self.streams {
            return vec![WireMessage::Json(self.whole_body(beat, choice))];
        }
        let event = |choices, usage| WireMessage::Json(self.envelope(beat, choices, usage));
        let so_far = (self.includes_usage && self.repeats_usage).then(|| {
            let prompt_tokens = beat.asked.prompt_tokens();
            json!({ "prompt_tokens": prompt_tokens, "completion_tokens": beat.generated })
        });
        let mut messages = vec![event(json!([choice]), Value::from(so_far))];
        if beat.end.is_some() {
            messages.extend(self.includes_usage.then(|| event(json!([]), usage(beat))));
            messages.push(WireMessage::Done);
        }
        messages
    }

    fn error(&self, status: u16, message: &str) -> WireMessage {
        WireMessage::Json(error(status, message))
    }

    fn refuses_by_status(&self, status: u16) -> bool {
        self.is_completions || status != 400
    }
}

impl VllmWriter {
    /// Only here is there a place for the prompt's logprobs.
    fn whole_body(&self, beat: &Beat<'_>, choice: Value) -> Value {
        let mut body = self.envelope(beat, json!([choice]), usage(beat));
        let holder = if self.is_completions {
            &mut body["choices"][0]
        } else {
            &mut body
        };
        let (prompt, top) = (&beat.asked.prompt, beat.asked.prompt_logprobs);
        holder["prompt_logprobs"] = top.map(|top| prompt_logprobs(prompt, top)).into();
        body
    }

    fn envelope(&self, beat: &Beat<'_>, choices: Value, usage: Value) -> Value {
        let id = &beat.asked.request_id;
        if self.is_completions {
            json!({
                "id": format!("cmpl-{id}"), "object": "text_completion", "created": 0, "model": "mock",
                "choices": choices, "usage": usage,
            })
        } else {
            json!({ "request_id": format!("generate-tokens-{id}"), "choices": choices, "usage": usage })
        }
    }
}

fn usage(beat: &Beat<'_>) -> Value {
    let prompt_tokens = beat.asked.prompt_tokens();
    json!({
        "prompt_tokens": prompt_tokens, "completion_tokens": beat.generated,
        "total_tokens": prompt_tokens + beat.generated,
        "prompt_tokens_details": { "cached_tokens": beat.cached_tokens },
    })
}

fn prompt_logprobs(prompt: &[u32], top: u32) -> Value {
    let entry = |(id, logprob): (u32, f32)| {
        (
            id.to_string(),
            json!({ "logprob": logprob, "rank": 99, "decoded_token": null }),
        )
    };
    let position = |&id| Value::from_iter(candidates(id, top).map(entry));
    once(Value::Null)
        .chain(prompt[1..].iter().map(position))
        .collect()
}

fn error(status: u16, message: &str) -> Value {
    let kind = if status == 400 {
        "BadRequestError"
    } else {
        "InternalServerError"
    };
    json!({ "error": { "message": message, "type": kind, "param": null, "code": status } })
}

/// The drawn token, then the likeliest.
fn candidates(id: u32, top: u32) -> impl Iterator<Item = (u32, f32)> {
    once((id, logprob(id))).chain(top_logprobs(top))
}

fn by_id(ids: &[u32], top: u32) -> Value {
    let content = ids.iter().map(|&id| {
        let top = candidates(id, top).map(|(id, logprob)| json!({ "token_id": id, "logprob": logprob }));
        json!({ "token_id": id, "logprob": logprob(id), "rank": 99, "top_logprobs": top.collect::<Value>() })
    });
    json!({ "content": content.collect::<Value>() })
}

/// The drawn token takes one of the `top` places.
fn as_in_chat(ids: &[u32], top: u32) -> Value {
    let entry = |(id, logprob): (u32, f32)| json!({ "token": format!("token_id:{id}"), "logprob": logprob, "bytes": null });
    let content = ids.iter().map(|&id| {
        let mut position = entry((id, logprob(id)));
        position["top_logprobs"] = candidates(id, top)
            .take(top.max(1) as usize)
            .map(entry)
            .collect();
        position
    });
    json!({ "content": content.collect::<Value>() })
}

fn by_name(ids: &[u32], top: u32) -> Value {
    let name = |id| format!("token_id:{id}");
    let top = |id| {
        candidates(id, top)
            .map(|(id, logprob)| (name(id), logprob.into()))
            .collect::<Map<_, _>>()
    };
    json!({
        "tokens": ids.iter().copied().map(name).collect::<Value>(),
        "token_logprobs": ids.iter().copied().map(logprob).collect::<Value>(),
        "top_logprobs": ids.iter().copied().map(top).collect::<Value>(),
    })
}
