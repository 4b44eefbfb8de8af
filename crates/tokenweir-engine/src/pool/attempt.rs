//! The part of a generation that one request to one worker makes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, Sleep, sleep};

use super::PoolOptions;
use super::collector::StepCollector;
use super::worker::WorkerLease;
use crate::Request;
use crate::failure::{FailureCause, WorkerFailure};
use crate::protocol::{ReportedEnd, WorkerReply, WorkerReport};

/// Reading stops at this many tokens for one step, so that a flood takes bounded memory and time.
const MAX_STEP_TOKENS: usize = 1024;

/// How long the output's last tokens wait for the end of the reply.
const END_TIMEOUT: Duration = Duration::from_millis(250);

/// How long a worker that is down may be silent before another is asked too, and before it is given up.
const DOWN_STALL_TIMEOUT: Duration = Duration::from_secs(2);
const DOWN_TIMEOUT: Duration = Duration::from_secs(20);

/// A prefill is silent, so a prompt gets another `stall_timeout` for this many tokens.
const PROMPT_TOKENS_PER_STALL_TIMEOUT: usize = 16 << 10;

/// Where an attempt stands after a read.
#[derive(PartialEq, Eq)]
pub(super) enum AttemptStatus {
    Running,
    /// Its worker seems to hang. The attempt goes on, and says so again at each look.
    Stalled,
    Over,
}

pub(super) struct Attempt {
    pub(super) worker: WorkerLease,
    reply: WorkerReply,
    report: WorkerReport,
    /// It asks only for the request's `min_tokens`, because the engine cannot count them. Another does the rest.
    is_opening: bool,
    pub(super) has_tokens: bool,
    pub(super) is_stalled: bool,
    stall_timeout: Duration,
    silent_since: Instant,
    /// When its worker was first seen to be down.
    down_since: Option<Instant>,
    next_look: Pin<Box<Sleep>>,
}

impl Attempt {
    pub(super) fn new(worker: WorkerLease, mut request: Request, options: &PoolOptions) -> Self {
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
        let stall_timeouts = 1 + request.prompt.len() / PROMPT_TOKENS_PER_STALL_TIMEOUT;
        let reply = match worker.membership.capabilities.missing_for(&request) {
            Some(missing) => WorkerReply::refusal(&format!("it cannot do `{}`", missing.name())),
            None => worker.protocol.generate(&request),
        };
        Self {
            reply,
            worker,
            report: WorkerReport::default(),
            is_opening,
            has_tokens: false,
            is_stalled: false,
            stall_timeout: options.stall_timeout.saturating_mul(stall_timeouts as u32),
            silent_since: Instant::now(),
            down_since: None,
            next_look: Box::pin(sleep(look_interval(options))),
        }
    }

    /// Waits for tokens, and adds all that have arrived to the collector. Some may come before an error.
    ///
    /// The output's last tokens are held until the reply is over. The cached count comes after them, and the caller
    /// may look no further than an ending id.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        collector: &mut StepCollector,
        options: &PoolOptions,
    ) -> Poll<Result<AttemptStatus, WorkerFailure>> {
        let generated = collector.output.generated();
        let read = self.poll_messages(context, collector);
        if collector.output.generated() > generated {
            self.note_tokens(collector);
        }
        let outcome = match read {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => ready!(self.poll_silence(context, collector, options)),
        };
        Poll::Ready(self.settle(outcome, collector))
    }

    /// Whether it has stalled, or its worker has sent no token to any generation for as long as this one has waited.
    pub(super) fn is_worker_silent(&self) -> bool {
        self.is_stalled || self.worker.record.silence() >= self.silent_since.elapsed()
    }

    fn poll_messages(
        &mut self,
        context: &mut Context<'_>,
        collector: &mut StepCollector,
    ) -> Poll<Result<AttemptStatus, WorkerFailure>> {
        let was_ending = self.is_ending(collector);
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
        let is_ending = self.is_ending(collector);
        if !is_ending && collector.unsent() > 0 {
            return Poll::Ready(Ok(AttemptStatus::Running));
        }
        if is_ending && !was_ending {
            self.next_look.as_mut().reset(Instant::now() + END_TIMEOUT);
        }
        Poll::Pending
    }

    fn note_tokens(&mut self, collector: &mut StepCollector) {
        if !self.has_tokens {
            collector.new_worker = Some(self.worker.address.clone());
        }
        self.has_tokens = true;
        self.is_stalled = false;
        self.silent_since = Instant::now();
        self.worker.record.note_token(self.silent_since);
    }

    /// Ready when the worker has been silent for too long.
    fn poll_silence(
        &mut self,
        context: &mut Context<'_>,
        collector: &StepCollector,
        options: &PoolOptions,
    ) -> Poll<Result<AttemptStatus, WorkerFailure>> {
        loop {
            ready!(self.next_look.as_mut().poll(context));
            let timeout = if self.is_ending(collector) {
                END_TIMEOUT
            } else if self.has_tokens {
                options.next_token_timeout
            } else {
                options.first_token_timeout
            };
            let silence = self.silent_since.elapsed();
            let Some(left) = timeout.checked_sub(silence) else {
                return Poll::Ready(Err(timed_out(timeout)));
            };
            // A queue is no stall: it moves while other generations get tokens.
            let total_silence = silence.min(self.worker.record.silence());
            let silence_while_down = total_silence.min(self.time_down());
            if silence_while_down >= DOWN_TIMEOUT {
                return Poll::Ready(Err(timed_out(DOWN_TIMEOUT)));
            }
            self.next_look
                .as_mut()
                .reset(Instant::now() + left.min(look_interval(options)));
            let never_began = !self.has_tokens && total_silence >= self.stall_timeout;
            self.is_stalled = never_began || silence_while_down >= DOWN_STALL_TIMEOUT;
            if self.is_stalled {
                return Poll::Ready(Ok(AttemptStatus::Stalled));
            }
        }
    }

    fn time_down(&mut self) -> Duration {
        if self.worker.membership().is_some() {
            self.down_since = None;
            return Duration::ZERO;
        }
        self.down_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// Ends the output as the reply says, if that is over.
    fn settle(
        &mut self,
        outcome: Result<AttemptStatus, WorkerFailure>,
        collector: &mut StepCollector,
    ) -> Result<AttemptStatus, WorkerFailure> {
        let reported = self.report.end;
        let end = match outcome {
            Ok(AttemptStatus::Running) => return outcome,
            _ if collector.is_finished() => return Ok(AttemptStatus::Over),
            Ok(AttemptStatus::Stalled) => return outcome,
            Ok(AttemptStatus::Over) => reported
                .ok_or_else(|| FailureCause::EndedEarly.failure("its reply ended too soon"))?,
            Err(failure) => reported
                .or_else(|| self.reply.reader.excuse(&failure.error))
                .ok_or(failure)?,
        };
        if self.is_opening && end == ReportedEnd::Length {
            collector.output.pass_min_tokens();
        } else {
            collector.end(end);
        }
        Ok(AttemptStatus::Over)
    }

    fn is_ending(&self, collector: &StepCollector) -> bool {
        collector.is_finished() || self.report.end.is_some()
    }
}

fn timed_out(timeout: Duration) -> WorkerFailure {
    FailureCause::Timeout.failure(format!("it sent no token for {timeout:?}"))
}

/// How often a worker's silence is looked at. A timer that is set anew for every token costs more than reading it.
fn look_interval(options: &PoolOptions) -> Duration {
    Duration::from_secs(1)
        .min(options.first_token_timeout)
        .min(options.next_token_timeout)
        .min(options.stall_timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_looked_at_as_often_as_the_shortest_timeout_needs() {
        let mut options = PoolOptions::default();
        assert_eq!(look_interval(&options), Duration::from_secs(1));
        options.next_token_timeout = Duration::from_millis(100);
        assert_eq!(look_interval(&options), Duration::from_millis(100));
    }
}
