//! Answers and refusals as HTTP responses.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Poll, ready};

use axum::Extension;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokenweir_api::{Api, ApiError, Request};

use super::Server;
use super::admission::Caller;
use super::answer::Answer;

pub(super) type Result<T> = std::result::Result<T, Refusal>;

/// An error on its way to the gate, which spells it as the route's API does.
pub(super) struct Refusal(ApiError);

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status()).expect("every kind of error has a valid status");
        (status, Extension(self.0)).into_response()
    }
}

/// Answers a request on the client's connection.
pub(super) async fn respond<A: Api>(
    server: &Arc<Server>,
    caller: Caller,
    request: Request,
    api: A,
) -> Result<Response> {
    let is_streamed = request.stream;
    let mut answer = Answer::prepare(server, caller, request, api).await?;
    answer.open(server.config.limits.keep_alive).await?;
    if is_streamed {
        return Ok(event_stream(events(answer)));
    }
    while answer.next_events().await.is_some() {}
    answer.close().1?;
    Ok(json(answer.reply().body()))
}

fn events<A: Api>(answer: Answer<A>) -> impl Stream<Item = Bytes> {
    let mut open = Some(answer);
    stream::poll_fn(move |cx| {
        let Some(answer) = &mut open else {
            return Poll::Ready(None);
        };
        let events = ready!(answer.poll_events(cx));
        Poll::Ready(events.or_else(|| Some(open.take()?.close().0)))
    })
}

/// A response of server-sent events. Those that are ready together go out in one write.
pub(super) fn event_stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let no_proxy_buffering = (HeaderName::from_static("x-accel-buffering"), "no");
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        no_proxy_buffering,
    ];
    (headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response()
}

/// A response whose body is JSON text.
pub(super) fn json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}
