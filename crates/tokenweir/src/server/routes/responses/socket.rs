//! Responses over a WebSocket. Each message is answered as a streamed POST is, and each event goes out as a message.

use std::mem;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokenweir_api::ApiError;
use tokenweir_api::responses::unfinished::socket_error_event;
use tokenweir_store::Error;
use tracing::Instrument;

use super::chain::{self, RequestSource, SocketChain};
use super::named::ItemLists;
use super::{continuation_error, create};
use crate::server::http::{
    Closure, HttpResult, Incoming, Key, MemoryShare, WebSocket, log_refusal, read_json,
};
use crate::server::routes::AppState;

const ROUTE: &str = "/v1/responses";
/// Each event repeats it.
const MAX_STREAM_ID_BYTES: usize = 256;

/// One client's turns, which run one after another.
struct SocketSession {
    state: Arc<AppState>,
    /// The last response that was answered, unless the store has it.
    remembered: Option<RememberedResponse>,
    /// That of the current turn.
    stream_id: Option<String>,
}

struct RememberedResponse {
    id: String,
    history: HeldHistory,
}

/// The items of a chain.
struct HeldHistory {
    lists: ItemLists,
    memory: MemoryShare,
}

/// The members of a message that are about the socket.
#[derive(Deserialize)]
struct Envelope {
    r#type: String,
    generate: Option<bool>,
    stream_id: Option<String>,
    previous_response_id: Option<String>,
}

#[derive(Deserialize)]
struct TerminalEvent<'a> {
    #[serde(borrow)]
    response: EndedResponse<'a>,
}

#[derive(Deserialize)]
struct EndedResponse<'a> {
    id: String,
    status: &'a str,
    output: &'a RawValue,
}

pub(super) async fn accept(
    State(state): State<Arc<AppState>>,
    request: Request,
) -> HttpResult<Response> {
    let admission = state.admission.clone();
    let session = SocketSession {
        state,
        remembered: None,
        stream_id: None,
    };
    let run = |socket| session.run(socket);
    Ok(WebSocket::accept(admission, request, run)?)
}

impl SocketSession {
    async fn run(mut self, mut socket: WebSocket) {
        let closure = loop {
            match self.take_turn(&mut socket).await {
                Ok(()) if socket.is_kept() => {}
                Ok(()) => break Closure::GoingAway,
                Err(closure) => break closure,
            }
        };
        (self.remembered, self.stream_id) = (None, None);
        if let Closure::Error(error) | Closure::BadFrame(error, _) = &closure {
            _ = self.refuse(error, &mut socket).await;
        }
        socket.close(&closure).await;
    }

    async fn take_turn(&mut self, socket: &mut WebSocket) -> Result<(), Closure> {
        let request = socket.next_request().await?;
        let request_id = socket.request_id();
        let key = request.extensions().get::<Arc<Key>>().map(|key| key.name());
        let key = key.filter(|name| !name.is_empty());
        let span = tracing::info_span!(parent: None, "request", request_id, route = ROUTE, key);
        self.answer(request, socket).instrument(span).await
    }

    async fn answer(&mut self, request: Request, socket: &mut WebSocket) -> Result<(), Closure> {
        self.stream_id = None;
        let memory = socket.empty_share();
        let start = Box::pin(self.start(request, memory));
        let (mut response, history) = match socket.meanwhile(start).await? {
            Ok(started) => started,
            Err(error) => return self.refuse(&error.into(), socket).await,
        };
        self.state.telemetry.metrics.count_request(ROUTE, 200);
        let mut headers = socket.own_headers(&mut response);
        let mut batches = response.into_body().into_data_stream();
        let mut last_batch = Default::default();
        while let Some(Ok(batch)) = socket.meanwhile(batches.next()).await? {
            let mut messages = self.messages(&batch);
            if let Some(first) = messages.first_mut()
                && let Some(headers) = headers.take()
            {
                add_member(first, "headers", &headers);
            }
            socket.send(messages).await?;
            last_batch = batch;
        }
        self.remember(&last_batch, history);
        Ok(())
    }

    /// Gives the response's events, and its history if only this socket is to keep that and has the memory.
    async fn start(
        &mut self,
        request: Request,
        memory: MemoryShare,
    ) -> HttpResult<(Response, Option<HeldHistory>)> {
        let mut incoming = Incoming::admit(&self.state.admission, request).await?;
        let envelope = incoming.parse(Envelope::read).await?;
        self.stream_id = envelope.stream_id;
        // It is gone from here on, so a continuation that fails cannot be tried again from the same place.
        let previous = envelope.previous_response_id.as_ref();
        let continued = self.remembered.take_if(|last| Some(&last.id) == previous);
        if previous.is_some() && continued.is_none() && self.state.store.is_none() {
            return Err(continuation_error(Error::NotFound).into());
        }
        let source = RequestSource::Socket(continued.map(|last| SocketChain {
            last_response: last.id,
            lists: last.history.lists,
        }));
        let mut request = chain::read(&self.state, incoming, source).await?;

        let to_keep = &mut request.to_keep;
        let mut history = None;
        if to_keep.store.is_none() {
            let mut lists = mem::take(&mut to_keep.earlier);
            lists.push(match to_keep.conversation {
                Some(_) => to_keep.input.clone(),
                None => mem::take(&mut to_keep.input),
            });
            history = HeldHistory::empty(memory).with(lists);
        }
        let response = if envelope.generate == Some(false) {
            create::respond_empty(request).await?
        } else {
            create::respond(self.state.clone(), request).await?
        };
        Ok((response, history))
    }

    /// A response that failed or was cancelled takes no other's place.
    fn remember(&mut self, last_batch: &[u8], history: Option<HeldHistory>) {
        let terminal = data_of(last_batch).last().map(serde_json::from_str);
        let Some(Ok(TerminalEvent { response })) = terminal else {
            return;
        };
        if matches!(response.status, "completed" | "incomplete") {
            let output = vec![response.output.get().into()];
            let history = history.and_then(|history| history.with(output));
            let id = response.id;
            self.remembered = history.map(|history| RememberedResponse { id, history });
        }
    }

    async fn refuse(&mut self, error: &ApiError, socket: &mut WebSocket) -> Result<(), Closure> {
        let telemetry = &self.state.telemetry;
        log_refusal(telemetry, error.status(), error);
        telemetry.metrics.count_request(ROUTE, error.status());
        socket.send(self.messages(&socket_error_event(error))).await
    }

    fn messages(&self, events: &[u8]) -> Vec<String> {
        let mut messages = Vec::from_iter(data_of(events).map(str::to_owned));
        if let Some(stream_id) = self.stream_id.as_deref().map(Value::from) {
            for message in &mut messages {
                add_member(message, "stream_id", &stream_id);
            }
        }
        messages
    }
}

impl Envelope {
    fn read(message: &[u8]) -> Result<Self, ApiError> {
        let envelope: Self = read_json(message)?;
        if envelope.r#type != "response.create" {
            let problem = format!(
                "`{:.64}` is not supported; expected response.create",
                envelope.r#type
            );
            return Err(ApiError::invalid(problem).in_field("type"));
        }
        if envelope.stream_id.as_ref().map_or(0, String::len) > MAX_STREAM_ID_BYTES {
            let problem = format!("over the limit of {MAX_STREAM_ID_BYTES} bytes");
            return Err(ApiError::invalid(problem).in_field("stream_id"));
        }
        Ok(envelope)
    }
}

impl HeldHistory {
    fn empty(memory: MemoryShare) -> Self {
        let lists = Vec::new();
        Self { lists, memory }
    }

    /// With further lists, if there is memory for them. If not, the client will send its whole history again.
    fn with(mut self, mut lists: ItemLists) -> Option<Self> {
        lists.iter_mut().for_each(Vec::shrink_to_fit);
        if self.memory.grow(lists.iter().map(Vec::len).sum()).is_err() {
            tracing::warn!("WebSockets have no memory left to remember a response");
            return None;
        }
        self.lists.extend(lists);
        Some(self)
    }
}

fn add_member(object: &mut String, name: &str, value: &Value) {
    object.insert_str(object.len() - 1, &format!(r#","{name}":{value}"#));
}

/// The JSON of each of some whole server-sent events.
fn data_of(events: &[u8]) -> impl Iterator<Item = &str> {
    let events = str::from_utf8(events).expect("events are JSON");
    let lines = events.split('\n');
    lines.filter_map(|line| line.strip_prefix("data: "))
}
