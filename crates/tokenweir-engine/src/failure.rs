//! What went wrong with a request to a worker: in words for the client, and as a cause that is safe to log.

use crate::EngineError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WorkerFailure {
    pub(crate) cause: FailureCause,
    /// It may quote the engine, and so the prompt or the output.
    pub(crate) error: EngineError,
}

/// It holds no text, so it cannot quote a prompt or an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FailureCause {
    /// We lack a file descriptor, or memory for a socket.
    #[error("no socket left")]
    OutOfSockets,
    #[error("connection refused")]
    ConnectionRefused,
    /// Any other failure to connect: of a name, a route or TLS.
    #[error("cannot connect")]
    Unreachable,
    #[error("connection broke")]
    ConnectionBroke,
    /// An HTTP status, or its like inside an event or from gRPC.
    #[error("status {0}")]
    Status(u16),
    #[error("unreadable message")]
    Unreadable,
    #[error("reply ended too soon")]
    EndedEarly,
    #[error("aborted by the engine")]
    Aborted,
    #[error("timeout")]
    Timeout,
}

impl FailureCause {
    /// A failure of this cause that is an [`EngineError::Failed`].
    pub(crate) fn failure(self, message: impl Into<String>) -> WorkerFailure {
        WorkerFailure {
            cause: self,
            error: EngineError::Failed(message.into()),
        }
    }

    /// Whether the server does not have the route, or has it turned off.
    pub(crate) fn is_missing_route(self) -> bool {
        matches!(self, Self::Status(403..=405 | 501))
    }

    pub(crate) fn is_bad_key(self) -> bool {
        self == Self::Status(401)
    }

    /// Whether the engine may have begun work on the request. A proxy answers 502 to 504 when its engine dies of it.
    pub(crate) fn may_have_run(self) -> bool {
        match self {
            Self::OutOfSockets | Self::ConnectionRefused | Self::Unreachable => false,
            Self::Status(401 | 429) => false,
            _ => !self.is_missing_route(),
        }
    }
}

impl WorkerFailure {
    /// Whether any worker would say the same to this request.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(
            self.error,
            EngineError::Refused(_) | EngineError::PromptTooLong(_)
        )
    }
}
