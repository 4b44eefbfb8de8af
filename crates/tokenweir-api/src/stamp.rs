//! Ids and times for replies.

use std::time::{SystemTime, UNIX_EPOCH};

use rand::distr::{Alphanumeric, SampleString};

/// A new id for a tool call: `call_` and 24 random letters and digits.
pub fn call_id() -> String {
    random_id("call_")
}

/// About 143 bits from a secure generator, so an id neither repeats nor can be guessed.
pub(crate) fn random_id(prefix: &str) -> String {
    let mut id = prefix.to_owned();
    Alphanumeric.append_string(&mut rand::rng(), &mut id, 24);
    id
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |elapsed| elapsed.as_secs())
}
