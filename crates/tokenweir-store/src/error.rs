//! What can go wrong.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why the store did not do what was asked. No message holds a password or a response's text.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The owner has no such response: it never existed, is another's, was deleted or has expired.
    #[error("no such response is stored")]
    NotFound,
    /// The response cannot be continued, since it has not ended.
    #[error("the response is still in progress")]
    InProgress,
    /// The response cannot be continued, since its chain would take too much memory.
    #[error(
        "the stored conversation is over the limit of {} bytes",
        crate::read::MAX_CONVERSATION_BYTES
    )]
    TooLong,
    /// The response cannot be followed, since its events are not kept.
    #[error(
        "only a response that was created with `background` and `stream` can be streamed again"
    )]
    NoEvents,
    /// The response already has another ending, as when the other servers took this one for dead.
    #[error("the response was given up while this server could not reach the store")]
    Abandoned,
    /// The location cannot be understood.
    #[error("{0}")]
    Location(String),
    /// A later release has migrated the database.
    #[error(
        "the store has schema version {found}, but this tokenweir knows only versions up to {known}: \
         upgrade tokenweir, or give it another store"
    )]
    #[non_exhaustive]
    NewerSchema {
        /// The database's version.
        found: i64,
        /// This release's version.
        known: i64,
    },
    /// A file or folder of an SQLite store cannot be used.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// Which one.
        path: PathBuf,
        /// Why not.
        cause: Arc<io::Error>,
    },
    /// The database is down, busy or too slow, for now.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database refused, or what it holds cannot be read.
    #[error("the database failed: {0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File {
            path: path.into(),
            cause: Arc::new(cause),
        }
    }

    /// The parser's own message could quote the text.
    pub(crate) fn json(error: serde_json::Error) -> Self {
        Self::Failed(format!(
            "a response's JSON is damaged at column {}",
            error.column()
        ))
    }

    pub(crate) fn database(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::PoolTimedOut => {
                Self::Unavailable("no connection could be had in time".into())
            }
            sqlx::Error::Io(cause) => Self::Unavailable(cause.to_string()),
            sqlx::Error::Database(cause)
                if cause.code().is_some_and(|code| is_transient(&code)) =>
            {
                Self::Unavailable(cause.message().into())
            }
            sqlx::Error::Database(cause) => Self::Failed(cause.message().into()),
            _ => Self::Failed(error.to_string()),
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// PostgreSQL's codes have five characters, and SQLite's are shorter numbers with the class in the low byte.
fn is_transient(code: &str) -> bool {
    // A lost connection, a read-only standby, a deadlock, a lack of resources, a shutdown.
    const POSTGRES_CLASSES: [&str; 5] = ["08", "25", "40", "53", "57"];
    // Busy, locked, full.
    const SQLITE_CLASSES: [u16; 3] = [5, 6, 13];
    match code.len() {
        5 => POSTGRES_CLASSES.iter().any(|class| code.starts_with(class)),
        _ => code
            .parse()
            .is_ok_and(|code: u16| SQLITE_CLASSES.contains(&(code & 0xFF))),
    }
}
