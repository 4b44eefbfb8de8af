//! SGLang 1.0.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::json::{bias_map, common_routes, constant, field, parse, settings};
use crate::play::{Beat, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Config, Dialect, Exchange, logprob, top_logprobs};

pub(crate) fn routes(config: &Config) -> (Routes, Routes) {
    let abort = async |State(shared): State<Arc<MockState>>, Json(request): Json<Value>| {
        shared.aborted.lock().unwrap().push(field(&request, "rid"));
    };
    // The server keeps a margin of six tokens for itself.
    let about = common_routes(
        json!({ "id": "mock", "max_model_len": config.context_length + 6 }),
        "text",
    )
    .route(
        "/server_info",
        constant(json!({ "max_req_input_len": config.context_length })),
    );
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
    assert_ne!(top_k, 0, "SGLang refuses a top_k of 0");
    let asked = Asked {
        request_id: field(&request, "rid"),
        prompt: field(&request, "input_ids"),
        max_tokens: field(sampling, "max_new_tokens"),
        min_tokens: field(sampling, "min_new_tokens"),
        stop_token_ids: field(sampling, "stop_token_ids"),
        ignore_eos: field(sampling, "ignore_eos"),
        logprobs: field::<bool>(&request, "return_logprob")
            .then(|| field(&request, "top_logprobs_num")),
        logit_bias: bias_map(sampling),
        seed: field::<Option<i64>>(sampling, "sampling_seed").map(i64::cast_unsigned),
        top_k: top_k.try_into().unwrap_or(0),
        settings: settings(sampling, "repetition_penalty"),
    };
    let is_cumulative = shared.config.dialect == Dialect::SglangCumulative;
    respond(
        shared,
        Exchange::new(asked, headers, &body),
        SglangWriter { is_cumulative },
    )
}

struct SglangWriter {
    is_cumulative: bool,
}

impl ReplyWriter for SglangWriter {
    const TOO_LONG: &'static str = "Input length exceeds the maximum allowed length.";

    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage> {
        let finish_reason = beat.end.map(|end| match end {
            ScriptEnd::Eos(id) | ScriptEnd::StopId(id) => json!({ "type": "stop", "matched": id }),
            ScriptEnd::Length => json!({ "type": "length", "length": beat.generated }),
            ScriptEnd::Abort => json!({ "type": "abort", "message": "Aborted", "status_code": null, "err_type": null }),
        });
        let mut meta_info = json!({
            "id": beat.asked.request_id, "finish_reason": finish_reason, "prompt_tokens": beat.asked.prompt.len(),
            "completion_tokens": beat.generated, "cached_tokens": beat.cached_tokens,
        });
        let ids = if self.is_cumulative {
            beat.ids
        } else {
            beat.new
        };
        if let Some(top) = beat.asked.logprobs {
            meta_info["output_token_logprobs"] = ids
                .iter()
                .map(|&id| json!([logprob(id), id, null]))
                .collect();
            if top > 0 {
                let top: Value = top_logprobs(top)
                    .map(|(id, logprob)| json!([logprob, id, null]))
                    .collect();
                meta_info["output_top_logprobs"] = vec![top; ids.len()].into();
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
