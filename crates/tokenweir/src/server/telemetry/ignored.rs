//! Tells the operator of the fields that clients send and that have no effect.

use std::collections::HashSet;
use std::sync::RwLock;

use tokenweir_api::IgnoredField;

use super::Telemetry;

/// The names are the clients' own, so there is no end to them.
const MOST_LOGGED_NAMES: usize = 1024;

#[derive(Default)]
pub(super) struct LoggedFields(RwLock<HashSet<String>>);

impl LoggedFields {
    fn is_first_time(&self, name: &str) -> bool {
        let is_due = |names: &HashSet<_>| names.len() < MOST_LOGGED_NAMES && !names.contains(name);
        let is_due = is_due(&self.0.read().unwrap());
        is_due && self.0.write().unwrap().insert(name.to_owned())
    }
}

impl Telemetry {
    /// Counts each, and logs the first use of each name.
    pub(crate) fn note_ignored_fields(&self, fields: &[IgnoredField]) {
        for IgnoredField { name, reason, .. } in fields {
            self.metrics.count_ignored_field(*reason);
            if self.logged_fields.is_first_time(name) {
                tracing::info!(field = name, reason = reason.as_str(), "a field is ignored");
            }
        }
    }
}
