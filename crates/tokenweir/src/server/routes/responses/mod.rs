//! The routes of the Responses and Conversations APIs, and the state that they keep in the store.

mod chain;
mod config;
mod conversations;
mod create;
mod follow;
mod keeper;
mod listing;
mod live_chains;
mod named;
mod record;
mod socket;
mod stored;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::routing::{get, post};
use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_store::{Error, Store};

pub(crate) use self::config::StoreConfig;
pub(super) use self::live_chains::LiveChains;
use super::AppState;
use crate::server::http::{HttpError, HttpResult, Owner};

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/responses", post(create::create).get(socket::accept))
        .route("/v1/responses/compact", post(create::compact))
        .route("/v1/responses/input_tokens", post(create::count_tokens))
        .route(
            "/v1/responses/{id}",
            get(stored::retrieve).delete(stored::delete),
        )
        .route("/v1/responses/{id}/cancel", post(stored::cancel))
        .route("/v1/responses/{id}/input_items", get(stored::list_input))
        .route("/v1/conversations", post(conversations::create))
        .route(
            "/v1/conversations/{id}",
            get(conversations::retrieve)
                .post(conversations::update)
                .delete(conversations::delete),
        )
        .route(
            "/v1/conversations/{id}/items",
            get(conversations::list_items).post(conversations::add_items),
        )
        .route(
            "/v1/conversations/{id}/items/{item_id}",
            get(conversations::retrieve_item).delete(conversations::delete_item),
        )
}

/// The store, and who asks it.
struct OwnedStore {
    store: Store,
    owner: Owner,
}

impl FromRequestParts<Arc<AppState>> for OwnedStore {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> HttpResult<Self> {
        let no_store = || ApiError::new(ErrorKind::NotFound, "this server stores no responses");
        let owner = head.extensions.get().cloned();
        Ok(Self {
            store: state.store.clone().ok_or_else(no_store)?,
            owner: owner.expect("the gate has named the owner"),
        })
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        store_error(error).into()
    }
}

/// What a client is told of the store's error. The cause of a breakdown is for the operator, and goes to the log.
fn store_error(error: Error) -> ApiError {
    match error {
        Error::NotFound | Error::NoConversation | Error::NoItem => {
            ApiError::new(ErrorKind::NotFound, error.to_string())
        }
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
    let problem = match error {
        Error::NotFound => error.to_string(),
        Error::NoConversation => "the conversation that the response continued is gone".into(),
        Error::InProgress | Error::TooLong => {
            return store_error(error).in_field("previous_response_id");
        }
        _ => return store_error(error),
    };
    ApiError::new(ErrorKind::PreviousResponseNotFound, problem).in_field("previous_response_id")
}

/// The same for the conversation that a request continues.
fn conversation_error(error: Error) -> ApiError {
    match error {
        Error::NoConversation | Error::TooLong => store_error(error).in_field("conversation"),
        _ => store_error(error),
    }
}
