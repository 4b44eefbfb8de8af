//! JSON requests to an engine's HTTP server.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::body::RequestBody;
use super::connection::{Connections, ResponseBody};
use super::sse::SseMessages;
use super::{MAX_MESSAGE_BYTES, MessageStream, deferred, errors, with_trace};
use crate::failure::WorkerFailure;
use crate::{EngineAddress, TraceContext};

/// A request that goes out at its first poll.
type PendingResponse = BoxFuture<'static, Result<HttpResponse, WorkerFailure>>;

/// A client of one server. Its clones share their connections.
#[derive(Clone)]
pub(crate) struct Http {
    connections: Arc<Connections>,
    /// The path under which a proxy serves the engine, or nothing.
    prefix: Arc<str>,
    headers: Arc<HeaderMap>,
}

impl Http {
    /// `headers` go with every request.
    pub(crate) fn new(address: &EngineAddress, mut headers: HeaderMap) -> Self {
        let uri = address.uri();
        let host = uri
            .authority()
            .and_then(|authority| authority.as_str().try_into().ok());
        headers.insert(HOST, host.expect("an address has a host"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let connections = Arc::new(Connections::new(address));
        Self {
            connections,
            prefix: uri.path().trim_end_matches('/').into(),
            headers: headers.into(),
        }
    }

    /// The same client, but no connection is used again after one of its requests.
    pub(crate) fn without_keep_alive(&self) -> Self {
        let mut client = self.clone();
        Arc::make_mut(&mut client.headers).insert(CONNECTION, HeaderValue::from_static("close"));
        client
    }

    pub(crate) fn post(
        &self,
        path: &str,
        body: &impl Serialize,
        trace: Option<&TraceContext>,
    ) -> PendingResponse {
        self.send(Method::POST, path, RequestBody::json(body, 0, &[]), trace)
    }

    /// Posts the body that asks for a generation, which has a slot for each of its images.
    pub(crate) fn post_generation(
        &self,
        path: &str,
        body: &impl Serialize,
        request: &crate::Request,
    ) -> PendingResponse {
        let body = RequestBody::json(body, request.prompt.len(), &request.images);
        self.send(Method::POST, path, body, request.trace.as_ref())
    }

    /// The same, where the answer is server-sent events.
    pub(crate) fn stream(
        &self,
        path: &str,
        body: &impl Serialize,
        request: &crate::Request,
    ) -> MessageStream {
        let response = self.post_generation(path, body, request);
        deferred(response.and_then(HttpResponse::events))
    }

    pub(crate) async fn post_empty_object(&self, path: &str) -> Result<(), WorkerFailure> {
        let response = self.post(path, &serde_json::json!({}), None).await?;
        response.successful().await.map(drop)
    }

    /// Asks `/health`. A server that answers without having the route is alive too.
    pub(crate) async fn check_health(&self) -> Result<(), WorkerFailure> {
        let response = self.send(Method::GET, "/health", RequestBody::default(), None);
        match response.await?.successful().await {
            Ok(response) => response.bytes().await.map(drop),
            Err(failure) if failure.cause.is_missing_route() => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    pub(crate) async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<T, WorkerFailure> {
        let response = self
            .send(Method::GET, path, RequestBody::default(), None)
            .await?;
        response.json().await
    }

    fn send(
        &self,
        method: Method,
        path: &str,
        body: RequestBody,
        trace: Option<&TraceContext>,
    ) -> PendingResponse {
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = format!("{}{path}", self.prefix)
            .try_into()
            .expect("two valid paths make a valid path");
        *request.headers_mut() = with_trace(&self.headers, trace);
        let connections = self.connections.clone();
        Box::pin(async move { connections.send(request).await.map(HttpResponse) })
    }
}

/// A response whose body is still to be read.
pub(crate) struct HttpResponse(Response<ResponseBody>);

impl HttpResponse {
    pub(crate) async fn events(self) -> Result<MessageStream, WorkerFailure> {
        Ok(SseMessages::new(self.successful().await?.0.into_body()).boxed())
    }

    /// The whole body, as the only message.
    pub(crate) async fn one_message(self) -> Result<MessageStream, WorkerFailure> {
        let body = self.successful().await?.bytes().await?;
        Ok(stream::iter([Ok(body.into())]).boxed())
    }

    pub(crate) async fn json<T: DeserializeOwned>(self) -> Result<T, WorkerFailure> {
        serde_json::from_slice(&self.successful().await?.bytes().await?).map_err(errors::unreadable)
    }

    /// The whole body, under a limit of its own.
    pub(crate) async fn body(self, max_bytes: usize) -> Result<Vec<u8>, WorkerFailure> {
        self.successful().await?.bytes_up_to(max_bytes).await
    }

    async fn successful(self) -> Result<Self, WorkerFailure> {
        if self.0.status().is_success() {
            Ok(self)
        } else {
            Err(self.into_error().await)
        }
    }

    async fn into_error(self) -> WorkerFailure {
        errors::from_body(
            self.0.status().as_u16(),
            &self.bytes().await.unwrap_or_default(),
        )
    }

    async fn bytes(self) -> Result<Vec<u8>, WorkerFailure> {
        self.bytes_up_to(MAX_MESSAGE_BYTES).await
    }

    async fn bytes_up_to(self, max_bytes: usize) -> Result<Vec<u8>, WorkerFailure> {
        let (mut body, mut bytes) = (self.0.into_body(), Vec::new());
        while let Some(chunk) = body.try_next().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > max_bytes {
                return Err(errors::larger_than(max_bytes));
            }
        }
        Ok(bytes)
    }
}
