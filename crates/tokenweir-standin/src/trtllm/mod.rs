//! TensorRT-LLM, with gRPC's framing written out so that a fault can break it.

mod messages;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message as _;
use tokenweir_core::{TokenKind, Vocabulary};

use self::messages::*;
use crate::images::tokenize;
use crate::json::text;
use crate::play::{Beat, NO_TOKEN_RULE, ReplyWriter, ScriptEnd, WireMessage, respond};
use crate::server::{MockState, Routes};
use crate::{Asked, Exchange, logprob, top_logprobs};

/// A flag for compression, and a length.
const FRAME_HEADER_BYTES: usize = 5;

pub(crate) fn routes() -> (Routes, Routes) {
    let health = async |State(shared): State<Arc<MockState>>| {
        let status = if shared.is_healthy.load(SeqCst) {
            "OK"
        } else {
            "Executor is unhealthy"
        };
        unary(&HealthCheckResponse {
            status: status.into(),
        })
    };
    let model_info = async |State(shared): State<Arc<MockState>>| {
        unary(&GetModelInfoResponse {
            model_id: shared.config.model_path.clone(),
            max_input_len: 1024,
            max_seq_len: shared.config.context_length as i32,
            vocab_size: size_without_added_tokens(&shared.config.vocabulary) as i32,
        })
    };
    let about = Router::new()
        .route("/trtllm.TrtllmService/HealthCheck", post(health))
        .route("/trtllm.TrtllmService/GetModelInfo", post(model_info));
    (
        Router::new().route("/trtllm.TrtllmService/Generate", post(generate)),
        about,
    )
}

async fn generate(
    State(shared): State<Arc<MockState>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let body = &body[FRAME_HEADER_BYTES..];
    let request = GenerateRequest::decode(body).expect("a GenerateRequest");
    let sampling = request.sampling_config.unwrap_or_default();
    let bias = &request.embedding_bias;
    let bias_fits =
        bias.is_empty() || bias.len() == size_without_added_tokens(&shared.config.vocabulary);
    let guide = request.guided_decoding.unwrap_or_default().guide;
    let objection = if !bias_fits {
        Some("embedding_bias length must match vocab_size")
    } else {
        guide.contains("Token(").then_some(NO_TOKEN_RULE)
    };
    let biased = (0..)
        .zip(request.embedding_bias)
        .filter(|&(_, bias)| bias != 0.0);
    let banned = request.bad_token_ids.into_iter().map(|id| (id, -100.0));
    let images = request.multimodal_input.unwrap_or_default().image_data;
    let mut prompt = request.tokenized.unwrap_or_default().input_token_ids;
    if !images.is_empty() {
        // As for the models whose processor takes only text.
        let vocabulary = &shared.config.vocabulary;
        prompt = tokenize(vocabulary, &text(vocabulary, &prompt));
    }
    let asked = Asked {
        request_id: request.request_id,
        prompt,
        images,
        adapters: Vec::new(),
        max_tokens: request.max_tokens,
        min_tokens: sampling.min_tokens(),
        stop_token_ids: request.stop_token_ids,
        ignore_eos: request.ignore_eos,
        logprobs: request
            .output_config
            .and_then(|output| output.logprobs)
            .map(i32::cast_unsigned),
        logit_bias: banned.chain(biased).collect(),
        seed: sampling.seed,
        top_k: sampling.top_k().cast_unsigned(),
        settings: [
            sampling.temperature,
            sampling.top_p,
            sampling.min_p,
            sampling.presence_penalty,
            sampling.frequency_penalty,
            sampling.repetition_penalty,
        ],
        prompt_logprobs: None,
    };
    respond(
        shared,
        Exchange::new(asked, headers, body),
        TrtllmWriter { objection },
    )
    .await
}

/// The tokenizer's `vocab_size`, which is what the server reports.
fn size_without_added_tokens(vocabulary: &Vocabulary) -> usize {
    let is_ordinary = |id| vocabulary.kind(id) == TokenKind::Ordinary;
    let last = (0..vocabulary.len() as u32).rposition(is_ordinary);
    last.map_or(0, |last| last + 1)
}

struct TrtllmWriter {
    objection: Option<&'static str>,
}

impl ReplyWriter for TrtllmWriter {
    const IS_GRPC: bool = true;
    const TOO_LONG: &'static str =
        "The sum of prompt length and query length should not exceed max_num_tokens";

    fn objection(&self) -> Option<&'static str> {
        self.objection
    }

    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage> {
        let response = |chunk, complete| {
            WireMessage::Protobuf(
                GenerateResponse {
                    request_id: beat.asked.request_id.clone(),
                    chunk,
                    complete,
                }
                .encode_to_vec(),
            )
        };
        let (prompt_tokens, completion_tokens) =
            (beat.asked.prompt.len() as u32, beat.generated as u32);
        let chunk = GenerateStreamChunk {
            token_ids: beat.new.to_vec(),
            prompt_tokens,
            completion_tokens,
            cached_tokens: beat.cached_tokens,
            logprobs: logprobs(beat.asked, beat.new),
        };
        let mut messages = vec![response(Some(chunk), None)];
        if let Some(end) = beat.end {
            let (finish_reason, matched_token_id) = match end {
                ScriptEnd::Eos(_) => ("stop", None),
                ScriptEnd::StopId(id) => ("stop", Some(id)),
                ScriptEnd::Length => ("length", None),
                ScriptEnd::Unknown => ("unknown", None),
                ScriptEnd::Abort => ("cancelled", None),
            };
            let complete = GenerateComplete {
                output_token_ids: beat.ids.to_vec(),
                finish_reason: finish_reason.into(),
                prompt_tokens,
                completion_tokens,
                cached_tokens: beat.cached_tokens,
                logprobs: logprobs(beat.asked, beat.ids),
                matched_token_id,
            };
            messages.extend([
                response(None, Some(complete)),
                WireMessage::Trailers(trailers(0, "")),
            ]);
        }
        messages
    }

    fn error(&self, status: u16, message: &str) -> WireMessage {
        let (invalid_argument, internal, unavailable) = (3, 13, 14);
        let code = match status {
            400 if message != Self::TOO_LONG => invalid_argument,
            503 => unavailable,
            _ => internal,
        };
        WireMessage::Trailers(trailers(code, message))
    }
}

fn logprobs(asked: &Asked, ids: &[u32]) -> Vec<TokenLogprob> {
    let Some(top) = asked.logprobs else {
        return Vec::new();
    };
    let position = |&id: &u32| {
        let top = top_logprobs(top)
            .chain([(id, logprob(id))])
            .map(|(token_id, logprob)| TopLogprob { token_id, logprob });
        TokenLogprob {
            token_id: id,
            logprob: logprob(id),
            top_logprobs: top.collect(),
        }
    };
    ids.iter().map(position).collect()
}

pub(crate) fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message]
        .concat()
        .into()
}

fn trailers(code: u16, message: &str) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", code.into());
    trailers.insert(
        "grpc-message",
        HeaderValue::from_str(message).expect("a message in ASCII"),
    );
    trailers
}

fn unary(message: &impl prost::Message) -> Response {
    let frames = [
        Frame::data(framed(&message.encode_to_vec())),
        Frame::trailers(trailers(0, "")),
    ];
    let body = Body::new(StreamBody::new(stream::iter(
        frames.map(Ok::<_, Infallible>),
    )));
    ([(CONTENT_TYPE, "application/grpc")], body).into_response()
}
