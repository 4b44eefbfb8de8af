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
    /// The chain or the conversation cannot be continued, since it would take too much memory.
    #[error(
        "the stored conversation is over the limit of {} bytes",
        crate::chain::MAX_CONVERSATION_BYTES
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
    /// The database is down, locked or too slow, for now.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database's disk has no room for more. Reading and removing still work.
    #[error("the database's disk is full")]
    Full,
    /// The database refused, or what it holds cannot be read.
    #[error("the database failed: {0}")]
    Failed(String),
    /// The owner has no such conversation: it never existed, is another's, was deleted or has expired.
    #[error("no such conversation is stored")]
    NoConversation,
    /// The conversation has no item with that id.
    #[error("no item of the conversation has this id")]
    NoItem,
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
            sqlx::Error::Database(cause) => {
                Self::from_code(&cause.code().unwrap_or_default(), cause.message())
            }
            _ => Self::Failed(error.to_string()),
        }
    }

    fn from_code(code: &str, message: &str) -> Self {
        const FULL: [&str; 2] = ["13", "53100"];
        let lasting_refusal = POOLER_REFUSALS
            .iter()
            .find(|(words, _)| code == POOLER_CODE && message.contains(words));
        if let Some((_, advice)) = lasting_refusal {
            Self::Failed(format!("{message}; {advice}"))
        } else if FULL.contains(&code) {
            Self::Full
        } else if is_transient(code) {
            Self::Unavailable(message.into())
        } else {
            Self::Failed(message.into())
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Full)
    }
}

/// PgBouncer has this one code for all its errors. Those with these words will not pass by themselves.
const POOLER_CODE: &str = "08P01";
const POOLER_REFUSALS: [(&str, &str); 6] = [
    (
        "unsupported startup parameter",
        "take `options` out of the URL, and use `ALTER ROLE … SET search_path` in its place",
    ),
    (
        "statement pooling",
        "set PgBouncer's `pool_mode` to `transaction` or `session`",
    ),
    ("authentication failed", "see PgBouncer's `auth_file`"),
    ("no such user", "see PgBouncer's `auth_file`"),
    ("no such database", "see PgBouncer's `[databases]`"),
    ("does not exist", "see PgBouncer's `[databases]`"),
];

/// PostgreSQL's codes have five characters, and SQLite's are shorter numbers with the class in the low byte.
fn is_transient(code: &str) -> bool {
    // A lost connection, a read-only standby, a deadlock, a lack of resources, a shutdown.
    const POSTGRES_CLASSES: [&str; 5] = ["08", "25", "40", "53", "57"];
    // Busy, locked.
    const SQLITE_CLASSES: [u16; 2] = [5, 6];
    match code.len() {
        5 => POSTGRES_CLASSES.iter().any(|class| code.starts_with(class)),
        _ => code
            .parse()
            .is_ok_and(|code: u16| SQLITE_CLASSES.contains(&(code & 0xFF))),
    }
}
