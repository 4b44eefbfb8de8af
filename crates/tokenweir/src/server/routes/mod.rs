//! Which route goes where. Each group of routes has a file or a folder.

mod answers;
mod explain;
mod models;
mod operations;
mod page;
mod pooling;
mod recorded;
mod request_cache;
mod responses;
mod state;
mod tokens;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use tokenweir_api::{ApiError, Dialect, ErrorKind};

pub(crate) use self::request_cache::{RequestCache, RequestCacheConfig};
pub(crate) use self::responses::StoreConfig;
pub(crate) use self::state::AppState;
use crate::server::http::{Gate, HttpError, in_span};

pub(crate) fn router(state: Arc<AppState>) -> Router {
    let gate = Gate {
        admission: state.admission.clone(),
        telemetry: state.telemetry.clone(),
        is_public,
        dialect,
    };
    let mut router = Router::new()
        .merge(answers::routes())
        .merge(responses::routes())
        .merge(pooling::routes())
        .merge(models::routes())
        .merge(tokens::routes())
        .merge(operations::routes())
        .merge(page::routes())
        .merge(explain::routes())
        .merge(recorded::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::new(gate), Gate::pass));
    if let Some(spans) = &state.telemetry.spans {
        router = router.layer(from_fn_with_state(spans.clone(), in_span));
    }
    router.with_state(state)
}

fn is_public(path: &str) -> bool {
    operations::PROBES.contains(&path) || page::has_file(path)
}

fn dialect(request: &Request) -> Dialect {
    let path = request.uri().path();
    let serves_both = path.starts_with("/v1/models");
    let is_from_anthropic_sdk = || request.headers().contains_key("anthropic-version");
    if path.starts_with("/v1/messages") || serves_both && is_from_anthropic_sdk() {
        Dialect::Anthropic
    } else {
        Dialect::OpenAi
    }
}

async fn no_route(uri: Uri) -> HttpError {
    let problem = format!("there is no route {:.200}", uri.path());
    ApiError::new(ErrorKind::NotFound, problem).into()
}

async fn wrong_method(method: Method) -> (StatusCode, HttpError) {
    let error = ApiError::invalid(format!("this route does not take {method}"));
    (StatusCode::METHOD_NOT_ALLOWED, error.into())
}
