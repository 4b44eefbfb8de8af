//! How a worker's generations have gone, which its health check does not tell.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// A worker is ejected at this many strikes with no success between them.
const MAX_STRIKES: u32 = 3;

/// The wait for an ejected worker's trial, in health intervals. It doubles with each trial.
const FIRST_TRIAL_WAIT: u32 = 2;
const LONGEST_TRIAL_WAIT: u32 = 64;

/// The time of the last token is kept no finer than this, so that streams on many threads seldom write it.
const TOKEN_TIME_MILLIS: u64 = 10;

/// A failure that was the worker's, since another got past it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strike {
    Failure,
    /// It sent no token to any generation meanwhile. Each request that finds this out waits long, so one is enough.
    Hang,
}

/// How likely a worker is to generate, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// It has just sent a token.
    Generating,
    /// It has nothing to do, and has generated before.
    Idle,
    /// It has nothing to do, and has never generated.
    Untried,
    /// It has work, but has sent no token lately.
    Silent,
    /// The last of its generations to end failed, whoever's fault that was.
    FailedLast,
    Ejected,
}

pub(super) struct TrackRecord {
    created: Instant,
    /// One more than the milliseconds from `created` to the last token, or 0 for none.
    last_token: AtomicU64,
    failures: Mutex<RecentFailures>,
}

/// Those since the last success.
#[derive(Default)]
struct RecentFailures {
    any: bool,
    strikes: u32,
    ejection: Option<Ejection>,
}

struct Ejection {
    waiting_since: Instant,
    /// In health intervals.
    wait: u32,
}

impl TrackRecord {
    pub(super) fn new() -> Self {
        Self {
            created: Instant::now(),
            last_token: 0.into(),
            failures: Mutex::default(),
        }
    }

    pub(super) fn note_token(&self, now: Instant) {
        let time = (now - self.created).as_millis() as u64 + 1;
        let last = self.last_token.load(Relaxed);
        if last == 0 || time >= last + TOKEN_TIME_MILLIS {
            self.last_token.store(time, Relaxed);
        }
    }

    /// The time since its last token to any generation, or a little more.
    pub(super) fn silence(&self) -> Duration {
        match self.last_token.load(Relaxed).checked_sub(1) {
            Some(millis) => (self.created + Duration::from_millis(millis)).elapsed(),
            None => Duration::MAX,
        }
    }

    pub(super) fn note_failure(&self) {
        self.failures.lock().unwrap().any = true;
    }

    /// Returns whether this has ejected it.
    pub(super) fn note_strike(&self, strike: Strike) -> bool {
        let mut failures = self.failures.lock().unwrap();
        failures.strikes = failures.strikes.saturating_add(1);
        let is_enough = strike == Strike::Hang || failures.strikes >= MAX_STRIKES;
        let ejects = is_enough && failures.ejection.is_none();
        if ejects {
            failures.ejection = Some(Ejection {
                waiting_since: Instant::now(),
                wait: FIRST_TRIAL_WAIT,
            });
        }
        ejects
    }

    /// Forgets its failures, and returns whether it had been ejected.
    pub(super) fn clear(&self) -> bool {
        let failures = std::mem::take(&mut *self.failures.lock().unwrap());
        failures.ejection.is_some()
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.failures.lock().unwrap().ejection.is_some()
    }

    /// Whether it is ejected and its trial is due. If so, the caller must send it a request.
    pub(super) fn take_trial(&self, health_interval: Duration) -> bool {
        let mut failures = self.failures.lock().unwrap();
        let Some(ejection) = &mut failures.ejection else {
            return false;
        };
        let wait = health_interval.saturating_mul(ejection.wait);
        let is_due = ejection.waiting_since.elapsed() >= wait;
        if is_due {
            ejection.waiting_since = Instant::now();
            ejection.wait = (ejection.wait * 2).min(LONGEST_TRIAL_WAIT);
        }
        is_due
    }

    /// `lately` is how old a token may be to show that the worker generates.
    pub(super) fn standing(&self, running: usize, lately: Duration) -> Standing {
        let failures = self.failures.lock().unwrap();
        match self.silence() {
            _ if failures.ejection.is_some() => Standing::Ejected,
            _ if failures.any => Standing::FailedLast,
            silence if silence < lately => Standing::Generating,
            _ if running > 0 => Standing::Silent,
            Duration::MAX => Standing::Untried,
            _ => Standing::Idle,
        }
    }
}
