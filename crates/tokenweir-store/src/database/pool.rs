//! Connections to either database.
//!
//! On PostgreSQL, every statement is unnamed and runs in a transaction. So nothing relies on a session, and a pooler
//! such as PgBouncer may give each transaction another.

use std::time::Duration;

use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, FromRow, PgPool, Postgres, Sqlite,
    SqlitePool,
};

use super::dialect::POSTGRES;
use super::statement::{Argument, Statement};
use super::{CONNECT_TIMEOUT, TIMEOUT};
use crate::location::DatabaseAddress;
use crate::{Error, Result};

const SQLITE_SESSION: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 1048576";

#[derive(Clone)]
pub(super) enum ConnectionPool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// It is rolled back if it is dropped.
pub(crate) enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

/// What a query's row is read as: a tuple of its columns.
pub(crate) trait DatabaseRow:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T> DatabaseRow for T where
    T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

/// A driver's query, with a statement's arguments.
macro_rules! bind {
    ($query:expr, $statement:expr) => {
        $statement.arguments.iter().fold(
            $query($statement.text),
            |query, argument| match argument {
                Argument::Text(text) => query.bind(text.as_deref()),
                Argument::Integer(integer) => query.bind(*integer),
                Argument::Blob(blob) => query.bind(&blob[..]),
            },
        )
    };
}

impl ConnectionPool {
    /// Connects only when first used.
    pub(super) fn new(address: &DatabaseAddress, size: u32) -> Result<Self> {
        Ok(match address {
            DatabaseAddress::Sqlite(path) => Self::Sqlite(
                // The wait is for the one writer's other work, and not for a network.
                pool_options(size, TIMEOUT)
                    .test_before_acquire(false)
                    .after_connect(|connection: &mut sqlx::SqliteConnection, _| {
                        Box::pin(async { connection.execute(SQLITE_SESSION).await.map(drop) })
                    })
                    .connect_lazy_with(SqliteConnectOptions::new().filename(path)),
            ),
            DatabaseAddress::Postgres(url) => {
                let options = PgConnectOptions::from_url(url).map_err(Error::database)?;
                // PgBouncer refuses this setting, and no column holds a float.
                let options = options.extra_float_digits(None);
                Self::Postgres(pool_options(size, CONNECT_TIMEOUT).connect_lazy_with(options))
            }
        })
    }

    /// Connects outside the pool, which would try again until it times out, and hide the cause.
    pub(super) async fn probe(&self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(pool) => {
                let mut connection = pool.connect_options().connect().await?;
                connection.execute(SQLITE_SESSION).await?;
                connection.close().await
            }
            Self::Postgres(pool) => pool.connect_options().connect().await?.close().await,
        }
    }

    pub(super) async fn begin(&self, begin: &'static str) -> Result<Transaction> {
        let transaction = async {
            match self {
                Self::Sqlite(pool) => pool.begin_with(begin).await.map(Transaction::Sqlite),
                Self::Postgres(pool) => pool.begin_with(begin).await.map(Transaction::Postgres),
            }
        };
        // It has room for making a connection, which would swell the future of every request.
        Box::pin(transaction).await.map_err(Error::database)
    }

    pub(super) async fn rows<R: DatabaseRow>(&self, statement: &Statement) -> Result<Vec<R>> {
        if let Self::Sqlite(pool) = self {
            let query = bind!(sqlx::query_as::<Sqlite, R>, statement);
            return query.fetch_all(pool).await.map_err(Error::database);
        }
        let mut transaction = self.begin(POSTGRES.begin).await?;
        let rows = transaction.rows(statement).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    pub(super) async fn close(&self) {
        match self {
            Self::Sqlite(pool) => pool.close().await,
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

fn pool_options<DB: sqlx::Database>(size: u32, timeout: Duration) -> PoolOptions<DB> {
    PoolOptions::<DB>::new()
        .max_connections(size)
        .acquire_timeout(timeout)
        // Each connection would otherwise keep room for the largest response that it ever carried.
        .after_release(|connection, _| {
            connection.shrink_buffers();
            Box::pin(async { Ok(true) })
        })
}

impl Transaction {
    /// Returns whether the statement changed any row.
    pub(crate) async fn run(&mut self, statement: &Statement) -> Result<bool> {
        let changed = match self {
            Self::Sqlite(open) => {
                let query = bind!(sqlx::query::<Sqlite>, statement);
                let result = query.execute(&mut **open).await;
                result.map(|result| result.rows_affected())
            }
            Self::Postgres(open) => {
                let query = bind!(sqlx::query::<Postgres>, statement).persistent(false);
                let result = query.execute(&mut **open).await;
                result.map(|result| result.rows_affected())
            }
        };
        Ok(changed.map_err(Error::database)? > 0)
    }

    pub(crate) async fn rows<R: DatabaseRow>(&mut self, statement: &Statement) -> Result<Vec<R>> {
        match self {
            Self::Sqlite(open) => {
                let query = bind!(sqlx::query_as::<Sqlite, R>, statement);
                query.fetch_all(&mut **open).await
            }
            Self::Postgres(open) => {
                let query = bind!(sqlx::query_as::<Postgres, R>, statement).persistent(false);
                query.fetch_all(&mut **open).await
            }
        }
        .map_err(Error::database)
    }

    pub(super) async fn run_script(&mut self, script: String) -> Result<()> {
        let script = AssertSqlSafe(script);
        match self {
            Self::Sqlite(open) => open.execute(script).await.map(drop),
            Self::Postgres(open) => open.execute(script).await.map(drop),
        }
        .map_err(Error::database)
    }

    pub(crate) async fn commit(self) -> Result<()> {
        match self {
            Self::Sqlite(open) => open.commit().await,
            Self::Postgres(open) => open.commit().await,
        }
        .map_err(Error::database)
    }
}
