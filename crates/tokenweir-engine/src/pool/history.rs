//! The attempts that one generation has given up, and whose fault they were.
//!
//! A failure counts against a worker only once another has got past it with the same request. So a request that fails
//! everywhere ejects nobody.

use std::sync::Arc;

use super::attempt::Attempt;
use super::record::Strike;
use super::worker::{Membership, Worker};
use crate::failure::FailureCause;

#[derive(Default)]
pub(super) struct AttemptHistory(Vec<PastAttempt>);

struct PastAttempt {
    worker: Arc<Worker>,
    membership_id: u16,
    may_have_run: bool,
    /// What it counts as once another worker has got past it.
    strike: Option<Strike>,
    /// It failed after tokens of its own. The next worker's tokens prove nothing then, but a finish does.
    had_tokens: bool,
}

impl AttemptHistory {
    /// Adds an attempt that was refused, or that we aborted.
    pub(super) fn add_blameless(&mut self, attempt: &Attempt) {
        self.0.push(PastAttempt::blameless(attempt));
    }

    pub(super) fn add_failed(&mut self, attempt: &Attempt, cause: FailureCause) {
        let strike = match cause {
            FailureCause::OutOfSockets => None,
            FailureCause::Timeout if attempt.is_worker_silent() => Some(Strike::Hang),
            _ => Some(Strike::Failure),
        };
        if strike.is_some() {
            attempt.worker.note_failure(cause);
        }
        self.0.push(PastAttempt {
            may_have_run: attempt.has_tokens || cause.may_have_run(),
            strike,
            ..PastAttempt::blameless(attempt)
        });
    }

    /// How many workers may have worked on the request.
    pub(super) fn workers_reached(&self) -> usize {
        self.0.iter().filter(|past| past.may_have_run).count()
    }

    /// A worker that may have had the request never gets it again. One that was not reached does after it rejoins.
    pub(super) fn rules_out(&self, worker: &Worker, membership: Membership) -> bool {
        self.0.iter().any(|past| {
            std::ptr::eq(&*past.worker, worker)
                && (past.may_have_run || past.membership_id == membership.id)
        })
    }

    /// Another worker has sent tokens.
    pub(super) fn note_progress(&mut self) {
        let disproved = self.0.iter_mut().filter(|past| !past.had_tokens);
        disproved.for_each(PastAttempt::blame);
    }

    /// Another worker has finished the output.
    pub(super) fn note_finish(&mut self) {
        self.0.iter_mut().for_each(PastAttempt::blame);
    }
}

impl PastAttempt {
    fn blameless(attempt: &Attempt) -> Self {
        Self {
            worker: attempt.worker.worker.clone(),
            membership_id: attempt.worker.membership.id,
            may_have_run: true,
            strike: None,
            had_tokens: attempt.has_tokens,
        }
    }

    fn blame(&mut self) {
        if let Some(strike) = self.strike.take() {
            self.worker.note_strike(self.membership_id, strike);
        }
    }
}
