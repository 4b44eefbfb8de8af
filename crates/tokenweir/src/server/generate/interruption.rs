//! What ends an answer from outside: a shutdown's deadline, or a cancellation.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokenweir_api::{ApiError, ErrorKind};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::server::http::shutting_down;

pub(super) struct Interruption {
    cut_off: CancellationToken,
    /// A child of `cut_off`, so that one poll covers both causes, under a lock that no other answer takes.
    token: CancellationToken,
    cancelled: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Interruption {
    pub(super) fn new(cut_off: &CancellationToken) -> Self {
        let token = cut_off.child_token();
        Self {
            cut_off: cut_off.clone(),
            cancelled: Box::pin(token.clone().cancelled_owned()),
            token,
        }
    }

    pub(super) fn token(&self) -> &CancellationToken {
        &self.token
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ApiError> {
        ready!(self.cancelled.as_mut().poll(cx));
        Poll::Ready(if self.cut_off.is_cancelled() {
            shutting_down()
        } else {
            ApiError::new(ErrorKind::Cancelled, "the response was cancelled")
        })
    }
}
