//! What every request passes on its way in and out: its id, the access rules, and the body of an error.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tokenweir_api::{ApiError, Dialect};
use tracing::{Instrument, Span, field};

use super::access::{self, Access};
use super::admission::Admission;
use super::error::{HttpResult, with_error_body};
use super::labels::RequestId;
use super::notices::Notices;
use crate::server::telemetry::Telemetry;

const MAX_REQUEST_ID_BYTES: usize = 128;

pub(crate) struct Gate {
    pub(crate) admission: Arc<Admission>,
    pub(crate) telemetry: Arc<Telemetry>,
    /// Whether a path needs no key.
    pub(crate) is_public: fn(&str) -> bool,
    /// Whose error bodies a request expects.
    pub(crate) dialect: fn(&Request) -> Dialect,
}

impl Gate {
    pub(crate) async fn pass(
        State(gate): State<Arc<Self>>,
        mut request: Request,
        next: Next,
    ) -> Response {
        let id = request_id(request.headers());
        request.extensions_mut().insert(RequestId(id.clone()));
        // Unlike the path, the route is none of the client's text, and there are few of them.
        let route = request.extensions().get::<MatchedPath>().cloned();
        let route = route.as_ref().map_or("unknown", MatchedPath::as_str);
        let span = tracing::info_span!("request", request_id = id, route, key = field::Empty);
        let dialect = (gate.dialect)(&request);
        let access = gate.admission.access();
        let origin = access.allowed_origin(request.headers());

        let mut response = gate
            .admit(access, request, next)
            .instrument(span.clone())
            .await
            .into_response();
        let status = response.status().as_u16();
        match response.extensions_mut().remove::<ApiError>() {
            Some(error) => {
                span.in_scope(|| log_refusal(&gate.telemetry, status, &error));
                response = with_error_body(response, &error, dialect);
            }
            None => tracing::debug!(parent: &span, status, "accepted"),
        }
        gate.telemetry.metrics.count_request(route, status);
        let id = HeaderValue::try_from(id).expect("an id is plain ASCII");
        // OpenAI's SDKs read the first, and Anthropic's the second.
        response.headers_mut().insert("x-request-id", id.clone());
        response.headers_mut().insert("request-id", id);
        if gate.admission.is_leaving() && status != StatusCode::SWITCHING_PROTOCOLS {
            // A client that kept its connection would come back here, whatever the load balancer knows.
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        if let Some(origin) = origin {
            access::share_with(origin, response.headers_mut());
        }
        response
    }

    async fn admit(
        &self,
        access: Arc<Access>,
        mut request: Request,
        next: Next,
    ) -> HttpResult<Response> {
        access.check_browser(request.headers())?;
        if let Some(preflight) = access::answer_preflight(&request) {
            return Ok(preflight);
        }
        let mut limiter = None;
        if !(self.is_public)(request.uri().path()) {
            let key = access.authenticate(request.headers())?;
            if !key.name().is_empty() {
                Span::current().record("key", key.name());
            }
            let dialect = (self.dialect)(&request);
            limiter = key.limiter.clone().map(|limiter| (limiter, dialect));
            request.extensions_mut().insert(key.owner().clone());
            request.extensions_mut().insert(key);
        }
        drop(access);
        let notices = Notices::default();
        request.extensions_mut().insert(notices.clone());
        let mut response = next.run(request).await;
        notices.move_to(response.headers_mut());
        if let Some((limiter, dialect)) = limiter {
            limiter.tell(dialect, &mut response);
        }
        Ok(response)
    }
}

pub(crate) fn log_refusal(telemetry: &Telemetry, status: u16, error: &ApiError) {
    // The message may quote the request.
    let cause = telemetry.logs_content.then(|| error.to_string());
    let (kind, field) = (error.kind(), error.field());
    tracing::info!(status, ?kind, field, cause, "refused");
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
