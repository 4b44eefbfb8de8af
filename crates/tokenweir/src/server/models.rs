//! `/v1/models`, in one shape that both OpenAI's and Anthropic's SDKs read.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};
use tokenweir_api::{ApiError, ErrorKind};

use super::Server;
use super::respond::Result;

pub(super) async fn list(State(server): State<Arc<Server>>) -> Json<Value> {
    let names = &server.config.served_model_name;
    let data: Vec<_> = names.iter().map(|name| describe(&server, name)).collect();
    Json(
        json!({"object": "list", "data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()}),
    )
}

pub(super) async fn retrieve(
    State(server): State<Arc<Server>>,
    Path(name): Path<String>,
) -> Result<Json<Value>> {
    server.check_model(&name)?;
    Ok(Json(describe(&server, &name)))
}

fn describe(server: &Server, name: &str) -> Value {
    json!({
        "id": name,
        "object": "model",
        "created": server.started_at.as_second(),
        "owned_by": "tokenweir",
        "max_model_len": server.context_length(),
        "type": "model",
        "display_name": name,
        "created_at": format!("{:.0}", server.started_at),
        "max_input_tokens": server.context_length(),
    })
}

impl Server {
    pub(super) fn check_model(&self, name: &str) -> std::result::Result<(), ApiError> {
        let names = &self.config.served_model_name;
        if names.iter().any(|served| served == name) {
            return Ok(());
        }
        let problem = format!(
            "`{name:.200}` is not served here; use `{}`",
            names.join("` or `")
        );
        Err(ApiError::new(ErrorKind::ModelNotFound, problem).in_field("model"))
    }
}
