//! One error for all the APIs, and its two spellings.

use std::fmt;

use serde_json::{Value, json};

/// Why a request was refused, or why its reply broke off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    kind: ErrorKind,
    problem: String,
    /// The path of the field at fault, or empty.
    field: String,
}

/// The class of an error, which decides its status, type and code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// 400: the request is wrong, or asks for what cannot be done.
    Invalid,
    /// 400: the prompt leaves no room in the context.
    PromptTooLong,
    /// 401: the key is missing or wrong.
    Unauthorized,
    /// 403: the request comes from where it may not.
    Forbidden,
    /// 404: there is no such route or id.
    NotFound,
    /// 404: there is no such model.
    ModelNotFound,
    /// 408: the client was too slow to send its request.
    RequestTimeout,
    /// 409: the response was cancelled.
    Cancelled,
    /// 413: the body is too large.
    TooLarge,
    /// 429: too many requests are open.
    RateLimited,
    /// 500: the server failed.
    Internal,
    /// 502: the engine failed.
    Engine,
    /// 503: nothing can take the request now.
    Unavailable,
    /// 415: the body is compressed in a way that is not supported.
    UnsupportedEncoding,
    /// 404: the response that a request continues is not known.
    PreviousResponseNotFound,
    /// 400: a WebSocket has been open for as long as one may be.
    ConnectionExpired,
}

/// Whose error bodies an API uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Chat Completions, Completions and Responses.
    OpenAi,
    /// Messages.
    Anthropic,
}

struct Spelling {
    status: u16,
    openai_type: &'static str,
    openai_code: Option<&'static str>,
    anthropic_type: &'static str,
}

impl ErrorKind {
    fn spelling(self) -> Spelling {
        const INVALID: &str = "invalid_request_error";
        let (status, openai_type, openai_code, anthropic_type) = match self {
            Self::Invalid => (400, INVALID, None, INVALID),
            Self::PromptTooLong => (400, INVALID, Some("context_length_exceeded"), INVALID),
            Self::Unauthorized => (
                401,
                INVALID,
                Some("invalid_api_key"),
                "authentication_error",
            ),
            Self::Forbidden => (403, INVALID, None, "permission_error"),
            Self::NotFound => (404, INVALID, None, "not_found_error"),
            Self::ModelNotFound => (404, INVALID, Some("model_not_found"), "not_found_error"),
            Self::PreviousResponseNotFound => (
                404,
                INVALID,
                Some("previous_response_not_found"),
                "not_found_error",
            ),
            Self::ConnectionExpired => (
                400,
                INVALID,
                Some("websocket_connection_limit_reached"),
                INVALID,
            ),
            Self::RequestTimeout => (408, INVALID, Some("request_timeout"), "timeout_error"),
            Self::Cancelled => (409, INVALID, Some("response_cancelled"), INVALID),
            Self::TooLarge => (413, INVALID, Some("request_too_large"), "request_too_large"),
            Self::UnsupportedEncoding => (415, INVALID, None, INVALID),
            Self::RateLimited => (
                429,
                "rate_limit_error",
                Some("rate_limit_exceeded"),
                "rate_limit_error",
            ),
            Self::Internal => (500, "server_error", Some("server_error"), "api_error"),
            Self::Engine => (502, "server_error", Some("server_error"), "api_error"),
            Self::Unavailable => (
                503,
                "server_error",
                Some("server_error"),
                "overloaded_error",
            ),
        };
        Spelling {
            status,
            openai_type,
            openai_code,
            anthropic_type,
        }
    }
}

impl ApiError {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, problem: impl Into<String>) -> Self {
        Self {
            kind,
            problem: problem.into(),
            field: String::new(),
        }
    }

    /// A 400.
    pub fn invalid(problem: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, problem)
    }

    /// A prompt of `tokens` where `maximum` fit, in the words that Claude Code matches to compact its history.
    pub fn prompt_too_long(tokens: usize, maximum: usize) -> Self {
        Self::new(
            ErrorKind::PromptTooLong,
            format!("prompt is too long: {tokens} tokens > {maximum} maximum"),
        )
    }

    /// Names the field at fault or, if one is named already, the field that holds it.
    #[must_use]
    pub fn in_field(mut self, name: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') {
            ""
        } else {
            "."
        };
        self.field = format!("{name}{dot}{}", self.field);
        self
    }

    pub(crate) fn at_index(self, index: usize) -> Self {
        self.in_field(&format!("[{index}]"))
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The path of the field at fault, such as `messages[2].content`.
    pub fn field(&self) -> Option<&str> {
        Some(self.field.as_str()).filter(|field| !field.is_empty())
    }

    /// Its HTTP status.
    pub fn status(&self) -> u16 {
        self.kind.spelling().status
    }

    pub(crate) fn openai_type(&self) -> &'static str {
        self.kind.spelling().openai_type
    }

    pub(crate) fn openai_code(&self) -> Option<&'static str> {
        self.kind.spelling().openai_code
    }

    /// Its JSON body.
    pub fn body(&self, dialect: Dialect) -> Value {
        let Spelling {
            openai_type,
            openai_code,
            anthropic_type,
            ..
        } = self.kind.spelling();
        let message = self.to_string();
        match dialect {
            Dialect::OpenAi => {
                json!({"error": {"message": message, "type": openai_type, "param": self.field(), "code": openai_code}})
            }
            Dialect::Anthropic => {
                json!({"type": "error", "error": {"type": anthropic_type, "message": message}})
            }
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            Some(field) => write!(f, "{field}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for ApiError {}
