//! Fits the server to its limit on open files, so that clients cannot take the sockets that reach the engines.

use super::config::Limits;

/// For the store, the workers' health checks, images that are fetched, and the process itself.
const MOST_OTHER_FILES: u64 = 128;
/// For the clients that are to be told that the server is full, and for probes.
const MOST_SPARE_CONNECTIONS: u64 = 256;

#[derive(Clone, Copy)]
pub(crate) struct SocketBudget {
    /// The most that are open at once. Each has a socket to its client and one to its engine.
    pub(super) requests: u32,
    /// From so many connections on, a new one is closed after one request.
    pub(super) kept_connections: usize,
    /// Further ones wait to be accepted.
    pub(super) connections: usize,
}

impl SocketBudget {
    /// Raises the limit on open files as far as it goes, and shares it out.
    pub(crate) fn of_process(limits: &Limits) -> Self {
        let files = rlimit::increase_nofile_limit(u64::MAX).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot raise the limit on open files");
            u64::MAX
        });
        let budget = Self::within(files, limits.max_open_requests);
        if budget.requests < limits.max_open_requests {
            tracing::warn!(
                "a limit of {files} open files lowers --max-open-requests to {}",
                budget.requests
            );
        }
        budget
    }

    pub(super) fn within(files: u64, wanted_requests: u32) -> Self {
        let sockets = files - MOST_OTHER_FILES.min(files / 2);
        let spare = MOST_SPARE_CONNECTIONS.min(sockets / 8);
        let requests = ((sockets - spare) / 2).clamp(1, wanted_requests.into());
        let connections = sockets.saturating_sub(requests);
        let count = |count| usize::try_from(count).unwrap_or(usize::MAX);
        Self {
            requests: requests as u32,
            kept_connections: count(connections - spare / 2),
            connections: count(connections),
        }
    }
}
