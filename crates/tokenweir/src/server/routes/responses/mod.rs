//! The routes of the Responses API, and the state that they keep in the store.

mod chain;
mod config;
mod create;
mod follow;
mod record;
mod stored;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_store::Error;

pub(crate) use self::config::StoreConfig;
use super::AppState;

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/responses", post(create::create))
        .route("/v1/responses/input_tokens", post(create::count_tokens))
        .route(
            "/v1/responses/{id}",
            get(stored::retrieve).delete(stored::delete),
        )
        .route("/v1/responses/{id}/cancel", post(stored::cancel))
        .route("/v1/responses/{id}/input_items", get(stored::list_input))
}

/// What a client is told of the store's error. The cause of a breakdown is for the operator, and goes to the log.
fn store_error(error: Error) -> ApiError {
    match error {
        Error::NotFound => ApiError::new(ErrorKind::NotFound, error.to_string()),
        Error::InProgress | Error::NoEvents | Error::TooLong => {
            ApiError::invalid(error.to_string())
        }
        Error::Full => {
            tracing::error!(%error, "the store failed");
            let problem = "the response store is full; delete responses, or send `store: false`";
            ApiError::new(ErrorKind::Unavailable, problem)
        }
        _ => {
            tracing::error!(%error, "the store failed");
            let problem =
                "the response store is unavailable; requests with `store: false` do not need it";
            ApiError::new(ErrorKind::Unavailable, problem)
        }
    }
}

/// The same, where the store was asked for the response that a request continues.
fn continuation_error(error: Error) -> ApiError {
    match error {
        Error::NotFound | Error::InProgress | Error::TooLong => {
            store_error(error).in_field("previous_response_id")
        }
        _ => store_error(error),
    }
}
