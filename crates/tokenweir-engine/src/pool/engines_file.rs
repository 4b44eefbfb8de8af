//! The file that lists workers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{PoolError, Roster};
use crate::EngineAddress;

const READS_PER_HEALTH_INTERVAL: u32 = 4;

/// A file that is being written in place is cut short for a moment, so it must read alike this many times.
const SETTLED_READS: u32 = 2;

/// `command > file` leaves it empty for as long as the command runs, and to believe that would drop every worker.
const SETTLED_READS_WITHOUT_WORKERS: u32 = 10 * READS_PER_HEALTH_INTERVAL;

/// Reads one `KIND=URL` a line. `#` starts a comment.
pub(super) async fn read(path: &Path) -> Result<Vec<EngineAddress>, PoolError> {
    let text = tokio::fs::read_to_string(path).await;
    let text = text.map_err(|cause| PoolError::UnreadableFile {
        path: path.into(),
        cause,
    })?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .flat_map(|line| line.split('\r'));
    let entries = lines.map(|line| {
        line.split_once('#')
            .map_or(line, |(entry, _comment)| entry)
            .trim()
    });
    (1..)
        .zip(entries)
        .filter(|(_, entry)| !entry.is_empty())
        .map(|(line, entry)| {
            entry.parse().map_err(|cause| PoolError::BadLine {
                path: path.into(),
                line,
                cause,
            })
        })
        .collect()
}

/// Keeps the roster in step with the file. Reading it by its path follows renames and swapped links too.
pub(super) async fn watch(path: PathBuf, listed: Vec<EngineAddress>, roster: Arc<Roster>) {
    let mut applied = Ok(listed);
    let mut previous = applied.clone();
    let mut reads_alike = 0_u32;
    loop {
        tokio::time::sleep(roster.options.health_interval / READS_PER_HEALTH_INTERVAL).await;
        let current = read(&path).await.map_err(|error| error.to_string());
        if current != previous {
            reads_alike = 0;
        }
        reads_alike = reads_alike.saturating_add(1);
        let settled_reads = match &current {
            Ok(listed) if listed.is_empty() => SETTLED_READS_WITHOUT_WORKERS,
            _ => SETTLED_READS,
        };
        if reads_alike >= settled_reads && current != applied {
            applied = current.clone();
            if let Err(error) = applied
                .clone()
                .and_then(|listed| roster.enrol(&listed).map_err(|e| e.to_string()))
            {
                tracing::error!(%error, "keeping the workers as they are");
            }
        }
        previous = current;
    }
}
