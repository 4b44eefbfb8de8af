//! One generation from its start to its finish, at as many workers as that takes.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use tracing::Span;

use super::Roster;
use super::attempt::{Attempt, AttemptStatus};
use super::collector::StepCollector;
use crate::{EngineError, Generation, Request, Step};

/// A request that this many workers fail at the same token may be what breaks them, so no more get it.
const MAX_FAILURES_IN_PLACE: u32 = 3;

pub(super) struct Failover {
    roster: Arc<Roster>,
    collector: StepCollector,
    attempt: Option<Attempt>,
    /// The ids of the memberships that have let it down.
    tried: Vec<u16>,
    /// What the client hears if no worker takes over.
    error: Option<EngineError>,
    /// After how many tokens a worker last failed, and how many have failed there.
    failures: (u32, u32),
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
        let mut run = Box::pin(Self {
            collector: StepCollector::new(request, roster.vocabulary.clone(), &roster.end_ids),
            roster,
            attempt: None,
            tried: Vec::new(),
            error: None,
            failures: (0, 0),
            first_step: None,
            is_over: false,
            span: Span::current(),
        });
        run.first_step = Some(poll_fn(|context| run.poll_step(context)).await?);
        Ok(run)
    }

    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<Result<Step, EngineError>> {
        loop {
            let attempt = match &mut self.attempt {
                Some(attempt) => attempt,
                None => self.attempt.insert(self.next_attempt()?),
            };
            match ready!(attempt.poll_read(context, &mut self.collector, &self.roster)) {
                Ok(AttemptStatus::Running) => {}
                Ok(AttemptStatus::Over) => self.attempt = None,
                Err(error) => self.abandon_attempt(error),
            }
            if let Some(step) = self.collector.take_step() {
                return Poll::Ready(Ok(step));
            }
        }
    }

    fn next_attempt(&self) -> Result<Attempt, EngineError> {
        if let Some(error) = self
            .error
            .as_ref()
            .filter(|&error| !self.can_get_past(error))
        {
            return Err(error.clone());
        }
        let request = self.collector.output.next_request()?;
        let worker = self.roster.choose(&request.prompt, &self.tried);
        let worker =
            worker.ok_or_else(|| self.error.clone().unwrap_or_else(|| self.roster.outage()))?;
        Attempt::new(worker, request, &self.roster.options)
    }

    /// Whether another worker might do better.
    fn can_get_past(&self, error: &EngineError) -> bool {
        is_workers_fault(error) && self.failures.1 < MAX_FAILURES_IN_PLACE
    }

    fn abandon_attempt(&mut self, error: EngineError) {
        let Some(Attempt { worker, .. }) = self.attempt.take() else {
            return;
        };
        let generated = self.collector.output.generated();
        if is_workers_fault(&error) {
            // The error stays out of the log, since it may quote the prompt or the output.
            tracing::warn!(parent: &self.span, worker = %worker.address, generated, "worker failed a generation");
            worker.note_failure();
            self.tried.push(worker.membership.id);
        }
        if matches!(error, EngineError::Failed(_)) {
            self.failures = (
                generated,
                if self.failures.0 == generated {
                    self.failures.1 + 1
                } else {
                    1
                },
            );
        }
        self.error = Some(error);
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

fn is_workers_fault(error: &EngineError) -> bool {
    matches!(error, EngineError::Unavailable(_) | EngineError::Failed(_))
}
