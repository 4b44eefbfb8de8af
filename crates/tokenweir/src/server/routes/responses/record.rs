//! Passes an answer on to its client and to the store.
//!
//! That takes a task of its own, since it must be ended in the store whether its client reads, stalls or leaves.

use std::future::pending;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokenweir_api::{ApiError, ErrorKind, Responses};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::keeper::Keeper;
use super::{follow, store_error};
use crate::server::generate::{Answer, AnswerEnd, AnswerUpdate};
use crate::server::http::{HttpResult, Owner, event_stream, json};
use crate::server::routes::AppState;

/// How many batches of events may wait for a client. Then it slows the engine or, in the background, is left behind.
const WAITING_BATCHES: usize = 16;
const WAITING_BATCHES_IN_BACKGROUND: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct ResponseMode {
    pub(super) is_background: bool,
    pub(super) is_streamed: bool,
}

/// An answer that is stored as in progress, or is to be added to a conversation.
pub(super) struct StoredAnswer {
    pub(super) answer: Answer<Responses>,
    pub(super) keeper: Keeper,
    pub(super) mode: ResponseMode,
}

/// The task's way to the connection.
struct ClientChannel {
    events: mpsc::Sender<Bytes>,
    remainder: oneshot::Sender<Remainder>,
}

/// What follows the events that a client was sent.
enum Remainder {
    Events(Bytes),
    Body(Result<Vec<u8>, ApiError>),
    /// The client fell behind, and goes on from the event with this number in the store.
    InStore(u64),
}

impl StoredAnswer {
    pub(super) async fn respond(
        self,
        state: Arc<AppState>,
        owner: Owner,
        first_body: Vec<u8>,
    ) -> HttpResult<Response> {
        let mode = self.mode;
        let id = self.answer.reply().api().id().to_owned();
        let capacity = if mode.is_background {
            WAITING_BATCHES_IN_BACKGROUND
        } else {
            WAITING_BATCHES
        };
        let (events, mut sent_events) = mpsc::channel(capacity);
        let (remainder, sent_remainder) = oneshot::channel();
        tokio::spawn(
            self.run(ClientChannel { events, remainder })
                .in_current_span(),
        );

        if mode.is_streamed {
            let events = stream::poll_fn(move |cx| sent_events.poll_recv(cx));
            let remainder = sent_remainder.map(move |remainder| match remainder {
                Ok(Remainder::Events(events)) => stream::iter([events]).boxed(),
                Ok(Remainder::InStore(first)) => follow::catch_up(&state, owner, id, first).boxed(),
                Ok(Remainder::Body(_)) | Err(_) => stream::empty().boxed(),
            });
            return Ok(event_stream(events.chain(remainder.flatten_stream())));
        }
        if mode.is_background {
            return Ok(json(first_body));
        }
        drop(first_body);
        match sent_remainder.await {
            Ok(Remainder::Body(body)) => Ok(json(body?)),
            _ => Err(ApiError::new(ErrorKind::Internal, "the response broke off").into()),
        }
    }

    async fn run(mut self, client: ClientChannel) {
        // A client in the foreground sets the pace, and cancels the response by leaving.
        let foreground = (!self.mode.is_background).then(|| client.events.clone());
        let cancellation = self.answer.cancellation();
        let cancel_asked = self.keeper.cancelled();
        let watch = async {
            tokio::select! {
                () = cancel_asked => {}
                () = left(foreground.as_ref()) => {}
            }
            cancellation.cancel();
            pending().await
        };
        let mut client = Some(client);
        let end = tokio::select! {
            end = self.pass_events(&mut client, foreground.as_ref()) => end,
            never = watch => never,
        };
        drop(foreground);
        self.store_and_send(end, client).await;
    }

    async fn pass_events(
        &mut self,
        client: &mut Option<ClientChannel>,
        foreground: Option<&mpsc::Sender<Bytes>>,
    ) -> AnswerEnd {
        let cancellation = self.answer.cancellation();
        let mut next_number = 0;
        loop {
            if let Some(channel) = foreground {
                let _room = cancellation.run_until_cancelled(channel.reserve()).await;
            }
            let events = match self.answer.next_update().await {
                AnswerUpdate::Events(events) => events,
                AnswerUpdate::End(end) => return end,
            };
            self.keeper.append(&events);
            let is_behind = |client: &mut ClientChannel| {
                matches!(client.events.try_send(events), Err(TrySendError::Full(_)))
            };
            if let Some(client) = client.take_if(is_behind) {
                _ = client.remainder.send(Remainder::InStore(next_number));
            }
            next_number = self.answer.reply().api().next_sequence_number();
        }
    }

    /// Sends the terminal event only once the response is durable. If it cannot be, the response fails.
    async fn store_and_send(mut self, mut end: AnswerEnd, client: Option<ClientChannel>) {
        self.keeper.append(&end.closing);
        let body = self.answer.reply().body();
        if let Some(ids) = self.answer.ids_to_store() {
            self.keeper.keep_token_ids(ids);
        }
        let kept = match end.result {
            Ok(()) => self.keeper.finish(&body, &end.terminal).await,
            Err(_) => self.keeper.finish_alone(&body, &end.terminal).await,
        };
        let Err(error) = kept else {
            return self.send(client, &end, body);
        };
        self.answer.fail_instead(&mut end, store_error(error));
        let body = self.answer.reply().body();
        self.send(client, &end, body.clone());
        // Best is to store what the client was told. Failing that, the store marks the response as failed itself.
        _ = self.keeper.finish_alone(&body, &end.terminal).await;
    }

    fn send(&self, client: Option<ClientChannel>, end: &AnswerEnd, body: Vec<u8>) {
        let Some(client) = client else { return };
        _ = client.remainder.send(if self.mode.is_streamed {
            Remainder::Events(end.events())
        } else {
            Remainder::Body(end.result.clone().map(|()| body))
        });
    }
}

async fn left(client: Option<&mpsc::Sender<Bytes>>) {
    match client {
        Some(client) => client.closed().await,
        None => pending().await,
    }
}
