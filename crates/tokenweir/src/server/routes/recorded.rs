//! The route that gives the page a recorded turn.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use tokenweir_api::{ApiError, ErrorKind};

use super::AppState;
use crate::explain::RecordedExplanation;
use crate::server::http::{HttpResult, Key, json};
use crate::turn_log::TurnLog;

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new().route("/explain/requests/{id}", get(recorded_request))
}

/// A list with an explanation for each choice. A key is shown only its own requests.
async fn recorded_request(
    State(state): State<Arc<AppState>>,
    Extension(key): Extension<Arc<Key>>,
    Path(id): Path<String>,
) -> HttpResult<Response> {
    let Some(recorder) = &state.telemetry.recorder else {
        return Err(not_found("this server records nothing; start it with --record DIR").into());
    };
    recorder.flush().await;
    let owner = key.owner();
    let explain = || {
        let turns = TurnLog::find_request(recorder.folder(), &id, |turn| turn.owner == owner.id());
        let mut explanations = Vec::new();
        for turn in turns.map_err(unreadable)? {
            let model = state.catalog.find(&key, &turn.line.model)?;
            let explanation = RecordedExplanation::new(turn, model.model().tokenizer());
            explanations.push(explanation.map_err(unreadable)?);
        }
        if explanations.is_empty() {
            return Err(not_found(format!(
                "no turn of the request `{id:.200}` is recorded"
            )));
        }
        Ok(serde_json::to_vec(&explanations).expect("it is JSON"))
    };
    // It may read all of the folder, so it waits as the longest inputs do.
    Ok(json(
        state.admission.compute(owner, usize::MAX, explain).await?,
    ))
}

fn not_found(problem: impl Into<String>) -> ApiError {
    ApiError::new(ErrorKind::NotFound, problem.into())
}

/// The cause names the operator's files, and so goes only to the log.
fn unreadable(error: anyhow::Error) -> ApiError {
    tracing::error!(
        error = format!("{error:#}"),
        "a recorded turn could not be read"
    );
    ApiError::new(ErrorKind::Internal, "the recorded turn cannot be read")
}
