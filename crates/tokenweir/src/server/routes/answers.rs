//! The routes that answer on the client's connection and keep nothing.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use tokenweir_api::{Api, Chat, Completions, Messages, Request};

use super::AppState;
use crate::server::generate::AnswerOptions;
use crate::server::http::{Admitted, HttpResult, Incoming, event_stream, json};

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/chat/completions", post(create::<Chat>))
        .route("/v1/completions", post(create::<Completions>))
        .route("/v1/messages", post(create::<Messages>))
}

async fn create<A: Api>(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Response> {
    let owner = incoming.owner().clone();
    let read = |body: &[u8], settings: &_| {
        let parts = state.request_cache.parts_of(&owner);
        A::read_with_memory(body, settings, Some(&parts))
    };
    let admitted = state.read(incoming, read).await?;
    respond(&state, admitted).await
}

pub(super) async fn respond<A: Api>(
    state: &AppState,
    admitted: Admitted<(Request, A)>,
) -> HttpResult<Response> {
    let (request, _) = &admitted.body;
    let is_streamed = request.stream;
    let answer = state
        .start_answer(admitted, AnswerOptions::default())
        .await?;
    if is_streamed {
        Ok(event_stream(answer.into_events()))
    } else {
        Ok(json(answer.into_body().await?))
    }
}
