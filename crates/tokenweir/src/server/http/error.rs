//! Errors as HTTP responses.

use axum::http::StatusCode;
use axum::http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, RETRY_AFTER, WWW_AUTHENTICATE,
};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use tokenweir_api::{ApiError, Dialect, ErrorKind};

use super::encoding::ACCEPTED_ENCODINGS;

pub(crate) type HttpResult<T> = Result<T, HttpError>;

/// An error on its way to the gate, which gives it the body of the route's API.
pub(crate) struct HttpError(ApiError);

impl From<ApiError> for HttpError {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<HttpError> for ApiError {
    fn from(HttpError(error): HttpError) -> Self {
        error
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status()).expect("every kind of error has a valid status");
        (status, Extension(self.0)).into_response()
    }
}

/// Gives an error's response its body, and the headers that its status calls for.
pub(super) fn with_error_body(response: Response, error: &ApiError, dialect: Dialect) -> Response {
    let (mut head, _) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    let advice = match error.kind() {
        ErrorKind::RateLimited if head.headers.contains_key(RETRY_AFTER) => None,
        ErrorKind::RateLimited | ErrorKind::Unavailable => Some([(RETRY_AFTER, "1")]),
        ErrorKind::Unauthorized => Some([(WWW_AUTHENTICATE, "Bearer")]),
        ErrorKind::TooLarge | ErrorKind::RequestTimeout => Some([(CONNECTION, "close")]),
        ErrorKind::UnsupportedEncoding => Some([(ACCEPT_ENCODING, ACCEPTED_ENCODINGS)]),
        _ => None,
    };
    (head, advice, Json(error.body(dialect))).into_response()
}

pub(crate) fn shutting_down() -> ApiError {
    ApiError::new(ErrorKind::Unavailable, "the server is shutting down")
}
