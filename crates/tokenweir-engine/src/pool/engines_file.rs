//! The file that lists workers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{PoolError, Roster};
use crate::EngineAddress;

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
    loop {
        tokio::time::sleep(roster.options.health_interval / 4).await;
        let current = read(&path).await.map_err(|error| error.to_string());
        // A file that is being written in place is empty or cut short for a moment, so it must read alike twice.
        if current == previous && current != applied {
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
