//! Which route goes where.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use tokenweir_api::{Api, ApiError, Chat, Completions, ErrorKind, Messages};

use super::admission::Incoming;
use super::respond::{Refusal, Result, respond};
use super::{Server, explain, gate, metrics, models, page, responses, tokens};

/// The routes that need no key.
pub(super) const PUBLIC: [&str; 2] = ["/health", "/health/live"];

pub(super) fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(generate::<Chat>))
        .route("/v1/completions", post(generate::<Completions>))
        .route("/v1/messages", post(generate::<Messages>))
        .route(
            "/v1/messages/count_tokens",
            post(tokens::count_for_messages),
        )
        .merge(responses::routes())
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*name}", get(models::retrieve))
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .route("/health", get(readiness))
        .route("/health/live", get(StatusCode::OK))
        .route("/metrics", get(metrics::scrape))
        .merge(page::routes())
        .merge(explain::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(server.clone(), gate::pass))
        .with_state(server)
}

pub(super) async fn generate<A: Api>(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Response> {
    let (caller, (request, api)) = incoming.read(&server, A::read).await?;
    respond(&server, caller, request, api).await
}

async fn readiness(State(server): State<Arc<Server>>) -> Result<StatusCode> {
    server.admission.check_open()?;
    if !server.backend.engine().is_ready() {
        return Err(ApiError::new(ErrorKind::Unavailable, "no engine is available").into());
    }
    Ok(StatusCode::OK)
}

async fn no_route(uri: Uri) -> Refusal {
    ApiError::new(
        ErrorKind::NotFound,
        format!("there is no route {:.200}", uri.path()),
    )
    .into()
}

async fn wrong_method(method: Method) -> (StatusCode, Refusal) {
    (
        StatusCode::METHOD_NOT_ALLOWED,
        ApiError::invalid(format!("this route does not take {method}")).into(),
    )
}
