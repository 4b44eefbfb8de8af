//! Bodies of JSON and of server-sent events.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::HeaderName;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokenweir_api::ApiError;

use super::memory::MemoryShare;

const CHUNK_BYTES: usize = 64 << 10;

/// Reads the body of a route that belongs to none of the APIs.
pub(crate) fn read_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body = tokenweir_api::replace_lone_surrogates(body);
    let read = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&body));
    read.map_err(|error| ApiError::invalid(format!("{:.300}", error.to_string())))
}

/// A response whose body is JSON text.
pub(crate) fn json(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

/// The same for a body that holds its share of memory until the client has read it.
pub(crate) fn counted_json(body: Vec<u8>, memory: MemoryShare) -> Response {
    let (length, body) = (body.len(), Bytes::from(body));
    // The connection would copy a whole body into its own buffer at once.
    let chunks = (0..length).step_by(CHUNK_BYTES).map(move |start| {
        _ = &memory;
        Ok::<_, Infallible>(body.slice(start..length.min(start + CHUNK_BYTES)))
    });
    let body = Body::from_stream(stream::iter(chunks));
    ([(CONTENT_LENGTH, length)], json(body)).into_response()
}

/// A response of server-sent events. Those that are ready together go out in one write.
pub(crate) fn event_stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let no_proxy_buffering = (HeaderName::from_static("x-accel-buffering"), "no");
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        no_proxy_buffering,
    ];
    (headers, Body::from_stream(events.map(Ok::<_, Infallible>))).into_response()
}
