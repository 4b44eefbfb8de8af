//! The routes that take a request: with what it needs from the store, and with a place there for its response.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};
use tokenweir_api::responses::Draft;
use tokenweir_api::{Api, ApiError, Request, Responses};
use tokenweir_store::{Error, NewResponse, Store};

use super::refusal;
use super::run::{Mode, Run};
use crate::server::Server;
use crate::server::admission::{Caller, Incoming};
use crate::server::answer::Answer;
use crate::server::respond::{Result, respond};

/// A request with its whole conversation.
struct Asked {
    caller: Caller,
    request: Request,
    api: Responses,
    /// Present if the response is to be stored.
    keep: Option<Keep>,
}

struct Keep {
    store: Store,
    input: Vec<Value>,
    previous: Option<String>,
    background: bool,
}

pub(super) async fn create(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Response> {
    let Asked {
        caller,
        request,
        api,
        keep,
    } = read(&server, incoming).await?;
    let Some(keep) = keep else {
        return respond(&server, caller, request, api).await;
    };
    let (owner, mode) = (
        caller.owner.clone(),
        Mode {
            background: keep.background,
            stream: request.stream,
        },
    );
    let mut answer = Answer::prepare(&server, caller, request, api).await?;
    answer
        .open(if mode.background {
            Duration::ZERO
        } else {
            server.config.limits.keep_alive
        })
        .await?;

    let body = answer.reply().body();
    let mut new = NewResponse::new(owner.id(), answer.reply().api().id(), &body);
    (new.input, new.previous) = (&keep.input, keep.previous.as_deref());
    new.keeps_events = mode.background && mode.stream;
    let recording = keep.store.begin(new).await.map_err(refusal_to_continue)?;
    let store = keep.into_store();
    Run {
        answer,
        recording,
        mode,
    }
    .respond(server, store, owner, body)
    .await
}

pub(super) async fn count_tokens(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Json<Value>> {
    let Asked {
        caller, request, ..
    } = read(&server, incoming).await?;
    let tokens = server.count_tokens(&caller, request).await?;
    Ok(Json(
        json!({"object": "response.input_tokens", "input_tokens": tokens}),
    ))
}

async fn read(server: &Server, incoming: Incoming) -> Result<Asked> {
    let Some(store) = &server.store else {
        let (caller, (request, api)) = incoming.read(server, Responses::read).await?;
        return Ok(Asked {
            caller,
            request,
            api,
            keep: None,
        });
    };
    let (mut caller, mut draft) = incoming.read(server, Draft::read).await?;
    let references: Vec<_> = draft.references().collect();
    if !references.is_empty() || draft.previous_response_id.is_some() {
        // A store that is down must not hold up the requests that do not need it.
        caller.turn = None;
    }
    let mut referenced = store
        .items(caller.owner.id(), &references)
        .await
        .map_err(refusal)?;
    let earlier = match &draft.previous_response_id {
        Some(previous) => store
            .conversation(caller.owner.id(), previous)
            .await
            .map_err(refusal_to_continue)?,
        None => Vec::new(),
    };
    if !referenced.is_empty() || !earlier.is_empty() {
        // A short body no longer means a short prompt.
        caller.input_bytes = usize::MAX;
    }
    let complete = || {
        draft.resolve(|id| referenced.remove(id));
        let keep = draft.store.then(|| Keep {
            store: store.clone(),
            input: draft.items().to_vec(),
            previous: draft.previous_response_id.clone(),
            background: draft.background,
        });
        draft
            .complete(earlier)
            .map(|(request, api)| (request, api, keep))
    };
    let (request, api, keep) = server
        .admission
        .compute(caller.input_bytes, complete)
        .await?;
    Ok(Asked {
        caller,
        request,
        api,
        keep,
    })
}

impl Keep {
    /// Frees the input, which may be large, before the long wait for the answer.
    fn into_store(self) -> Store {
        self.store
    }
}

fn refusal_to_continue(error: Error) -> ApiError {
    match error {
        Error::NotFound | Error::InProgress | Error::TooLong => {
            refusal(error).in_field("previous_response_id")
        }
        _ => refusal(error),
    }
}
