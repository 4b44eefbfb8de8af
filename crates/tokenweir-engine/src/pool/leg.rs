//! The part of a generation that one request to one worker makes.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Roster;
use super::progress::Progress;
use super::worker::Lease;
use crate::protocol::{End, Reply, Report};
use crate::{EngineError, Request};

/// Reading stops at this many tokens for one step, so that a flood takes bounded memory and time.
const MAX_STEP_TOKENS: usize = 1024;

/// Silence is counted in ticks, since a timer that is set anew for every token costs more than reading the token.
const TICK: Duration = Duration::from_millis(250);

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
    ticks: Interval,
    silence: Duration,
    has_tokens: bool,
}

impl Leg {
    pub(super) fn new(worker: Lease, mut request: Request) -> Result<Self, EngineError> {
        let min_tokens = request.sampling.min_tokens;
        let is_opening = (1..request.max_tokens).contains(&min_tokens) && !worker.protocol.counts_min_tokens();
        if is_opening {
            request.max_tokens = min_tokens;
        }
        let reply = worker.protocol.generate(&request)?;
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            worker,
            reply,
            report: Report::default(),
            is_opening,
            ticks,
            silence: Duration::ZERO,
            has_tokens: false,
        })
    }

    /// Waits for tokens, and adds all that have arrived to `progress`. Some may come before an error.
    ///
    /// The output's last tokens are held until the reply is over. The cached count comes after them, and the caller
    /// may look no further than an ending id.
    pub(super) async fn read(&mut self, progress: &mut Progress, roster: &Roster) -> Result<Status, EngineError> {
        let outcome = poll_fn(|context| self.poll_read(context, progress, roster)).await;
        let end = match outcome {
            Ok(Status::Running) => return outcome,
            _ if progress.is_finished() => return Ok(Status::Over),
            Ok(Status::Over) => self.report.end.ok_or(EngineError::Failed("its reply ended too soon".into()))?,
            Err(error) => self.report.end.or_else(|| self.reply.reader.excuse(&error)).ok_or(error)?,
        };
        if self.is_opening && end == End::Length {
            progress.pass_min_tokens();
        } else {
            progress.end(end);
        }
        Ok(Status::Over)
    }

    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        progress: &mut Progress,
        roster: &Roster,
    ) -> Poll<Result<Status, EngineError>> {
        while let Poll::Ready(message) = self.reply.messages.poll_next_unpin(context) {
            let Some(message) = message else { return Poll::Ready(Ok(Status::Over)) };
            self.take_in(&message?, progress)?;
            if progress.has_overrun() && self.report.end.is_none() {
                return Poll::Ready(Ok(Status::Over));
            }
            if progress.unsent() >= MAX_STEP_TOKENS && !self.is_ending(progress) {
                break;
            }
        }
        if progress.unsent() > 0 && !self.is_ending(progress) {
            return Poll::Ready(Ok(Status::Running));
        }
        while self.ticks.poll_tick(context).is_ready() {
            // The first tick may come right after a token.
            if self.silence >= self.patience(progress, roster) {
                let seconds = self.silence.as_secs_f32();
                return Poll::Ready(Err(EngineError::Failed(format!("it sent no token for {seconds} seconds"))));
            }
            self.silence += TICK;
        }
        Poll::Pending
    }

    fn take_in(&mut self, message: &[u8], progress: &mut Progress) -> Result<(), EngineError> {
        let read = self.reply.reader.read(message, &mut self.report);
        if !self.report.tokens.is_empty() && !progress.is_finished() {
            (self.silence, self.has_tokens) = (Duration::ZERO, true);
            self.worker.note_token();
        }
        progress.accept(&mut self.report);
        read
    }

    fn is_ending(&self, progress: &Progress) -> bool {
        progress.is_finished() || self.report.end.is_some()
    }

    /// How long the worker may be silent now.
    fn patience(&self, progress: &Progress, roster: &Roster) -> Duration {
        let options = &roster.options;
        let timeout = if self.has_tokens { options.next_token_timeout } else { options.first_token_timeout };
        if self.is_ending(progress) {
            TICK
        } else if self.worker.membership().is_some() {
            timeout
        } else if roster.has_worker() {
            timeout.min(PATIENCE_WITH_A_SPARE)
        } else {
            timeout.min(PATIENCE_WITHOUT_A_SPARE)
        }
    }
}
