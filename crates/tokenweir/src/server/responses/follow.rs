//! Streams of events that come from the store.

use std::pin::pin;

use async_stream::stream;
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};
use serde_json::json;
use tokenweir_api::responses::frames;
use tokenweir_api::{ApiError, Dialect};
use tokenweir_store::{Error, Store};

use super::refusal;
use crate::server::Server;
use crate::server::access::Owner;
use crate::server::admission::shutting_down;

/// Passes on stored events, numbered from `next`. If they break off, an `error` event says why.
pub(super) fn relay<S>(
    server: &Server,
    stored: S,
    mut next: u64,
) -> impl Stream<Item = Bytes> + Send + use<S>
where
    S: Stream<Item = Result<Vec<u8>, Error>> + Send,
{
    let cut_off = server
        .cut_off
        .child_token()
        .cancelled_owned()
        .map(|()| Some(Err(shutting_down())));
    stream! {
        let (mut stored, mut cut_off) = (pin!(stored.map(|events| events.map_err(refusal))), pin!(cut_off));
        while let Some(events) = tokio::select! { events = stored.next() => events, end = &mut cut_off => end } {
            match events {
                Ok(events) => {
                    next = frames(&events).last().map_or(next, |(number, _)| number.saturating_add(1));
                    yield events.into();
                }
                Err(error) => {
                    yield error_event(&error, next);
                    break;
                }
            }
        }
    }
}

/// The rest of a stream that is already open.
pub(super) fn catch_up(
    server: &Server,
    store: Store,
    owner: Owner,
    id: String,
    first: u64,
) -> impl Stream<Item = Bytes> + Send + use<> {
    relay(
        server,
        async move { store.follow(owner.id(), &id, first).await }.try_flatten_stream(),
        first,
    )
}

fn error_event(error: &ApiError, number: u64) -> Bytes {
    let code = &error.body(Dialect::OpenAi)["error"]["code"];
    let event = json!({"type": "error", "code": code, "message": error.to_string(), "param": null, "sequence_number": number});
    format!("event: error\ndata: {event}\n\n").into()
}
