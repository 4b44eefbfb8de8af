//! SGLang 1.0.1, or 0.5.10 with EAGLE.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::images::{from_data_url, tokenize};
use crate::json::{bias_map, common_routes, constant, field, parse, settings};
use crate::play::{Beat, NO_TOKEN_RULE, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Config, Dialect, Exchange, Release, logprob, top_logprobs};

/// What the server keeps of the model's context for itself.
const MARGIN: u32 = 6;

/// What EAGLE reserves in the oldest release, beyond what `max_req_input_len` allows for.
const DRAFT_TOKENS: u32 = 20;

pub(crate) fn routes(config: &Config) -> (Routes, Routes) {
    let abort = async |State(shared): State<Arc<MockState>>, Json(request): Json<Value>| {
        shared.aborted.lock().unwrap().push(field(&request, "rid"));
    };
    let info = match config.release {
        Release::Latest => json!({
            "version": "1.0.1", "max_req_input_len": config.context_length, "speculative_num_steps": null,
            "enable_priority_scheduling": true, "schedule_low_priority_values_first": false, "default_priority_value": null,
        }),
        Release::Oldest => json!({
            "version": "0.5.10.post1", "max_req_input_len": config.context_length + DRAFT_TOKENS,
            "speculative_algorithm": "EAGLE", "speculative_num_steps": 5, "speculative_eagle_topk": 4,
            "speculative_num_draft_tokens": 8, "enable_deterministic_inference": false, "enable_priority_scheduling": false,
        }),
    };
    let model =
        json!({ "id": "mock", "root": "mock", "max_model_len": config.context_length + MARGIN });
    let loaded = json!({ "model_path": config.model_path, "has_image_understanding": config.image_token.is_some() });
    let about = common_routes(model, &config.adapters, "text")
        .route("/server_info", constant(info))
        .route("/model_info", constant(loaded));
    (
        Router::new()
            .route("/generate", post(generate))
            .route("/abort_request", post(abort)),
        about,
    )
}

async fn generate(
    State(shared): State<Arc<MockState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = parse(&body);
    let sampling = &request["sampling_params"];
    let top_k: i64 = field(sampling, "top_k");
    let logprobs =
        field::<bool>(&request, "return_logprob").then(|| field(&request, "top_logprobs_num"));
    let max_new_tokens: Option<u32> = field(sampling, "max_new_tokens");
    let text: Option<String> = field(&request, "text");
    let tokenized = text.map(|text| tokenize(&shared.config.vocabulary, &text));
    let urls: Vec<String> = field(&request, "image_data");
    let asked = Asked {
        request_id: field(&request, "rid"),
        prompt: tokenized.unwrap_or_else(|| field(&request, "input_ids")),
        images: urls.iter().map(|url| from_data_url(url)).collect(),
        max_tokens: max_new_tokens.unwrap_or(u32::MAX),
        min_tokens: field(sampling, "min_new_tokens"),
        stop_token_ids: field(sampling, "stop_token_ids"),
        ignore_eos: field(sampling, "ignore_eos"),
        logprobs,
        prompt_logprobs: logprobs.filter(|_| request["logprob_start_len"] == 0),
        logit_bias: bias_map(sampling),
        seed: field::<Option<i64>>(sampling, "sampling_seed").map(i64::cast_unsigned),
        top_k: top_k.try_into().unwrap_or(0),
        settings: settings(sampling, "repetition_penalty"),
        adapters: Vec::from_iter(field::<Option<String>>(&request, "lora_path")),
    };
    let is_cumulative = shared.config.dialect == Dialect::SglangCumulative;
    let config = &shared.config;
    let total_tokens = asked.prompt_tokens() + max_new_tokens.unwrap_or(0) as usize;
    let names_a_token = field::<String>(sampling, "structural_tag").contains("Token(");
    let objection = if top_k == 0 {
        Some("top_k must be -1 (disable) or at least 1, got 0.")
    } else if total_tokens >= (config.context_length + MARGIN) as usize {
        Some("Requested token count exceeds the model's maximum context length")
    } else if asked
        .adapters
        .iter()
        .any(|name| !config.adapters.contains(name))
    {
        Some("Got LoRA adapter that has never been loaded")
    } else if names_a_token && config.release == Release::Oldest {
        Some(NO_TOKEN_RULE)
    } else {
        None
    };
    let writer = SglangWriter {
        is_cumulative,
        objection,
    };
    respond(shared, Exchange::new(asked, headers, &body), writer).await
}

/// `side` is `input` or `output`.
fn add_logprobs(meta_info: &mut Value, side: &str, ids: &[u32], top: u32) {
    let entry = |(id, logprob): (u32, f32)| json!([logprob, id, null]);
    meta_info[format!("{side}_token_logprobs")] =
        ids.iter().map(|&id| entry((id, logprob(id)))).collect();
    if top > 0 {
        let top: Value = top_logprobs(top).map(entry).collect();
        meta_info[format!("{side}_top_logprobs")] = vec![top; ids.len()].into();
    }
}

struct SglangWriter {
    is_cumulative: bool,
    objection: Option<&'static str>,
}

impl ReplyWriter for SglangWriter {
    const TOO_LONG: &'static str = "Input length exceeds the maximum allowed length.";

    fn objection(&self) -> Option<&'static str> {
        self.objection
    }

    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage> {
        let finish_reason = beat.end.map(|end| match end {
            ScriptEnd::Eos(id) | ScriptEnd::StopId(id) => json!({ "type": "stop", "matched": id }),
            ScriptEnd::Length => json!({ "type": "length", "length": beat.generated }),
            ScriptEnd::Unknown => json!({ "type": "preempted" }),
            ScriptEnd::Abort => json!({ "type": "abort", "message": "Aborted", "status_code": null, "err_type": null }),
        });
        let mut meta_info = json!({
            "id": beat.asked.request_id, "finish_reason": finish_reason, "prompt_tokens": beat.asked.prompt_tokens(),
            "completion_tokens": beat.generated, "cached_tokens": beat.cached_tokens,
        });
        let ids = if self.is_cumulative {
            beat.ids
        } else {
            beat.new
        };
        if let Some(top) = beat.asked.logprobs {
            add_logprobs(&mut meta_info, "output", ids, top);
        }
        if let Some(top) = beat.asked.prompt_logprobs {
            add_logprobs(&mut meta_info, "input", &beat.asked.prompt, top);
            meta_info["input_token_logprobs"][0][0] = Value::Null;
            if top > 0 {
                meta_info["input_top_logprobs"][0] = Value::Null;
            }
        }
        let event =
            WireMessage::Json(json!({ "text": "", "output_ids": ids, "meta_info": meta_info }));
        [event]
            .into_iter()
            .chain(beat.end.map(|_| WireMessage::Done))
            .collect()
    }

    fn error(&self, status: u16, message: &str) -> WireMessage {
        WireMessage::Json(
            json!({ "error": { "message": message, "type": "invalid_request_error", "code": status } }),
        )
    }

    fn refuses_by_status(&self, _status: u16) -> bool {
        false
    }
}
