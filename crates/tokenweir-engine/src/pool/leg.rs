//! The part of a generation that one request to one worker makes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, Sleep, sleep};

use super::progress::Progress;
use super::worker::Lease;
use super::{PoolOptions, Roster};
use crate::protocol::{End, Reply, Report};
use crate::{EngineError, Request};

/// Reading stops at this many tokens for one step, so that a flood takes bounded memory and time.
const MAX_STEP_TOKENS: usize = 1024;

/// How long the output's last tokens wait for the end of the reply.
const PATIENCE_AT_THE_END: Duration = Duration::from_millis(250);

/// How long a generation waits for a worker that has failed its health check: briefly if another can take over.
const PATIENCE_WITH_A_SPARE: Duration = Duration::from_secs(2);
const PATIENCE_WITHOUT_A_SPARE: Duration = Duration::from_secs(20);

/// Where a leg stands after a read.
#[derive(PartialEq, Eq)]
pub(super) enum Status {
    Running,
    Over,
}

pub(super) struct Leg {
    pub(super) worker: Lease,
    reply: Reply,
    report: Report,
    /// It asks only for the request's `min_tokens`, because the engine cannot count them. Another leg does the rest.
    is_opening: bool,
    has_tokens: bool,
    silent_since: Instant,
    next_check: Pin<Box<Sleep>>,
}

impl Leg {
    pub(super) fn new(
        worker: Lease,
        mut request: Request,
        options: &PoolOptions,
    ) -> Result<Self, EngineError> {
        let min_tokens = request.sampling.min_tokens;
        let is_opening =
            (1..request.max_tokens).contains(&min_tokens) && !worker.protocol.counts_min_tokens();
        if is_opening {
            request.max_tokens = min_tokens;
        }
        let reply = worker.protocol.generate(&request)?;
        Ok(Self {
            worker,
            reply,
            report: Report::default(),
            is_opening,
            has_tokens: false,
            silent_since: Instant::now(),
            next_check: Box::pin(sleep(check_interval(options))),
        })
    }

    /// Waits for tokens, and adds all that have arrived to `progress`. Some may come before an error.
    ///
    /// The output's last tokens are held until the reply is over. The cached count comes after them, and the caller
    /// may look no further than an ending id.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        progress: &mut Progress,
        roster: &Roster,
    ) -> Poll<Result<Status, EngineError>> {
        let outcome = match self.poll_messages(context, progress) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(ready!(self.poll_silence(context, progress, roster))),
        };
        Poll::Ready(self.settle(outcome, progress))
    }

    /// Ends the output as the reply says, if that is over.
    fn settle(
        &mut self,
        outcome: Result<Status, EngineError>,
        progress: &mut Progress,
    ) -> Result<Status, EngineError> {
        let end = match outcome {
            Ok(Status::Running) => return outcome,
            _ if progress.is_finished() => return Ok(Status::Over),
            Ok(Status::Over) => self
                .report
                .end
                .ok_or(EngineError::Failed("its reply ended too soon".into()))?,
            Err(error) => self
                .report
                .end
                .or_else(|| self.reply.reader.excuse(&error))
                .ok_or(error)?,
        };
        if self.is_opening && end == End::Length {
            progress.pass_min_tokens();
        } else {
            progress.end(end);
        }
        Ok(Status::Over)
    }

    fn poll_messages(
        &mut self,
        context: &mut Context<'_>,
        progress: &mut Progress,
    ) -> Poll<Result<Status, EngineError>> {
        let (generated, was_ending) = (progress.generated(), self.is_ending(progress));
        while let Poll::Ready(message) = self.reply.messages.poll_next_unpin(context) {
            let Some(message) = message else {
                return Poll::Ready(Ok(Status::Over));
            };
            let read = self.reply.reader.read(&message?, &mut self.report);
            progress.accept(&mut self.report);
            read?;
            if progress.has_overrun() && self.report.end.is_none() {
                return Poll::Ready(Ok(Status::Over));
            }
            if progress.unsent() >= MAX_STEP_TOKENS && !self.is_ending(progress) {
                break;
            }
        }
        if progress.generated() > generated {
            (self.has_tokens, self.silent_since) = (true, Instant::now());
            self.worker.note_token();
        }
        if !self.is_ending(progress) {
            return if progress.unsent() > 0 {
                Poll::Ready(Ok(Status::Running))
            } else {
                Poll::Pending
            };
        }
        if !was_ending {
            self.next_check
                .as_mut()
                .reset(Instant::now() + PATIENCE_AT_THE_END);
        }
        Poll::Pending
    }

    /// Ready when the worker has been silent for too long.
    fn poll_silence(
        &mut self,
        context: &mut Context<'_>,
        progress: &Progress,
        roster: &Roster,
    ) -> Poll<EngineError> {
        loop {
            ready!(self.next_check.as_mut().poll(context));
            let (patience, now) = (self.patience(progress, roster), Instant::now());
            let Some(left) = patience.checked_sub(now - self.silent_since) else {
                return Poll::Ready(EngineError::Failed(format!(
                    "it sent no token for {patience:?}"
                )));
            };
            self.next_check
                .as_mut()
                .reset(now + left.min(check_interval(&roster.options)));
        }
    }

    fn is_ending(&self, progress: &Progress) -> bool {
        progress.is_finished() || self.report.end.is_some()
    }

    /// How long the worker may be silent now.
    fn patience(&self, progress: &Progress, roster: &Roster) -> Duration {
        let options = &roster.options;
        let timeout = if self.has_tokens {
            options.next_token_timeout
        } else {
            options.first_token_timeout
        };
        if self.is_ending(progress) {
            PATIENCE_AT_THE_END
        } else if self.worker.membership().is_some() {
            timeout
        } else if roster.has_worker() {
            timeout.min(PATIENCE_WITH_A_SPARE)
        } else {
            timeout.min(PATIENCE_WITHOUT_A_SPARE)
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
