//! A key's limits on requests, tokens and open requests. Each replica counts for itself.

use std::fmt;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use jiff::Timestamp;
use tokenweir_api::{ApiError, Dialect, ErrorKind};
use tokio::time::Instant;

const MINUTE: f64 = 60.0;

/// A wait that is longer is told as this, so that it can be written as a time.
const LONGEST_WAIT: f64 = 1e9;

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(super) struct KeyLimits {
    #[arg(long)]
    requests_per_minute: Option<NonZero<u64>>,

    /// Of prompts and outputs together.
    #[arg(long)]
    tokens_per_minute: Option<NonZero<u64>>,

    #[arg(long)]
    max_open_requests: Option<NonZero<u64>>,
}

/// Each limit after a semicolon.
impl fmt::Display for KeyLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits = [
            (self.requests_per_minute, "requests a minute"),
            (self.tokens_per_minute, "tokens a minute"),
            (self.max_open_requests, "open requests"),
        ];
        limits
            .into_iter()
            .try_for_each(|(limit, unit)| match limit {
                Some(limit) => write!(f, "; {limit} {unit}"),
                None => Ok(()),
            })
    }
}

pub(super) struct RateLimiter {
    limits: KeyLimits,
    /// It passes from a key to its successor, whose limits may be others.
    usage: Arc<Mutex<KeyUsage>>,
}

struct KeyUsage {
    requests: Bucket,
    tokens: Bucket,
    open: u64,
    drained_at: Instant,
}

/// What has been used of a minute's worth. It drains evenly, and may overflow, since an output's length is known only at its end.
#[derive(Clone, Copy)]
struct Bucket {
    unit: &'static str,
    per_minute: Option<NonZero<u64>>,
    used: f64,
}

/// One request's part in its key's limits. It counts as open until this is dropped.
pub(super) struct Allowance {
    limiter: Arc<RateLimiter>,
    charged_tokens: usize,
}

impl RateLimiter {
    /// There is none without limits.
    pub(super) fn new(limits: KeyLimits, former: Option<&Self>) -> Option<Self> {
        if limits == KeyLimits::default() {
            return None;
        }
        let unused = || KeyUsage {
            requests: Bucket::empty("requests"),
            tokens: Bucket::empty("tokens"),
            open: 0,
            drained_at: Instant::now(),
        };
        let usage = former.map_or_else(|| Arc::new(unused().into()), |it| it.usage.clone());
        let limiter = Self { limits, usage };
        let mut usage = limiter.usage();
        usage.requests.set_limit(limits.requests_per_minute);
        usage.tokens.set_limit(limits.tokens_per_minute);
        drop(usage);
        Some(limiter)
    }

    /// A request that is refused is not counted.
    pub(super) fn admit(self: &Arc<Self>) -> Result<Allowance, ApiError> {
        let mut usage = self.usage();
        usage.requests.check()?;
        usage.tokens.check()?;
        let max_open = self.limits.max_open_requests;
        if let Some(limit) = max_open.filter(|limit| usage.open >= limit.get()) {
            return Err(over_limit(format_args!("{limit} open requests")));
        }
        usage.requests.add(1.0);
        usage.open += 1;
        Ok(Allowance {
            limiter: self.clone(),
            charged_tokens: 0,
        })
    }

    /// Adds the headers in which a client of this dialect looks for its limits.
    pub(super) fn tell(&self, dialect: Dialect, response: &mut Response) {
        let buckets = {
            let usage = self.usage();
            [usage.requests, usage.tokens]
        };
        let is_refused = response.status() == StatusCode::TOO_MANY_REQUESTS;
        let headers = response.headers_mut();
        for (name, value) in buckets.iter().flat_map(|bucket| bucket.headers(dialect)) {
            let name = HeaderName::try_from(name).expect("it is a header's name");
            headers.insert(name, value.try_into().expect("it is a number or a time"));
        }
        if is_refused {
            let wait = buckets.map(Bucket::wait).into_iter().fold(1.0, f64::max);
            headers.insert(RETRY_AFTER, HeaderValue::from(wait.ceil() as u64));
        }
    }

    /// As it is now.
    fn usage(&self) -> MutexGuard<'_, KeyUsage> {
        let mut usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let elapsed = now - usage.drained_at;
        usage.requests.drain(elapsed);
        usage.tokens.drain(elapsed);
        usage.drained_at = now;
        usage
    }
}

impl Bucket {
    fn empty(unit: &'static str) -> Self {
        Self {
            unit,
            per_minute: None,
            used: 0.0,
        }
    }

    fn set_limit(&mut self, per_minute: Option<NonZero<u64>>) {
        self.per_minute = per_minute;
        self.add(0.0);
    }

    fn limit(self) -> Option<f64> {
        self.per_minute.map(|limit| limit.get() as f64)
    }

    /// Without a limit, nothing is counted.
    fn add(&mut self, amount: f64) {
        self.used = (self.per_minute).map_or(0.0, |_| (self.used + amount).max(0.0));
    }

    fn drain(&mut self, elapsed: Duration) {
        self.add(-self.limit().unwrap_or(0.0) * elapsed.as_secs_f64() / MINUTE);
    }

    fn seconds_to_drain(self, amount: f64) -> f64 {
        let seconds = self.limit().map_or(0.0, |limit| amount * MINUTE / limit);
        seconds.clamp(0.0, LONGEST_WAIT)
    }

    /// The seconds until it has room for one more.
    fn wait(self) -> f64 {
        self.seconds_to_drain(self.used + 1.0 - self.limit().unwrap_or(0.0))
    }

    fn check(self) -> Result<(), ApiError> {
        match self.per_minute.filter(|_| self.wait() > 0.0) {
            Some(limit) => Err(over_limit(format_args!(
                "{limit} {} a minute; try again in {}s",
                self.unit,
                self.wait().ceil()
            ))),
            None => Ok(()),
        }
    }

    fn headers(self, dialect: Dialect) -> Vec<(String, String)> {
        let Some(limit) = self.limit() else {
            return Vec::new();
        };
        let remaining = (limit - self.used).max(0.0).floor();
        let until_empty = self.seconds_to_drain(self.used).ceil() as u64;
        let is_anthropic = dialect == Dialect::Anthropic;
        let reset = if is_anthropic {
            format!("{:.0}", Timestamp::now() + Duration::from_secs(until_empty))
        } else {
            format!("{until_empty}s")
        };
        let name = |part| match is_anthropic {
            true => format!("anthropic-ratelimit-{}-{part}", self.unit),
            false => format!("x-ratelimit-{part}-{}", self.unit),
        };
        vec![
            (name("limit"), limit.to_string()),
            (name("remaining"), remaining.to_string()),
            (name("reset"), reset),
        ]
    }
}

impl Allowance {
    /// Charges a prompt, unless those of other requests have used the key's tokens up since this one was admitted.
    pub(super) fn reserve_tokens(&mut self, tokens: usize) -> Result<(), ApiError> {
        let mut usage = self.limiter.usage();
        usage.tokens.check()?;
        usage.tokens.add(tokens as f64);
        self.charged_tokens += tokens;
        Ok(())
    }

    /// Makes this the request's whole charge.
    pub(super) fn settle_tokens(&mut self, tokens: usize) {
        let difference = tokens as f64 - self.charged_tokens as f64;
        self.limiter.usage().tokens.add(difference);
        self.charged_tokens = tokens;
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.limiter.usage().open -= 1;
    }
}

fn over_limit(limit: fmt::Arguments<'_>) -> ApiError {
    let problem = format!("over this key's limit of {limit}");
    ApiError::new(ErrorKind::RateLimited, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limiter(requests: u64, tokens: u64, former: Option<&RateLimiter>) -> Arc<RateLimiter> {
        let limits = KeyLimits {
            requests_per_minute: NonZero::new(requests),
            tokens_per_minute: NonZero::new(tokens),
            max_open_requests: None,
        };
        RateLimiter::new(limits, former).unwrap().into()
    }

    fn pass(limiter: &RateLimiter, seconds: u64) {
        let mut usage = limiter.usage();
        usage.requests.drain(Duration::from_secs(seconds));
        usage.tokens.drain(Duration::from_secs(seconds));
    }

    fn admitted(limiter: &Arc<RateLimiter>) -> usize {
        (0..100).filter(|_| limiter.admit().is_ok()).count()
    }

    #[test]
    fn a_minutes_worth_may_come_at_once_and_returns_evenly() {
        let limiter = limiter(3, 0, None);
        assert_eq!(admitted(&limiter), 3);
        pass(&limiter, 40);
        assert_eq!(admitted(&limiter), 2);
        pass(&limiter, 3600);
        assert_eq!(admitted(&limiter), 3);
    }

    #[test]
    fn a_long_answer_is_paid_off_before_the_next() {
        let limiter = limiter(0, 10, None);
        let [mut first, mut second] = [(); 2].map(|()| limiter.admit().unwrap());
        first.reserve_tokens(15).unwrap();
        assert!(second.reserve_tokens(1).is_err());
        first.settle_tokens(35);
        pass(&limiter, 120);
        assert!(limiter.admit().is_err());
        pass(&limiter, 60);
        second.reserve_tokens(1000).unwrap();
        second.settle_tokens(0);
        assert!(limiter.admit().is_ok());
    }

    #[test]
    fn a_new_limit_counts_what_was_used() {
        let former = limiter(2, 0, None);
        assert_eq!(admitted(&former), 2);
        assert_eq!(admitted(&limiter(3, 0, Some(&former))), 1);
    }
}
