//! The routes for probes and for Prometheus.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tokenweir_api::{ApiError, ErrorKind};

use super::AppState;
use crate::server::http::{HttpResult, shutting_down};

/// The routes that need no key.
pub(super) const PROBES: [&str; 2] = ["/health", "/health/live"];

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/health", get(readiness))
        .route("/health/live", get(StatusCode::OK))
        .route("/metrics", get(metrics))
}

async fn readiness(State(state): State<Arc<AppState>>) -> HttpResult<StatusCode> {
    if state.admission.is_leaving() {
        return Err(shutting_down().into());
    }
    if !state.catalog.is_ready() {
        return Err(ApiError::new(ErrorKind::Unavailable, "no engine is available").into());
    }
    Ok(StatusCode::OK)
}

async fn metrics(State(state): State<Arc<AppState>>) -> impl IntoResponse {
    let open_requests = state.admission.open_requests();
    let workers = state.catalog.workers().into_iter();
    let readiness = state.catalog.models().into_iter().map(|(name, model)| {
        let is_ready = model.is_some_and(|model| model.is_ready());
        (name, is_ready)
    });
    let text = (state.telemetry.metrics).encode(open_requests, workers, readiness);
    ([(CONTENT_TYPE, OPEN_METRICS)], text)
}
