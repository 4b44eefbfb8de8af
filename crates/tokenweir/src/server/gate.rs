//! What every request passes on its way in and out: its id, the access rules, and the spelling of a refusal.

use std::sync::Arc;

use axum::Json;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokenweir_api::{ApiError, Dialect, ErrorKind};
use tracing::Instrument;

use super::respond::Result;
use super::{Server, access, page, routes};

const MAX_REQUEST_ID_BYTES: usize = 128;

pub(super) async fn pass(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    let id = request_id(request.headers());
    // Unlike the path, the route is none of the client's text, and there are few of them.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
    let span = tracing::info_span!("request", request_id = id, route);
    let dialect = dialect(&request);
    let origin = server.access.allowed_origin(request.headers());

    let mut response = admit(&server, request, next)
        .instrument(span.clone())
        .await
        .into_response();
    let status = response.status().as_u16();
    match response.extensions_mut().remove::<ApiError>() {
        Some(error) => {
            // The message may quote the request.
            let cause = server.config.log_content.then(|| error.to_string());
            tracing::info!(parent: &span, status, kind = ?error.kind(), cause, "refused");
            response = spell(&error, dialect, response);
        }
        None => tracing::debug!(parent: &span, status, "accepted"),
    }
    server.metrics.count_request(route, status);
    let id = HeaderValue::try_from(id).expect("an id is plain ASCII");
    // OpenAI's SDKs read the first, and Anthropic's the second.
    response.headers_mut().insert("x-request-id", id.clone());
    response.headers_mut().insert("request-id", id);
    if let Some(origin) = origin {
        access::share_with(origin, response.headers_mut());
    }
    response
}

async fn admit(server: &Server, mut request: Request, next: Next) -> Result<Response> {
    server.access.check_browser(request.headers())?;
    if let Some(preflight) = access::answer_preflight(&request) {
        return Ok(preflight);
    }
    let path = request.uri().path();
    if !routes::PUBLIC.contains(&path) && !page::has_file(path) {
        let owner = server.access.authenticate(request.headers())?;
        request.extensions_mut().insert(owner);
    }
    Ok(next.run(request).await)
}

/// The id that the client or a proxy gave, if it is fit for a log, or else a new one.
fn request_id(headers: &HeaderMap) -> String {
    let is_plain = |id: &&str| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())
            && id
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
    };
    let given = headers
        .get("x-request-id")
        .and_then(|id| id.to_str().ok())
        .filter(is_plain);
    given.map_or_else(
        || format!("req_{:016x}", rand::random::<u64>()),
        str::to_owned,
    )
}

fn dialect(request: &Request) -> Dialect {
    let path = request.uri().path();
    let serves_both = path.starts_with("/v1/models");
    if path.starts_with("/v1/messages")
        || serves_both && request.headers().contains_key("anthropic-version")
    {
        Dialect::Anthropic
    } else {
        Dialect::OpenAi
    }
}

/// Gives a refusal its body, and the headers that its status calls for.
fn spell(error: &ApiError, dialect: Dialect, refusal: Response) -> Response {
    let (mut head, _) = refusal.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let advice = match error.kind() {
        ErrorKind::RateLimited | ErrorKind::Unavailable => Some([(RETRY_AFTER, "1")]),
        ErrorKind::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
        ErrorKind::TooLarge | ErrorKind::RequestTimeout => Some([(CONNECTION, "close")]),
        _ => None,
    };
    (head, advice, Json(error.body(dialect))).into_response()
}
