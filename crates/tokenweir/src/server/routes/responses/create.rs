//! The routes that take a request.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use futures_util::stream;
use serde_json::{Value, json};

use super::chain::{self, RequestSource, WholeRequest};
use super::keeper::ResponseStart;
use super::record::{ResponseMode, StoredAnswer};
use crate::server::generate::{AnswerOptions, AnswerUpdate};
use crate::server::http::{Admitted, HttpResult, Incoming, event_stream, json};
use crate::server::routes::{AppState, answers};

pub(super) async fn create(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Response> {
    let request = chain::read(&state, incoming, RequestSource::Post).await?;
    respond(state, request).await
}

pub(super) async fn respond(state: Arc<AppState>, request: WholeRequest) -> HttpResult<Response> {
    let WholeRequest {
        mut admitted,
        to_keep,
    } = request;
    if to_keep.is_nothing() {
        drop(to_keep);
        return answers::respond(&state, admitted).await;
    }
    let owner = admitted.caller.owner().clone();
    let (request, _) = &admitted.body;
    let mode = ResponseMode {
        is_background: to_keep.is_background,
        is_streamed: request.stream,
    };
    let options = AnswerOptions {
        is_background: mode.is_background,
        ..AnswerOptions::default()
    };
    let memory = admitted.permit.keep_memory(to_keep.bytes());
    let mut answer = state.prepare_answer(admitted, options).await?;

    // The store comes first, so that no engine works on a response that cannot be kept.
    let first_body = answer.reply().body();
    let id = answer.reply().api().id().to_owned();
    let start = ResponseStart {
        owner: &owner,
        id: &id,
        body: &first_body,
        is_streamed: mode.is_streamed,
    };
    let mut keeper = to_keep.begin(start, memory).await?;
    state.generator.open(&mut answer, options).await?;
    keeper.announce();
    let stored_answer = StoredAnswer {
        answer,
        keeper,
        mode,
    };
    stored_answer.respond(state, owner, first_body).await
}

/// Answers a streamed request that asks for no output, and only starts a chain or adds to one.
pub(super) async fn respond_empty(request: WholeRequest) -> HttpResult<Response> {
    let WholeRequest { admitted, to_keep } = request;
    let Admitted {
        caller,
        mut permit,
        body: (request, mut responses),
    } = admitted;
    let memory = permit.keep_memory(to_keep.bytes());
    drop((request, permit));
    let mut events = Vec::new();
    let body = responses.complete_empty(&mut events);
    let start = ResponseStart {
        owner: caller.owner(),
        id: responses.id(),
        body: &body,
        is_streamed: true,
    };
    let mut keeper = to_keep.begin(start, memory).await?;
    // Only a background response keeps its events.
    keeper.finish(&body, &[]).await?;
    keeper.announce();
    Ok(event_stream(stream::iter([Bytes::from(events)])))
}

pub(super) async fn compact(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Response> {
    let WholeRequest { admitted, to_keep } =
        chain::read(&state, incoming, RequestSource::Compaction).await?;
    drop(to_keep);
    let options = AnswerOptions::default();
    let mut answer = state.start_answer(admitted, options).await?;
    loop {
        if let AnswerUpdate::End(end) = answer.next_update().await {
            end.result?;
            return Ok(json(answer.reply().api().compacted()?));
        }
    }
}

pub(super) async fn count_tokens(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Json<Value>> {
    let WholeRequest { admitted, .. } =
        chain::read(&state, incoming, RequestSource::Counting).await?;
    let Admitted {
        caller,
        permit,
        body: (request, _),
    } = admitted;
    let tokens = state
        .count_tokens(Admitted {
            caller,
            permit,
            body: request,
        })
        .await?;
    Ok(Json(
        json!({"object": "response.input_tokens", "input_tokens": tokens}),
    ))
}
