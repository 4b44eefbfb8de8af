//! Makes a response that is to be stored.
//!
//! That takes a task of its own, since it must be ended in the store whether its client reads, stalls or leaves.

use std::future::pending;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokenweir_api::responses::frames;
use tokenweir_api::{ApiError, ErrorKind, Responses};
use tokenweir_store::{Recording, Store};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{follow, refusal};
use crate::server::Server;
use crate::server::access::Owner;
use crate::server::admission::shutting_down;
use crate::server::answer::Answer;
use crate::server::respond::{Result, event_stream, json};

/// How many batches of events may wait for a client. Then it slows the engine or, in the background, is left behind.
const WAITING_BATCHES: usize = 16;
const WAITING_BATCHES_IN_BACKGROUND: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) background: bool,
    pub(super) stream: bool,
}

/// An answer that is open, and stored as in progress.
pub(super) struct Run {
    pub(super) answer: Answer<Responses>,
    pub(super) recording: Recording,
    pub(super) mode: Mode,
}

/// The task's way to the connection.
struct Client {
    events: mpsc::Sender<Bytes>,
    rest: oneshot::Sender<Rest>,
}

/// What follows the events that a client was sent.
enum Rest {
    Events(Bytes),
    Body(std::result::Result<Vec<u8>, ApiError>),
    /// The client fell behind, and goes on from this event in the store.
    InStore(u64),
}

impl Run {
    pub(super) async fn respond(
        self,
        server: Arc<Server>,
        store: Store,
        owner: Owner,
        first_body: Vec<u8>,
    ) -> Result<Response> {
        let (mode, id) = (self.mode, self.answer.reply().api().id().to_owned());
        let capacity = if mode.background {
            WAITING_BATCHES_IN_BACKGROUND
        } else {
            WAITING_BATCHES
        };
        let ((events, mut sent_events), (rest, sent_rest)) =
            (mpsc::channel(capacity), oneshot::channel());
        tokio::spawn(
            self.make(Client { events, rest }, server.cut_off.child_token())
                .in_current_span(),
        );

        if mode.stream {
            let rest = sent_rest.map(move |rest| match rest {
                Ok(Rest::Events(events)) => stream::iter([events]).boxed(),
                Ok(Rest::InStore(first)) => {
                    follow::catch_up(&server, store, owner, id, first).boxed()
                }
                Ok(Rest::Body(_)) | Err(_) => stream::empty().boxed(),
            });
            return Ok(event_stream(
                stream::poll_fn(move |cx| sent_events.poll_recv(cx)).chain(rest.flatten_stream()),
            ));
        }
        if mode.background {
            return Ok(json(first_body));
        }
        drop(first_body);
        match sent_rest.await {
            Ok(Rest::Body(body)) => Ok(json(body?)),
            _ => Err(ApiError::new(ErrorKind::Internal, "the response broke off").into()),
        }
    }

    async fn make(mut self, client: Client, cut_off: CancellationToken) {
        let (mut client, cancellation) = (Some(client), self.recording.cancelled());
        let watched = client
            .as_ref()
            .filter(|_| !self.mode.background)
            .map(|client| client.events.clone());
        let interruption = tokio::select! {
            () = self.generate(&mut client) => None,
            () = cancellation => Some(cancelled()),
            () = left(watched) => Some(cancelled()),
            () = cut_off.cancelled() => Some(shutting_down()),
        };
        if let Some(error) = interruption {
            self.answer.interrupt(error);
        }
        self.end(client).await;
    }

    /// Passes events on until only the last are left. None is lost if this is given up.
    async fn generate(&mut self, client: &mut Option<Client>) {
        while !self.was_refused() {
            if let Some(client) = client.as_ref().filter(|_| !self.mode.background) {
                let _room = client.events.reserve().await;
            }
            let Some(events) = self.answer.next_events().await else {
                return;
            };
            self.recording.append(&events);
            if let Some(Err(TrySendError::Full(events))) =
                client.as_ref().map(|client| client.events.try_send(events))
                && let Some((first, _)) = frames(&events).next()
                && let Some(client) = client.take()
            {
                _ = client.rest.send(Rest::InStore(first));
            }
        }
    }

    /// A refusal in a stream is whole from the start, but its last event must wait for the store like any other.
    fn was_refused(&self) -> bool {
        self.answer.reply().api().status() != "in_progress"
    }

    /// Sends the terminal event only once the response is durable. If it cannot be, the response fails.
    async fn end(mut self, client: Option<Client>) {
        let was_refused = self.was_refused();
        let (closing, mut result) = self.answer.close();
        let terminal_size = frames(&closing).last().map_or(0, |(_, frame)| frame.len());
        let (closing, terminal) = closing.split_at(closing.len() - terminal_size);
        let (mut terminal, mut body) =
            (Bytes::copy_from_slice(terminal), self.answer.reply().body());
        self.recording.append(closing);

        let stored = self.recording.finish(&body, &terminal).await;
        if let Err(error) = stored.clone().map_err(refusal)
            && !was_refused
        {
            self.answer.interrupt(error);
            (terminal, result) = self.answer.close();
            body = self.answer.reply().body();
        }
        let failure = stored.is_err().then(|| body.clone());
        if let Some(client) = client {
            let events = || Rest::Events([closing, &terminal].concat().into());
            _ = client.rest.send(if self.mode.stream {
                events()
            } else {
                Rest::Body(result.map(|()| body))
            });
        }
        if let Some(body) = failure {
            // Best is to store what the client was told. Failing that, the store marks the response as failed itself.
            _ = self.recording.finish(&body, &terminal).await;
        }
    }
}

async fn left(client: Option<mpsc::Sender<Bytes>>) {
    match client {
        Some(client) => client.closed().await,
        None => pending().await,
    }
}

fn cancelled() -> ApiError {
    ApiError::new(ErrorKind::Cancelled, "the response was cancelled")
}
