//! `/v1/models`, in one shape that both OpenAI's and Anthropic's SDKs read.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::{Value, json};

use super::AppState;
use crate::server::catalog::ListedModel;
use crate::server::http::{HttpResult, Key};

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/models", get(list))
        .route("/v1/models/{*name}", get(retrieve))
}

async fn list(
    State(state): State<Arc<AppState>>,
    Extension(key): Extension<Arc<Key>>,
) -> Json<Value> {
    let (names, data): (Vec<_>, Vec<_>) = state
        .catalog
        .names(&key)
        .into_iter()
        .map(|(name, model)| (name.clone(), describe(&model, &name)))
        .unzip();
    Json(json!({
        "object": "list",
        "data": data,
        "has_more": false,
        "first_id": names.first(),
        "last_id": names.last(),
    }))
}

async fn retrieve(
    State(state): State<Arc<AppState>>,
    Extension(key): Extension<Arc<Key>>,
    Path(name): Path<String>,
) -> HttpResult<Json<Value>> {
    let model = state.catalog.find_for(&key, Some(&name), None)?;
    Ok(Json(describe(&model, &name)))
}

fn describe(model: &ListedModel, name: &str) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": model.loaded_at().as_second(),
        "owned_by": "tokenweir",
        "max_model_len": model.context_length(),
        "type": "model",
        "display_name": name,
        "created_at": format!("{:.0}", model.loaded_at()),
        "max_input_tokens": model.context_length(),
    })
}
