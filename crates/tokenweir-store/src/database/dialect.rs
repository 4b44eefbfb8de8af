//! All that differs between SQLite and PostgreSQL in how they are spoken to.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::Path;

use url::Url;

use crate::location::DatabaseAddress;
use crate::{Error, Location, Result};

pub(super) struct SqlDialect {
    /// Run on each new connection.
    pub(super) session: &'static str,
    pub(super) begin: &'static str,
    pub(super) begin_exclusive: &'static str,
    pub(super) blob: &'static str,
    /// Whether an idle connection may have been lost.
    pub(super) is_remote: bool,
    pub(super) readers: u32,
    pub(super) writers: u32,
    /// How many of the writers serve the queue, and how many writes each may commit at once.
    pub(super) lanes: usize,
    pub(super) batch: usize,
}

/// It has one writer at a time, so writes that wait together share a commit.
const SQLITE: SqlDialect = SqlDialect {
    session: "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
              PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576",
    begin: "BEGIN IMMEDIATE",
    begin_exclusive: "BEGIN IMMEDIATE",
    blob: "BLOB",
    is_remote: false,
    readers: 4,
    writers: 1,
    lanes: 1,
    batch: 64,
};

const POSTGRES: SqlDialect = SqlDialect {
    // A host that vanishes in the middle of a transaction must not keep its locks.
    session: "SET idle_in_transaction_session_timeout = '20s'; SET client_min_messages = warning",
    begin: "BEGIN",
    // The key is "tokenwei" in ASCII.
    begin_exclusive: "BEGIN; SELECT pg_advisory_xact_lock(8390042714203710825)",
    blob: "BYTEA",
    is_remote: true,
    readers: 6,
    writers: 10,
    lanes: 8,
    batch: 1,
};

impl SqlDialect {
    /// The dialect and the driver's URL for a location. An SQLite file is created if it is missing.
    pub(super) fn prepare(location: &Location) -> Result<(&'static Self, String)> {
        match &location.0 {
            DatabaseAddress::Postgres(url) => Ok((&POSTGRES, url.to_string())),
            DatabaseAddress::Sqlite(path) => {
                create_private(path)?;
                let url = Url::from_file_path(path)
                    .map_err(|()| Error::Location("the path is not valid".into()))?;
                Ok((&SQLITE, format!("sqlite://{}", url.path())))
            }
        }
    }
}

/// SQLite would let every user of the machine read the conversations.
fn create_private(path: &Path) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(Error::file(folder))?;
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::file(path)(error)),
        _ => Ok(()),
    }
}
