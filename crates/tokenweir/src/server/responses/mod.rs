//! The routes of the Responses API.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokenweir_api::{Api, Responses};

use super::Server;
use super::admission::Incoming;
use super::respond::Result;
use super::routes::generate;

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/v1/responses", post(generate::<Responses>))
        .route("/v1/responses/input_tokens", post(count_tokens))
}

async fn count_tokens(State(server): State<Arc<Server>>, incoming: Incoming) -> Result<Json<Value>> {
    let (caller, (request, _)) = incoming.read(&server, Responses::read).await?;
    let tokens = server.count_tokens(&caller, request).await?;
    Ok(Json(json!({"object": "response.input_tokens", "input_tokens": tokens})))
}
