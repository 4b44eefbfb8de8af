//! The span of an HTTP request. A server that exports none does not have this layer.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::StreamExt;

use crate::server::telemetry::Spans;

/// From here on, the request's `traceparent` names this span. A stream keeps the span open.
pub(crate) async fn in_span(
    State(spans): State<Arc<Spans>>,
    mut request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    // Probes, scrapes and the page's files would drown the rest.
    let Some(route) = route.filter(|route| route.as_str().starts_with("/v1/")) else {
        return next.run(request).await;
    };
    let method = request.method().clone();
    let mut span = spans.start_request(&method, route.as_str(), request.headers_mut());
    let response = next.run(request).await;
    span.note_response(response.status(), response.headers());
    let content_type = response.headers().get(CONTENT_TYPE);
    if content_type.is_none_or(|value| value != "text/event-stream") {
        return response;
    }
    response.map(|body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = &span)))
}
