//! Where a store is.

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

use sqlx::sqlite::SqliteConnectOptions;
use url::Url;

use crate::{Error, Result};

/// An SQLite file or a PostgreSQL database, parsed from `sqlite:PATH`, a plain path or `postgres://…`.
///
/// It is shown without its user, password and parameters.
#[derive(Clone)]
pub struct Location(pub(crate) DatabaseAddress);

#[derive(Clone)]
pub(crate) enum DatabaseAddress {
    /// An absolute path.
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Location {
    /// The file `tokenweir/responses.db` in the user's data folder.
    pub fn in_data_folder() -> Result<Self> {
        let folder =
            dirs::data_local_dir().ok_or_else(|| invalid("this user has no data folder"))?;
        Self::file(&folder.join("tokenweir").join("responses.db"))
    }

    fn file(path: &Path) -> Result<Self> {
        Ok(Self(DatabaseAddress::Sqlite(
            path::absolute(path).map_err(Error::file(path))?,
        )))
    }

    fn sqlite(url: &str) -> Result<Self> {
        if url.contains(":memory:") || url.contains("mode=memory") {
            return Err(invalid("an SQLite store must be a file"));
        }
        let options =
            SqliteConnectOptions::from_str(url).map_err(|error| invalid(error.to_string()))?;
        Self::file(options.get_filename())
    }

    fn postgres(url: &str) -> Result<Self> {
        const HINT: &str =
            "characters such as `/`, `?` and `#` in a password must be percent-encoded";
        let url = Url::parse(url)
            .map_err(|error| invalid(format!("the PostgreSQL URL is wrong ({error}); {HINT}")))?;
        // Part of a password would be taken for the host or the database, and shown.
        let keys = url.query_pairs().map(|(key, _)| key).collect::<String>();
        if url.fragment().is_some() || url.path().contains('@') || keys.contains('@') {
            return Err(invalid(format!("the PostgreSQL URL is wrong; {HINT}")));
        }
        Ok(Self(DatabaseAddress::Postgres(url)))
    }
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::Location(problem.into())
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some(("sqlite", _)) => Self::sqlite(text),
            Some(("postgres" | "postgresql", _)) => Self::postgres(text),
            _ if text.is_empty() || text.contains("://") || text.contains("password=") => {
                Err(invalid(
                    "a store is `sqlite:PATH`, a file's path, or `postgres://USER:PASSWORD@HOST/DATABASE`",
                ))
            }
            _ => Self::file(Path::new(text)),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            DatabaseAddress::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            DatabaseAddress::Postgres(url) => {
                write!(
                    f,
                    "postgres://{}",
                    &url[url::Position::BeforeHost..url::Position::AfterPath]
                )
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
