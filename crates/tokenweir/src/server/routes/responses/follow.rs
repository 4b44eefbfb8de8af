//! Streams of events that come from the store.

use std::pin::pin;

use async_stream::stream;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryFutureExt};
use tokenweir_api::responses::unfinished::error_event;
use tokenweir_store::{Error, NumberedEvents};

use super::store_error;
use crate::server::http::{Owner, shutting_down};
use crate::server::routes::AppState;

/// Passes on stored events, numbered from `first`. If they break off, an `error` event says why.
pub(super) fn relay<S>(
    state: &AppState,
    stored: S,
    first: u64,
) -> impl Stream<Item = Bytes> + Send + use<S>
where
    S: Stream<Item = Result<NumberedEvents, Error>> + Send,
{
    let cut_off = state.cut_off.child_token();
    stream! {
        let mut stored = pin!(stored);
        let mut next_number = first;
        let error = loop {
            match cut_off.run_until_cancelled(stored.next()).await {
                Some(Some(Ok(events))) => {
                    next_number = events.next_number;
                    yield events.frames.into();
                }
                Some(Some(Err(error))) => break store_error(error),
                Some(None) => return,
                None => break shutting_down(),
            }
        };
        yield error_event(&error, next_number).into();
    }
}

/// The rest of a stream that is already open.
pub(super) fn catch_up(
    state: &AppState,
    owner: Owner,
    id: String,
    first: u64,
) -> impl Stream<Item = Bytes> + Send + use<> {
    let store = state.store.clone();
    let stored = async move {
        let store = store.ok_or(Error::NotFound)?;
        store.follow_numbered(owner.id(), &id, first).await
    };
    relay(state, stored.try_flatten_stream(), first)
}
