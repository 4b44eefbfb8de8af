//! Whether a run held.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, anyhow};

const MOST_SHOWN: usize = 40;

/// Counts the promises that were broken, and shows each at once.
#[derive(Default)]
pub(crate) struct RunVerdict(AtomicUsize);

impl RunVerdict {
    pub(crate) fn check<T>(&self, result: Result<T>) -> Option<T> {
        if let Err(problem) = &result
            && self.0.fetch_add(1, Relaxed) < MOST_SHOWN
        {
            println!("BROKEN: {:.500}", format!("{problem:#}"));
        }
        result.ok()
    }

    pub(crate) fn require(&self, holds: bool, problem: impl Display) {
        self.check(holds.then_some(()).ok_or_else(|| anyhow!("{problem}")));
    }

    pub(crate) fn announce(self) -> ExitCode {
        match self.0.into_inner() {
            0 => {
                println!("PASSED");
                ExitCode::SUCCESS
            }
            broken => {
                println!("FAILED: {broken} checks");
                ExitCode::FAILURE
            }
        }
    }
}
