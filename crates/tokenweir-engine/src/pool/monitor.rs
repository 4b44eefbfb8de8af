//! Checks one worker's health, and what it serves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::model_check::ModelCheck;
use super::tokenizer_check::TokenizerCheck;
use super::worker::{Health, Membership, Worker};
use crate::failure::{FailureCause, WorkerFailure};
use crate::{Capability, PoolOptions, PoolingTask};

/// A worker that is up goes down at this many failed checks in a row.
const MAX_MISSES: u32 = 3;

/// However many generations fail, a worker's checks are at least this far apart.
const MIN_CHECK_GAP: Duration = Duration::from_millis(20);

/// A worker is asked again what it serves after 1, 2, 4 and at last this many checks, so no wrong answer stands.
const MAX_CHECKS_PER_DESCRIPTION: u64 = 32;

/// A route that has not turned a request down by then exists.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    worker: Arc<Worker>,
    tokenizer: Arc<TokenizerCheck>,
    model: Arc<ModelCheck>,
    interval: Duration,
    pooling_task: Option<PoolingTask>,
    misses: u32,
    /// The checks that it has passed since it was last in doubt. At 0 all is asked anew.
    passes: u64,
    /// It has detokenized our sample since it was last down.
    has_tokenizer: bool,
}

impl Monitor {
    pub(super) fn new(
        worker: Arc<Worker>,
        tokenizer: Arc<TokenizerCheck>,
        model: Arc<ModelCheck>,
        options: &PoolOptions,
    ) -> Self {
        Self {
            worker,
            tokenizer,
            model,
            interval: options.health_interval,
            pooling_task: options.pooling_task,
            misses: 0,
            passes: 0,
            has_tokenizer: false,
        }
    }

    pub(super) async fn run(mut self) {
        loop {
            self.check().await;
            sleep(MIN_CHECK_GAP).await;
            let rest = self.interval.saturating_sub(MIN_CHECK_GAP);
            if self.misses > 0 {
                // Misses in a row must take time, or a burst of failed generations would make three of one.
                sleep(rest).await;
            } else {
                let _either_way = timeout(rest, self.worker.check_now.notified()).await;
            }
        }
    }

    async fn check(&mut self) {
        if self.worker.is_in_doubt.swap(false, Relaxed) {
            self.passes = 0;
        }
        let start = Instant::now();
        match timeout(self.worker.protocol.health_timeout(), self.examine()).await {
            Ok(Ok(())) => self.misses = 0,
            Ok(Err(failure)) if failure.cause == FailureCause::OutOfSockets => {}
            Ok(Err(failure)) => self.miss(failure),
            // Too busy to answer, but at work.
            Err(_) if self.worker.record.silence() < start.elapsed() => {}
            Err(_) => {
                self.worker.protocol.forget_connections();
                self.miss(FailureCause::Timeout.failure("it does not answer its health check"));
            }
        }
    }

    fn miss(&mut self, failure: WorkerFailure) {
        self.misses = self.misses.saturating_add(1);
        // It may be another process when it answers again.
        self.passes = 0;
        let is_gone = failure.cause == FailureCause::ConnectionRefused;
        if is_gone || self.misses >= MAX_MISSES || self.worker.membership().is_none() {
            self.has_tokenizer = false;
            self.worker
                .set_health(Health::Down(failure.error.into_cause()));
        }
    }

    async fn examine(&mut self) -> Result<(), WorkerFailure> {
        self.worker.protocol.check_health().await?;
        if self.passes == 0 {
            self.check_route().await?;
        }
        let is_up = self.worker.membership().is_some();
        let is_description_due =
            self.passes.is_multiple_of(MAX_CHECKS_PER_DESCRIPTION) || self.passes.is_power_of_two();
        if !is_up || is_description_due {
            match self.describe().await {
                // What is known of it stands, and it is asked again at the next check.
                Err(failure) if is_up && !failure.cause.is_bad_key() => return Ok(()),
                described => described?,
            }
        }
        self.passes += 1;
        Ok(())
    }

    /// Sends the route to generate an empty request. Any complaint about that shows that it is there.
    async fn check_route(&self) -> Result<(), WorkerFailure> {
        let answer = timeout(ROUTE_TIMEOUT, self.worker.protocol.send_empty_request()).await;
        match answer {
            Ok(Err(failure)) if failure.cause.is_missing_route() => {
                let kind = self.worker.address.kind().name();
                let route = self.pooling_task.map_or("to generate", PoolingTask::route);
                let problem = format!("it lacks {kind}'s route {route} ({})", failure.cause);
                Err(failure.cause.failure(problem))
            }
            Ok(Err(failure)) if failure.cause.is_bad_key() => Err(failure),
            _ => Ok(()),
        }
    }

    async fn describe(&mut self) -> Result<(), WorkerFailure> {
        static NEXT_ID: AtomicU16 = AtomicU16::new(0);

        let worker = &self.worker;
        let description = worker.protocol.describe(self.tokenizer.sample()).await?;
        if let Some(problem) = self.model.mismatch(&description.models) {
            self.has_tokenizer = false;
            worker.set_health(Health::Mismatched(problem));
            return Ok(());
        }
        worker.set_models(description.models.clone());
        if self.has_tokenizer && description.sample_text.is_none() {
            // The verdict on its tokenizer stands until it gives a new answer.
            return Ok(());
        }
        self.has_tokenizer = description.sample_text.is_some();
        if let Some(problem) = self.tokenizer.mismatch(&description) {
            worker.set_health(Health::Mismatched(problem));
            return Ok(());
        }
        let context_length = description.context_length.filter(|&length| length > 0);
        let (mut capabilities, images_problem) =
            (description.capabilities, description.images_problem);
        // A request for an adapter goes only to the workers that have it.
        capabilities = capabilities.with(Capability::Adapters);
        if images_problem.is_none() {
            capabilities = capabilities.with(Capability::Images);
        }
        let membership = match worker.membership() {
            Some(known) => Membership {
                context_length: context_length.or(known.context_length),
                capabilities,
                images_problem,
                ..known
            },
            None => {
                let doubt = self.model.doubt(&description.models);
                for shortcoming in description.shortcomings.into_iter().chain(doubt.as_deref()) {
                    tracing::warn!(worker = %worker.address, "{shortcoming}");
                }
                worker.record.clear();
                Membership {
                    id: NEXT_ID.fetch_add(1, Relaxed),
                    context_length,
                    capabilities,
                    images_problem,
                }
            }
        };
        worker.set_health(Health::Up(membership));
        Ok(())
    }
}
