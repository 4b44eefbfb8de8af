//! One generation from its start to its finish, at as many workers as that takes.
//!
//! One attempt runs at a time, unless it stalls. Then another starts beside it, and the first to send a token goes on
//! alone, so a worker that is merely slow loses nothing.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use tracing::Span;

use super::Roster;
use super::attempt::{Attempt, AttemptStatus};
use super::collector::StepCollector;
use super::history::AttemptHistory;
use super::record::Standing;
use super::worker::{Membership, Worker};
use crate::failure::{FailureCause, WorkerFailure};
use crate::{EngineError, Generation, Request, Step};

/// A request may be what kills its workers, so no more than this many get it.
pub(super) const MAX_WORKERS: usize = 3;

pub(super) struct Failover {
    roster: Arc<Roster>,
    collector: StepCollector,
    /// Oldest first.
    attempts: Vec<Attempt>,
    history: AttemptHistory,
    /// What the client hears of if no worker takes over.
    failure: Option<WorkerFailure>,
    /// A step that was read ahead.
    first_step: Option<Step>,
    is_over: bool,
    /// That of the request, for the log.
    span: Span,
}

impl Failover {
    /// Waits for the first step, because engines refuse requests after their status line.
    pub(super) async fn start(
        roster: Arc<Roster>,
        request: Request,
    ) -> Result<Generation, EngineError> {
        let mut failover = Box::pin(Self {
            collector: StepCollector::new(request, roster.vocabulary.clone(), &roster.end_ids),
            roster,
            attempts: Vec::with_capacity(1),
            history: AttemptHistory::default(),
            failure: None,
            first_step: None,
            is_over: false,
            span: Span::current(),
        });
        failover.first_step = Some(poll_fn(|context| failover.poll_step(context)).await?);
        Ok(failover)
    }

    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<Result<Step, EngineError>> {
        loop {
            if self.attempts.is_empty() {
                self.start_attempt()?;
            }
            match ready!(self.poll_attempts(context)) {
                (_, Ok(AttemptStatus::Running)) => {}
                (_, Ok(AttemptStatus::Stalled)) => {
                    if self.attempts.iter().all(|attempt| attempt.is_stalled) {
                        let _else_they_wait_on = self.start_attempt();
                    }
                }
                (index, Ok(AttemptStatus::Over)) => {
                    self.attempts.remove(index).worker.note_success();
                }
                (index, Err(failure)) => self.fail_attempt(index, failure),
            }
            if self.collector.is_finished() {
                self.history.note_finish();
            }
            if let Some(step) = self.collector.take_step() {
                return Poll::Ready(Ok(step));
            }
        }
    }

    /// Reads until an attempt has news, and gives its index too.
    fn poll_attempts(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<(usize, Result<AttemptStatus, WorkerFailure>)> {
        let generated = self.collector.output.generated();
        for (index, attempt) in self.attempts.iter_mut().enumerate() {
            let read = attempt.poll_read(context, &mut self.collector, &self.roster.options);
            if self.collector.output.generated() > generated || self.collector.is_finished() {
                self.keep_only(index);
                self.history.note_progress();
                return read.map(|outcome| (0, outcome));
            }
            if let Poll::Ready(outcome) = read {
                return Poll::Ready((index, outcome));
            }
        }
        Poll::Pending
    }

    /// Aborts the attempts beside the one that has advanced the output. Those that had a head start have failed.
    fn keep_only(&mut self, winner: usize) {
        if self.attempts.len() == 1 {
            return;
        }
        for later in self.attempts.drain(winner + 1..) {
            self.history.add_blameless(&later);
        }
        for _ in 0..winner {
            self.fail_attempt(0, FailureCause::Timeout.failure("it stalled"));
        }
    }

    fn start_attempt(&mut self) -> Result<(), EngineError> {
        let is_refused = self.failure.as_ref().is_some_and(WorkerFailure::is_refusal);
        if is_refused || self.history.workers_reached() + self.attempts.len() >= MAX_WORKERS {
            return Err(self.error());
        }
        let request = self.collector.output.next_request()?;
        let is_untried = |worker: &Worker, membership: Membership| {
            let is_running = |attempt: &Attempt| std::ptr::eq(&*attempt.worker, worker);
            !self.history.rules_out(worker, membership) && !self.attempts.iter().any(is_running)
        };
        let worker = if !self.attempts.is_empty() {
            self.roster
                .choose_spare(&request, Standing::Untried, is_untried)
        } else if self.failure.is_some() || self.history.workers_reached() > 0 {
            self.roster
                .choose_spare(&request, Standing::Ejected, is_untried)
        } else {
            self.roster.choose(&request)
        };
        let worker = worker.ok_or_else(|| self.error())?;
        self.attempts
            .push(Attempt::new(worker, request, &self.roster.options));
        Ok(())
    }

    fn fail_attempt(&mut self, index: usize, failure: WorkerFailure) {
        let attempt = self.attempts.remove(index);
        let (worker, cause) = (&attempt.worker.address, failure.cause);
        if failure.is_refusal() {
            self.history.add_blameless(&attempt);
        } else {
            let generated = self.collector.output.generated();
            tracing::warn!(parent: &self.span, %worker, %cause, generated, "an attempt at a worker failed");
            self.history.add_failed(&attempt, cause);
        }
        // That a further worker could not be reached says less than how the last one failed.
        if cause.may_have_run() || self.failure.is_none() {
            self.failure = Some(failure);
        }
    }

    fn error(&self) -> EngineError {
        match &self.failure {
            Some(failure) => failure.error.clone(),
            None => self.roster.outage(self.collector.output.request()),
        }
    }
}

impl Stream for Failover {
    type Item = Result<Step, EngineError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let step = match self.first_step.take() {
            Some(step) => Ok(step),
            None if self.is_over => return Poll::Ready(None),
            None => ready!(self.poll_step(context)),
        };
        self.is_over = step.is_err() || self.collector.is_finished();
        Poll::Ready(Some(step))
    }
}

impl Drop for Failover {
    /// A stop sequence ends a generation so, and a worker may never get to finish one.
    fn drop(&mut self) {
        for attempt in self.attempts.iter().filter(|attempt| attempt.has_tokens) {
            attempt.worker.note_success();
        }
    }
}
