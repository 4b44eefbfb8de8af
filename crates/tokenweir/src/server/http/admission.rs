//! How much work the server takes on: open requests, their bodies, and the CPU that long ones need.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::available_parallelism;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::TryStreamExt;
use tokenweir_api::{ApiError, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::config::Limits;
use super::error::shutting_down;

/// Input up to this size is read, rendered and tokenized within about a millisecond.
const SHORT_INPUT_BYTES: usize = 4096;
/// The bodies of the requests that have not reached an engine yet may add up to this many of the largest.
const LARGEST_BODIES_AT_ONCE: usize = 32;

pub(crate) struct Admission {
    is_closed: AtomicBool,
    max_open: u32,
    places: Arc<Semaphore>,
    body_timeout: Duration,
    max_body_bytes: usize,
    max_bytes_at_once: usize,
    body_bytes: Arc<Semaphore>,
    /// Twice the cores, so that a few huge prompts do not make the rest wait.
    threads: Semaphore,
    /// For the long requests that are read and have no prompt yet. Parsed JSON can take a hundred times its size.
    turns: Arc<Semaphore>,
}

impl Admission {
    pub(crate) fn new(limits: &Limits) -> Self {
        let max_body_bytes = limits.max_body_bytes as usize;
        let max_bytes_at_once = max_body_bytes.max(32 << 20) * LARGEST_BODIES_AT_ONCE;
        let threads = 2 * available_parallelism().map_or(1, NonZero::get);
        Self {
            is_closed: AtomicBool::new(false),
            max_open: limits.max_open_requests,
            places: Arc::new(Semaphore::new(limits.max_open_requests as usize)),
            body_timeout: limits.client_timeout,
            max_body_bytes,
            max_bytes_at_once,
            body_bytes: Arc::new(Semaphore::new(max_bytes_at_once)),
            threads: Semaphore::new(threads),
            turns: Arc::new(Semaphore::new(threads)),
        }
    }

    /// Does work whose time grows with its input. If that is long, the thread's connections move to another meanwhile.
    pub(crate) async fn compute<T>(&self, input_bytes: usize, work: impl FnOnce() -> T) -> T {
        if input_bytes <= SHORT_INPUT_BYTES {
            return work();
        }
        let _thread = self.threads.acquire().await;
        block_in_place(work)
    }

    pub(crate) fn open_requests(&self) -> usize {
        self.max_open as usize - self.places.available_permits()
    }

    /// Refuses all further requests.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub(crate) fn check_open(&self) -> Result<(), ApiError> {
        if self.is_closed.load(Relaxed) {
            Err(shutting_down())
        } else {
            Ok(())
        }
    }

    /// Waits until no request is open. Waiting for all the places would take them, and so count them as open.
    pub(super) async fn idle(&self) {
        while self.open_requests() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub(super) fn take_place(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        self.check_open()?;
        self.places.clone().try_acquire_owned().map_err(|_| {
            ApiError::new(
                ErrorKind::RateLimited,
                format!("over the limit of {} open requests", self.max_open),
            )
        })
    }

    pub(super) async fn take_turn(&self, body_bytes: usize) -> Option<OwnedSemaphorePermit> {
        if body_bytes <= SHORT_INPUT_BYTES {
            None
        } else {
            self.turns.clone().acquire_owned().await.ok()
        }
    }

    /// Waits for a whole body, and gives it with its share of the memory for bodies.
    pub(super) async fn receive(
        &self,
        body: Body,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), ApiError> {
        timeout(self.body_timeout, self.collect(body))
            .await
            .map_err(|_| {
                let problem = format!("the body did not arrive within {:?}", self.body_timeout);
                ApiError::new(ErrorKind::RequestTimeout, problem)
            })?
    }

    /// Memory is taken as bytes arrive, so that announcing a large body reserves none.
    async fn collect(&self, body: Body) -> Result<(Vec<u8>, OwnedSemaphorePermit), ApiError> {
        self.check_size(body.size_hint().lower())?;
        let (mut bytes, mut memory) = (Vec::new(), self.take_memory(0)?);
        let mut chunks = body
            .into_data_stream()
            .map_err(|_| ApiError::invalid("the body broke off"));
        while let Some(chunk) = chunks.try_next().await? {
            self.check_size((bytes.len() + chunk.len()) as u64)?;
            memory.merge(self.take_memory(chunk.len() as u32)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, memory))
    }

    fn check_size(&self, bytes: u64) -> Result<(), ApiError> {
        if bytes > self.max_body_bytes as u64 {
            let problem = format!(
                "the body is over the limit of {} bytes",
                self.max_body_bytes
            );
            return Err(ApiError::new(ErrorKind::TooLarge, problem));
        }
        Ok(())
    }

    fn take_memory(&self, bytes: u32) -> Result<OwnedSemaphorePermit, ApiError> {
        self.body_bytes
            .clone()
            .try_acquire_many_owned(bytes)
            .map_err(|_| {
                let problem = format!(
                    "over the limit of {} bytes in all bodies that are being read",
                    self.max_bytes_at_once
                );
                ApiError::new(ErrorKind::RateLimited, problem)
            })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[tokio::test]
    async fn bodies_beyond_their_common_budget_get_a_429_until_one_is_done_with() {
        let defaults = Limits::augment_args(Command::new("serve")).get_matches_from(["serve"]);
        let admission = Admission::new(&Limits::from_arg_matches(&defaults).unwrap());
        let _others = admission.take_memory((1 << 30) - 10).unwrap();
        let first = admission.receive("123456".into()).await.unwrap();
        let refusal = admission.receive("12345".into()).await.unwrap_err();
        assert!(
            refusal.status() == 429 && refusal.to_string().contains("limit of 1073741824 bytes"),
            "{refusal}"
        );
        drop(admission.receive("1234".into()).await.unwrap());
        drop(first);
        drop(admission.receive("1234567890".into()).await.unwrap());
    }
}
