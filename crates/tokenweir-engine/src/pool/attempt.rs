//! The part of a generation that one request to one worker makes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, Sleep, sleep};

use super::collector::StepCollector;
use super::worker::WorkerLease;
use super::{PoolOptions, Roster};
use crate::protocol::{ReportedEnd, WorkerReply, WorkerReport};
use crate::{EngineError, Request};

/// Reading stops at this many tokens for one step, so that a flood takes bounded memory and time.
const MAX_STEP_TOKENS: usize = 1024;

/// How long the output's last tokens wait for the end of the reply.
const END_TIMEOUT: Duration = Duration::from_millis(250);

/// How long a generation waits for a worker that has failed its health check: briefly if another can take over.
const DOWN_TIMEOUT_WITH_A_SPARE: Duration = Duration::from_secs(2);
const DOWN_TIMEOUT_WITHOUT_A_SPARE: Duration = Duration::from_secs(20);

/// Where an attempt stands after a read.
#[derive(PartialEq, Eq)]
pub(super) enum AttemptStatus {
    Running,
    Over,
}

pub(super) struct Attempt {
    pub(super) worker: WorkerLease,
    reply: WorkerReply,
    report: WorkerReport,
    /// It asks only for the request's `min_tokens`, because the engine cannot count them. Another attempt does the rest.
    is_opening: bool,
    has_tokens: bool,
    silent_since: Instant,
    next_check: Pin<Box<Sleep>>,
}

impl Attempt {
    pub(super) fn new(
        worker: WorkerLease,
        mut request: Request,
        options: &PoolOptions,
    ) -> Result<Self, EngineError> {
        let room = worker.membership.context_length.map_or(u32::MAX, |length| {
            length.saturating_sub(request.prompt.len() as u32)
        });
        // Not every engine takes 0. The token that is then too many is dropped like any other.
        request.max_tokens = request.max_tokens.min(room).max(1);
        let min_tokens = request.sampling.min_tokens.min(request.max_tokens);
        request.sampling.min_tokens = min_tokens;
        let is_opening =
            (1..request.max_tokens).contains(&min_tokens) && !worker.protocol.counts_min_tokens();
        if is_opening {
            request.max_tokens = min_tokens;
        }
        let reply = worker.protocol.generate(&request)?;
        Ok(Self {
            worker,
            reply,
            report: WorkerReport::default(),
            is_opening,
            has_tokens: false,
            silent_since: Instant::now(),
            next_check: Box::pin(sleep(check_interval(options))),
        })
    }

    /// Waits for tokens, and adds all that have arrived to `collector`. Some may come before an error.
    ///
    /// The output's last tokens are held until the reply is over. The cached count comes after them, and the caller
    /// may look no further than an ending id.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        collector: &mut StepCollector,
        roster: &Roster,
    ) -> Poll<Result<AttemptStatus, EngineError>> {
        let outcome = match self.poll_messages(context, collector) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(ready!(self.poll_silence(context, collector, roster))),
        };
        Poll::Ready(self.settle(outcome, collector))
    }

    /// Ends the output as the reply says, if that is over.
    fn settle(
        &mut self,
        outcome: Result<AttemptStatus, EngineError>,
        collector: &mut StepCollector,
    ) -> Result<AttemptStatus, EngineError> {
        let end = match outcome {
            Ok(AttemptStatus::Running) => return outcome,
            _ if collector.is_finished() => return Ok(AttemptStatus::Over),
            Ok(AttemptStatus::Over) => self
                .report
                .end
                .ok_or(EngineError::Failed("its reply ended too soon".into()))?,
            Err(error) => self
                .report
                .end
                .or_else(|| self.reply.reader.excuse(&error))
                .ok_or(error)?,
        };
        if self.is_opening && end == ReportedEnd::Length {
            collector.output.pass_min_tokens();
        } else {
            collector.end(end);
        }
        Ok(AttemptStatus::Over)
    }

    fn poll_messages(
        &mut self,
        context: &mut Context<'_>,
        collector: &mut StepCollector,
    ) -> Poll<Result<AttemptStatus, EngineError>> {
        let (generated, was_ending) = (collector.output.generated(), self.is_ending(collector));
        while let Poll::Ready(message) = self.reply.messages.poll_next_unpin(context) {
            let Some(message) = message else {
                return Poll::Ready(Ok(AttemptStatus::Over));
            };
            let read = self.reply.reader.read(&message?, &mut self.report);
            collector.accept(&mut self.report);
            read?;
            if collector.has_overrun() && self.report.end.is_none() {
                return Poll::Ready(Ok(AttemptStatus::Over));
            }
            if collector.unsent() >= MAX_STEP_TOKENS && !self.is_ending(collector) {
                break;
            }
        }
        if collector.output.generated() > generated {
            if !self.has_tokens {
                collector.new_worker = Some(self.worker.address.clone());
            }
            (self.has_tokens, self.silent_since) = (true, Instant::now());
            self.worker.note_token();
        }
        if !self.is_ending(collector) {
            return if collector.unsent() > 0 {
                Poll::Ready(Ok(AttemptStatus::Running))
            } else {
                Poll::Pending
            };
        }
        if !was_ending {
            self.next_check.as_mut().reset(Instant::now() + END_TIMEOUT);
        }
        Poll::Pending
    }

    /// Ready when the worker has been silent for too long.
    fn poll_silence(
        &mut self,
        context: &mut Context<'_>,
        collector: &StepCollector,
        roster: &Roster,
    ) -> Poll<EngineError> {
        loop {
            ready!(self.next_check.as_mut().poll(context));
            let (allowed_silence, now) = (self.allowed_silence(collector, roster), Instant::now());
            let Some(left) = allowed_silence.checked_sub(now - self.silent_since) else {
                return Poll::Ready(EngineError::Failed(format!(
                    "it sent no token for {allowed_silence:?}"
                )));
            };
            self.next_check
                .as_mut()
                .reset(now + left.min(check_interval(&roster.options)));
        }
    }

    fn is_ending(&self, collector: &StepCollector) -> bool {
        collector.is_finished() || self.report.end.is_some()
    }

    /// How long the worker may be silent now.
    fn allowed_silence(&self, collector: &StepCollector, roster: &Roster) -> Duration {
        let options = &roster.options;
        let timeout = if self.has_tokens {
            options.next_token_timeout
        } else {
            options.first_token_timeout
        };
        if self.is_ending(collector) {
            END_TIMEOUT
        } else if self.worker.membership().is_some() {
            timeout
        } else if roster.has_worker() {
            timeout.min(DOWN_TIMEOUT_WITH_A_SPARE)
        } else {
            timeout.min(DOWN_TIMEOUT_WITHOUT_A_SPARE)
        }
    }
}

/// How often a worker's silence is looked at. A timer that is set anew for every token costs more than reading it.
fn check_interval(options: &PoolOptions) -> Duration {
    Duration::from_secs(1)
        .min(options.first_token_timeout)
        .min(options.next_token_timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_looked_at_as_often_as_the_shortest_timeout_needs() {
        let mut options = PoolOptions::default();
        assert_eq!(check_interval(&options), Duration::from_secs(1));
        options.next_token_timeout = Duration::from_millis(100);
        assert_eq!(check_interval(&options), Duration::from_millis(100));
    }
}
