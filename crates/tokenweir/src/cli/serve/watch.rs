//! Tells when the file of `--config` is to be read again.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::block_in_place;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::cli::files::read_file;

const READ_INTERVAL: Duration = Duration::from_millis(200);

/// The file's text, or why it has none.
type Reading = Result<String, String>;

/// Reading the file by its path follows renames and swapped links too, as Kubernetes makes them.
pub(super) struct FileWatch {
    path: PathBuf,
    /// A pipe can be read only once.
    is_file: bool,
    reads: Interval,
    latest: Reading,
    given: Reading,
    #[cfg(unix)]
    hangup: Signal,
}

impl FileWatch {
    /// Watches a file that has had this text. From here on, SIGHUP does not end the process.
    pub(super) fn new(path: PathBuf, text: String) -> io::Result<Self> {
        let mut reads = interval(READ_INTERVAL);
        reads.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            is_file: path.is_file(),
            path,
            reads,
            latest: Ok(text.clone()),
            given: Ok(text),
            #[cfg(unix)]
            hangup: signal(SignalKind::hangup())?,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Waits for a change or for SIGHUP. Nothing is lost if the wait is given up.
    pub(super) async fn next(&mut self) -> Reading {
        loop {
            #[cfg(unix)]
            let hangup = self.hangup.recv();
            #[cfg(not(unix))]
            let hangup = std::future::pending::<()>();
            let is_asked = tokio::select! {
                _ = hangup => true,
                _ = self.reads.tick(), if self.is_file => false,
            };
            if !self.is_file {
                return self.given.clone();
            }
            let reading = block_in_place(|| read_file(&self.path));
            let reading = reading.map_err(|error| format!("{error:#}"));
            // A file that is written in place is cut short for a moment, so it must read alike twice.
            let has_settled = reading == self.latest;
            self.latest = reading;
            if is_asked || has_settled && self.latest != self.given {
                self.given = self.latest.clone();
                return self.latest.clone();
            }
        }
    }
}
