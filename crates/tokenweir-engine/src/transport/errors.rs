//! Sorts what goes wrong with an engine by what can be done about it.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::iter::successors;

use serde_json::Value;
use tokio::net::TcpSocket;

use super::MAX_MESSAGE_BYTES;
use crate::EngineError;
use crate::failure::{FailureCause, WorkerFailure};

/// How each engine says that a prompt does not fit. Their statuses do not tell.
const TOO_LONG: [&str; 6] = [
    "maximum model length",             // vLLM
    "maximum context length",           // vLLM's completions, SGLang
    "maximum allowed length",           // SGLang
    "should not exceed max_num_tokens", // TensorRT-LLM
    "available context size",           // llama.cpp
    "is too large to process",          // llama.cpp's embeddings and reranking
];

/// An engine's validation error can quote the whole request.
const MAX_QUOTED_BYTES: usize = 1000;

/// The error for an HTTP status, or for its like inside an event or a gRPC status.
pub(crate) fn from_status(status: u16, message: &str) -> WorkerFailure {
    let quoted = || {
        if message.trim().is_empty() {
            format!("status {status} with no message; see the engine's log")
        } else {
            quote(message)
        }
    };
    let error = match status {
        _ if TOO_LONG.iter().any(|phrase| message.contains(phrase)) => {
            EngineError::PromptTooLong(quoted())
        }
        400 | 413 | 422 => EngineError::Refused(quoted()),
        // The engine's own words might quote the key.
        401 | 403 => {
            EngineError::Failed(format!("its API key is missing or wrong (status {status})"))
        }
        429 | 502..=504 => EngineError::Unavailable(quoted()),
        _ => EngineError::Failed(quoted()),
    };
    let cause = FailureCause::Status(status);
    WorkerFailure { cause, error }
}

fn quote(message: &str) -> String {
    let message = message.trim();
    message[..message.floor_char_boundary(MAX_QUOTED_BYTES)].to_owned()
}

/// The error for an `error` member. One that came after a 200 has no status, and names its own.
pub(crate) fn from_json(status: Option<u16>, error: &Value) -> WorkerFailure {
    let message = error
        .get("message")
        .or(error.get("detail"))
        .unwrap_or(error);
    let message = message
        .as_str()
        .map_or_else(|| message.to_string(), str::to_owned);
    let code = error["code"].as_u64().and_then(|code| code.try_into().ok());
    match error["type"].as_str() {
        Some("exceed_context_size_error") => WorkerFailure {
            cause: FailureCause::Status(400),
            error: EngineError::PromptTooLong(quote(&message)),
        },
        Some("invalid_request_error" | "BadRequestError") => {
            from_status(status.or(code).unwrap_or(400), &message)
        }
        _ => from_status(status.or(code).unwrap_or(500), &message),
    }
}

/// The error for a response that is not a success. A proxy's is not JSON.
pub(super) fn from_body(status: u16, body: &[u8]) -> WorkerFailure {
    match serde_json::from_slice::<Value>(body) {
        Ok(body) => from_json(Some(status), body.get("error").unwrap_or(&body)),
        Err(_) => from_status(status, &String::from_utf8_lossy(body)),
    }
}

pub(crate) fn unreadable(cause: impl Display) -> WorkerFailure {
    FailureCause::Unreadable.failure(format!("it sent a message that cannot be read: {cause}"))
}

pub(super) fn oversized() -> WorkerFailure {
    larger_than(MAX_MESSAGE_BYTES)
}

pub(super) fn larger_than(max_bytes: usize) -> WorkerFailure {
    FailureCause::Unreadable.failure(format!(
        "it sent a message of more than {} MiB",
        max_bytes >> 20
    ))
}

/// The error for a request that was not sent, for want of a connection.
pub(super) fn unreachable(error: &(dyn Error + 'static)) -> WorkerFailure {
    let root = root_cause(error);
    let from_system = root.downcast_ref::<io::Error>();
    let is_refused = from_system.is_some_and(|e| e.kind() == io::ErrorKind::ConnectionRefused);
    // A name lookup that lacks a descriptor may say only that the name is unknown, so try to get one.
    let cause = if from_system.is_some_and(is_shortage)
        || TcpSocket::new_v4().is_err_and(|error| is_shortage(&error))
    {
        FailureCause::OutOfSockets
    } else if is_refused {
        FailureCause::ConnectionRefused
    } else {
        FailureCause::Unreachable
    };
    let error = EngineError::Unavailable(format!("cannot connect: {root}"));
    WorkerFailure { cause, error }
}

/// Whether this machine lacks a descriptor, or memory for a socket.
fn is_shortage(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM)
    )
}

pub(super) fn broken(error: &(dyn Error + 'static)) -> WorkerFailure {
    FailureCause::ConnectionBroke.failure(format!("the connection broke: {}", root_cause(error)))
}

/// An error and all that led to it.
pub(super) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    chain(error).last().unwrap_or(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_of_error_body_gives_its_message() {
        for body in [
            r#"{"error":{"message":"no","type":"BadRequestError","param":null,"code":400}}"#,
            r#"{"error":"no"}"#,
            r#"{"object":"error","message":"no"}"#,
            r#"{"detail":"no"}"#,
            "no\n",
        ] {
            assert_eq!(
                from_body(400, body.as_bytes()).error,
                EngineError::Refused("no".into()),
                "{body}"
            );
        }
    }

    #[test]
    fn an_engine_is_quoted_briefly_and_never_on_its_key() {
        assert_eq!(
            from_status(400, &"€".repeat(5000)).error,
            EngineError::Refused("€".repeat(333))
        );
        assert!(
            !from_status(401, "sk-123 is wrong")
                .error
                .to_string()
                .contains("sk-123")
        );
    }
}
