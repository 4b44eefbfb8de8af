//! A WebSocket whose messages are requests, under the limits that requests have over HTTP.

mod metered;

use std::collections::VecDeque;
use std::mem;
use std::pin::pin;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_ENCODING;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde_json::{Map, Value};
use tokenweir_api::{ApiError, ErrorKind};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, sleep_until};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error as SocketError, Message as SocketMessage};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use self::metered::MeteredStream;
use super::access::Owner;
use super::admission::Admission;
use super::connection::discard_rest;
use super::labels::RequestId;
use super::memory::MemoryShare;
use super::notices::Notices;
use super::upgrade::{UpgradeSlot, Upgraded};
use super::upload::{too_large, too_slow};

const OWN_HEADER_PREFIX: &str = "x-tokenweir-";
const BUFFER_BYTES: usize = 16 << 10;
/// With so many requests waiting for their turn, no more are read.
const MOST_WAITING_REQUESTS: usize = 16;
/// The head of a client's ping or pong, with its mask.
const CONTROL_FRAME_HEAD_BYTES: usize = 6;
/// How often in the client timeout a socket is checked.
const CHECKS_IN_A_TIMEOUT: u32 = 2;

pub(crate) struct WebSocket {
    stream: WebSocketStream<MeteredStream>,
    admission: Arc<Admission>,
    owner: Owner,
    /// The handshake's head, which each request has too.
    head: Parts,
    requests_taken: u64,
    /// Those of the current request.
    notices: Notices,
    waiting: VecDeque<(Bytes, MemoryShare)>,
    /// The library's buffer stays as large as the largest message. `None` if there is no memory to leave it so.
    buffer_memory: Option<MemoryShare>,
    checks: Interval,
    /// Checks since the current message began to arrive, and since the client was last heard between requests.
    checks_while_arriving: u32,
    checks_while_silent: u32,
    expires: Instant,
    closing: CancellationToken,
}

/// Why a socket is to be closed.
pub(crate) enum Closure {
    /// The client has closed it, is gone, or has stopped answering.
    ByClient,
    /// The client should connect again, perhaps to another server.
    GoingAway,
    /// The client is to be told of this first.
    Error(ApiError),
    /// The same, for a frame that breaks the protocol.
    BadFrame(ApiError, CloseCode),
}

impl WebSocket {
    /// Answers a handshake that has passed the gate, and has `session` run once the answer is sent.
    pub(crate) fn accept<F: Future<Output = ()> + Send + 'static>(
        admission: Arc<Admission>,
        mut request: Request,
        session: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<Response, ApiError> {
        let response = create_response_with_body(&request, Body::empty).map_err(|cause| {
            ApiError::invalid(format!("this route takes a POST or a WebSocket. {cause}"))
        })?;
        drop(admission.take_place()?);
        let slot: UpgradeSlot = request.extensions_mut().remove().ok_or_else(|| {
            let problem = "the server has too many connections to keep a WebSocket open";
            ApiError::new(ErrorKind::RateLimited, problem)
        })?;
        let (head, _) = request.into_parts();
        let span = Span::current();
        slot.fill(Box::new(|upgraded| {
            let socket = Self::new(admission, head, upgraded);
            socket.then(session).instrument(span).boxed()
        }));
        Ok(response)
    }

    async fn new(admission: Arc<Admission>, mut head: Parts, upgraded: Upgraded) -> Self {
        head.headers.remove(CONTENT_ENCODING);
        let owner = head.extensions.get::<Owner>().cloned();
        let owner = owner.expect("the gate has named the owner");
        let stream = MeteredStream {
            stream: upgraded.stream,
            arriving: admission.memory.empty_share(&owner),
        };
        let config = WebSocketConfig::default()
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(BUFFER_BYTES)
            .max_frame_size(Some(admission.max_body_bytes))
            .max_message_size(Some(admission.max_body_bytes));
        let unread = upgraded.unread.into();
        let period = admission.body_timeout / CHECKS_IN_A_TIMEOUT;
        let mut checks = interval_at(Instant::now() + period, period);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            stream: WebSocketStream::from_partially_read(
                stream,
                unread,
                Role::Server,
                Some(config),
            )
            .await,
            requests_taken: 0,
            notices: Notices::default(),
            waiting: VecDeque::new(),
            buffer_memory: Some(admission.socket_memory.empty_share(&owner)),
            checks,
            checks_while_arriving: 0,
            checks_while_silent: 0,
            expires: Instant::now() + admission.socket_lifetime,
            closing: upgraded.closing,
            admission,
            owner,
            head,
        }
    }

    /// Waits for a message, and gives it as the body of a request. A client that answers pings may take its time.
    pub(crate) async fn next_request(&mut self) -> Result<Request, Closure> {
        self.checks_while_silent = 0;
        let closing = self.closing.clone();
        loop {
            if Instant::now() >= self.expires {
                return Err(self.expired());
            }
            if let Some((body, _memory)) = self.waiting.pop_front() {
                self.renew_key()?;
                return Ok(self.request(body));
            }
            tokio::select! {
                message = self.stream.next() => self.note(message)?,
                _ = self.checks.tick() => {
                    self.check_arrival()?;
                    self.check_silence().await?;
                }
                () = sleep_until(self.expires) => {}
                () = closing.cancelled() => return Err(Closure::GoingAway),
            }
        }
    }

    /// The key may have changed since the handshake, or be gone.
    fn renew_key(&mut self) -> Result<(), Closure> {
        let key = self.admission.access().authenticate(&self.head.headers);
        let key = key.map_err(Closure::Error)?;
        if *key.owner() != self.owner {
            return Err(Closure::GoingAway);
        }
        self.head.extensions.insert(key);
        Ok(())
    }

    /// Waits for `work`, and meanwhile answers pings and takes further requests. If the client leaves, `work` is dropped.
    pub(crate) async fn meanwhile<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Closure> {
        let mut work = pin!(work);
        loop {
            let has_room = self.waiting.len() < MOST_WAITING_REQUESTS;
            tokio::select! {
                done = &mut work => return Ok(done),
                message = self.stream.next(), if has_room => self.note(message)?,
                _ = self.checks.tick(), if has_room => self.check_arrival()?,
            }
        }
    }

    /// That of the current request: the handshake's, and its number on this socket.
    pub(crate) fn request_id(&self) -> String {
        let RequestId(id) = self
            .head
            .extensions
            .get()
            .expect("the gate has given an id");
        format!("{id}.{}", self.requests_taken)
    }

    /// What the current request's response would tell in headers of our own, as a JSON object unless there are none.
    pub(crate) fn own_headers(&mut self, response: &mut Response) -> Option<Value> {
        let headers = response.headers_mut();
        mem::take(&mut self.notices).move_to(headers);
        let own_names = headers.keys().map(HeaderName::as_str);
        let own_names = own_names.filter(|name| name.starts_with(OWN_HEADER_PREFIX));
        let own = Map::from_iter(own_names.map(|name| {
            let values = headers.get_all(name).iter().flat_map(HeaderValue::to_str);
            (name.to_owned(), Vec::from_iter(values).join(", ").into())
        }));
        (!own.is_empty()).then(|| own.into())
    }

    /// Sends text messages, in one write.
    pub(crate) async fn send(&mut self, texts: Vec<String>) -> Result<(), Closure> {
        for text in texts {
            let fed = self.stream.feed(SocketMessage::text(text)).await;
            fed.map_err(|_| Closure::ByClient)?;
        }
        self.stream.flush().await.map_err(|_| Closure::ByClient)
    }

    /// Whether it may stay open for another request, as a kept HTTP connection may.
    pub(crate) fn is_kept(&self) -> bool {
        !self.admission.is_leaving() && self.buffer_memory.is_some()
    }

    /// A share of the memory for what sockets keep between requests.
    pub(crate) fn empty_share(&self) -> MemoryShare {
        self.admission.socket_memory.empty_share(&self.owner)
    }

    pub(crate) async fn close(mut self, closure: &Closure) {
        let code = match closure {
            Closure::ByClient => CloseCode::Normal,
            Closure::GoingAway => CloseCode::Away,
            Closure::BadFrame(_, code) => *code,
            Closure::Error(error) => match error.kind() {
                ErrorKind::TooLarge => CloseCode::Size,
                ErrorKind::RateLimited => CloseCode::Again,
                ErrorKind::ConnectionExpired => CloseCode::Normal,
                _ => CloseCode::Policy,
            },
        };
        let reason = "".into();
        // If the client closed first, only the library's own answer goes out.
        _ = self.stream.close(Some(CloseFrame { code, reason })).await;
        _ = self.stream.flush().await;
        self.waiting.clear();
        self.buffer_memory = None;
        let mut stream = self.stream.into_inner().stream;
        _ = stream.shutdown().await;
        discard_rest(stream, self.admission.body_timeout, &self.closing).await;
    }

    fn request(&mut self, body: Bytes) -> Request {
        self.requests_taken += 1;
        let mut head = self.head.clone();
        head.extensions.insert(RequestId(self.request_id()));
        self.notices = Notices::default();
        head.extensions.insert(self.notices.clone());
        Request::from_parts(head, body.into())
    }

    fn note(&mut self, read: Option<Result<SocketMessage, SocketError>>) -> Result<(), Closure> {
        let message = read.ok_or(Closure::ByClient)?;
        let message = message.map_err(|error| self.closure_after(error))?;
        self.checks_while_silent = 0;
        let arriving = &mut self.stream.get_mut().arriving;
        match message {
            SocketMessage::Close(_) => return Err(Closure::ByClient),
            // These may come between the fragments of a message, which must go on counting.
            SocketMessage::Ping(payload) | SocketMessage::Pong(payload) => {
                drop(arriving.split_off(CONTROL_FRAME_HEAD_BYTES + payload.len()));
            }
            message => {
                let (body, memory) = (message.into_data(), arriving.split_off(usize::MAX));
                self.checks_while_arriving = 0;
                self.buffer_memory.take_if(|buffer| {
                    let growth = body.len().saturating_sub(buffer.bytes());
                    buffer.grow(growth).is_err()
                });
                self.waiting.push_back((body, memory));
            }
        }
        Ok(())
    }

    fn check_arrival(&mut self) -> Result<(), Closure> {
        let is_arriving = self.stream.get_ref().arriving.bytes() > 0;
        self.checks_while_arriving = if is_arriving {
            self.checks_while_arriving + 1
        } else {
            0
        };
        if self.checks_while_arriving > CHECKS_IN_A_TIMEOUT {
            let error = too_slow("the message", self.admission.body_timeout);
            return Err(Closure::Error(error));
        }
        Ok(())
    }

    async fn check_silence(&mut self) -> Result<(), Closure> {
        if self.checks_while_arriving > 0 {
            return Ok(());
        }
        self.checks_while_silent += 1;
        if self.checks_while_silent > CHECKS_IN_A_TIMEOUT {
            return Err(Closure::ByClient);
        }
        let ping = self.stream.send(SocketMessage::Ping(Bytes::new()));
        ping.await.map_err(|_| Closure::ByClient)
    }

    fn closure_after(&self, error: SocketError) -> Closure {
        match error {
            SocketError::Capacity(_) => {
                Closure::Error(too_large("the message", self.admission.max_body_bytes))
            }
            SocketError::Io(error) => error.downcast().map_or(Closure::ByClient, Closure::Error),
            SocketError::Utf8(_) => {
                let error = ApiError::invalid("a text message is not UTF-8");
                Closure::BadFrame(error, CloseCode::Invalid)
            }
            SocketError::Protocol(cause) if cause != ResetWithoutClosingHandshake => {
                let error = ApiError::invalid(format!("a frame breaks the protocol. {cause}"));
                Closure::BadFrame(error, CloseCode::Protocol)
            }
            error => {
                tracing::debug!(%error, "connection ended");
                Closure::ByClient
            }
        }
    }

    fn expired(&self) -> Closure {
        let lifetime = self.admission.socket_lifetime;
        let problem = format!("a WebSocket may be open for {lifetime:?}; connect again");
        Closure::Error(ApiError::new(ErrorKind::ConnectionExpired, problem))
    }
}
