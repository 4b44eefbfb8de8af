//! Plays a script as a response, in the way that is common to all engines.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::Stream;
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::Value;
use tokio::time::sleep;

use crate::server::{Exchange, MockState};
use crate::{Asked, Fault, Script, images, trtllm};

/// What xgrammar 0.1.32 says to a grammar that names a token by its id.
pub(crate) const NO_TOKEN_RULE: &str = "Rule \"Token\" is not defined";

/// How one engine writes a reply.
pub(crate) trait ReplyWriter: Send + 'static {
    const IS_GRPC: bool = false;
    /// Its words for a prompt that does not fit.
    const TOO_LONG: &'static str;

    /// Why the engine would refuse the request, besides its prompt's length.
    fn objection(&self) -> Option<&'static str> {
        None
    }

    /// Whether the reply is events. If not, it is the message of a single beat.
    fn streams(&self) -> bool {
        true
    }

    /// The messages for a beat.
    fn write(&mut self, beat: &Beat<'_>) -> Vec<WireMessage>;

    /// An error in the middle of a reply.
    fn error(&self, status: u16, message: &str) -> WireMessage;

    /// Whether an error before the first token is the response's own status and body.
    fn refuses_by_status(&self, status: u16) -> bool {
        status != 400
    }
}

/// One step of an engine.
pub(crate) struct Beat<'a> {
    pub(crate) asked: &'a Asked,
    pub(crate) cached_tokens: u32,
    /// All that is sent up to here.
    pub(crate) ids: &'a [u32],
    /// The end of `ids`.
    pub(crate) new: &'a [u32],
    /// More than `ids` if the ending id is not sent.
    pub(crate) generated: usize,
    pub(crate) end: Option<ScriptEnd>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScriptEnd {
    Eos(u32),
    StopId(u32),
    Length,
    Abort,
    Unknown,
}

pub(crate) enum WireMessage {
    Json(Value),
    Done,
    Protobuf(Vec<u8>),
    Trailers(HeaderMap),
}

pub(crate) async fn respond<W: ReplyWriter>(
    shared: Arc<MockState>,
    exchange: Exchange,
    writer: W,
) -> Response {
    let asked = exchange.asked.clone();
    if asked.prompt.is_empty() {
        return refusal(&writer, 400, "a request needs a prompt");
    }
    let mut script = (shared.script)(&asked);
    let is_too_long = asked.prompt_tokens() >= shared.config.context_length as usize;
    // Images are checked before a reply begins.
    if let Some(objection) = images::objection(&asked, &shared.config) {
        return refusal(&writer, 400, objection);
    }
    if let Some(objection) = is_too_long.then_some(W::TOO_LONG).or(writer.objection()) {
        script = script.failing(0, Fault::Error(400, objection));
    }
    let running = RunningGeneration::new(shared, exchange);
    match script.fault {
        Some((0, Fault::Error(status, message))) if writer.refuses_by_status(status) => {
            return refusal(&writer, status, message);
        }
        Some((0, Fault::Crash)) => running.shared.crash().await,
        _ => {}
    }
    if !writer.streams() {
        return whole_reply(&running, &asked, &script, writer);
    }
    let content_type = if W::IS_GRPC {
        "application/grpc"
    } else {
        "text/event-stream"
    };
    (
        [(CONTENT_TYPE, content_type)],
        Body::new(StreamBody::new(frames(running, asked, script, writer))),
    )
        .into_response()
}

fn whole_reply(
    running: &RunningGeneration,
    asked: &Asked,
    script: &Script,
    mut writer: impl ReplyWriter,
) -> Response {
    if let Some((_, Fault::Error(status, message))) = script.fault {
        return refusal(&writer, status, message);
    }
    let (ids, end) = output(asked, script, running.shared.config.end_id);
    let beat = Beat {
        asked,
        cached_tokens: script.cached_tokens,
        ids,
        new: ids,
        generated: ids.len(),
        end: Some(end),
    };
    let Some(WireMessage::Json(body)) = writer.write(&beat).pop() else {
        unreachable!("a reply that is not streamed is one JSON message");
    };
    running.record(body.to_string().as_bytes());
    axum::Json(body).into_response()
}

fn refusal(writer: &impl ReplyWriter, status: u16, message: &str) -> Response {
    let status_code = StatusCode::from_u16(status).expect("an HTTP status");
    match writer.error(status, message) {
        WireMessage::Json(error) => (status_code, axum::Json(error)).into_response(),
        WireMessage::Trailers(trailers) => {
            ([(CONTENT_TYPE, "application/grpc")], trailers).into_response()
        }
        _ => unreachable!("an error is JSON or trailers"),
    }
}

fn frames<W: ReplyWriter>(
    running: RunningGeneration,
    asked: Asked,
    script: Script,
    mut writer: W,
) -> impl Stream<Item = io::Result<Frame<Bytes>>> {
    async_stream::stream! {
        let (ids, end) = output(&asked, &script, running.shared.config.end_id);
        let fault = script.fault.filter(|&(after, _)| after < ids.len().max(1));
        let last = fault.map_or(ids.len(), |(after, _)| after);
        let cached_tokens = script.cached_tokens;
        for start in (0..if fault.is_some() { last } else { last.max(1) }).step_by(script.batch) {
            if !script.pace.is_zero() {
                sleep(script.pace).await;
            }
            let generated = last.min(start + script.batch);
            let end = (generated == ids.len()).then_some(end);
            let is_withheld = matches!(end, Some(ScriptEnd::Eos(_) | ScriptEnd::StopId(_))) && !script.sends_end_id;
            let ids = &ids[..generated - usize::from(is_withheld)];
            for message in writer.write(&Beat { asked: &asked, cached_tokens, ids, new: &ids[start..], generated, end }) {
                yield Ok(running.frame(message));
            }
        }
        let Some((_, fault)) = fault else { return };
        match fault {
            Fault::Error(status, message) => yield Ok(running.frame(writer.error(status, message))),
            Fault::Abort | Fault::UnknownFinish => {
                let end = if fault == Fault::Abort { ScriptEnd::Abort } else { ScriptEnd::Unknown };
                let (ids, end) = (&ids[..last], Some(end));
                for message in writer.write(&Beat { asked: &asked, cached_tokens, ids, new: &[], generated: last, end }) {
                    yield Ok(running.frame(message));
                }
            }
            Fault::Cut | Fault::Crash => {
                // What is not yet written would be thrown away with the connection.
                sleep(Duration::from_millis(20)).await;
                if fault == Fault::Crash {
                    running.shared.crash().await;
                }
                yield Err(io::ErrorKind::ConnectionReset.into());
            }
            Fault::Close => {}
            Fault::Garbage => {
                yield Ok(Frame::data(if W::IS_GRPC { trtllm::framed(b"\xff\xff") } else { "data: {\"ids\n\n".into() }));
                pending::<()>().await;
            }
            Fault::Hang => pending().await,
        }
    }
}

/// The script's ids as far as the engine would go, and why it would end there.
fn output<'a>(asked: &Asked, script: &'a Script, end_id: u32) -> (&'a [u32], ScriptEnd) {
    let ids = &script.ids[..script.ids.len().min(asked.max_tokens as usize)];
    for (index, &id) in ids.iter().enumerate() {
        if id == end_id && !asked.ignore_eos {
            return (&ids[..=index], ScriptEnd::Eos(id));
        } else if asked.stop_token_ids.contains(&id) {
            return (&ids[..=index], ScriptEnd::StopId(id));
        }
    }
    (ids, ScriptEnd::Length)
}

/// A generation, counted as running for as long as its response lives.
struct RunningGeneration {
    shared: Arc<MockState>,
    /// Its place among the recorded exchanges.
    index: Option<usize>,
}

impl RunningGeneration {
    fn new(shared: Arc<MockState>, exchange: Exchange) -> Self {
        shared.running.fetch_add(1, Ordering::SeqCst);
        let index = shared.config.records.then(|| {
            let mut exchanges = shared.exchanges.lock().unwrap();
            exchanges.push(exchange);
            exchanges.len() - 1
        });
        Self { shared, index }
    }

    fn frame(&self, message: WireMessage) -> Frame<Bytes> {
        match message {
            WireMessage::Json(event) => {
                let data = event.to_string();
                self.record(data.as_bytes());
                Frame::data(format!("data: {data}\n\n").into())
            }
            WireMessage::Done => Frame::data("data: [DONE]\n\n".into()),
            WireMessage::Protobuf(message) => {
                self.record(&message);
                Frame::data(trtllm::framed(&message))
            }
            WireMessage::Trailers(trailers) => Frame::trailers(trailers),
        }
    }

    fn record(&self, message: &[u8]) {
        if let Some(index) = self.index {
            self.shared.exchanges.lock().unwrap()[index]
                .messages
                .push(message.to_vec());
        }
    }
}

impl Drop for RunningGeneration {
    fn drop(&mut self) {
        self.shared.running.fetch_sub(1, Ordering::SeqCst);
    }
}
