//! Connections to either database, on which no call waits for long.

mod dialect;
mod schema;
mod statement;
mod writer;

use std::time::Duration;

use dialect::SqlDialect;
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{Any, AnyPool, ConnectOptions, Connection, Executor, FromRow, Transaction};
pub(crate) use statement::{Statement, sql};
use tokio::sync::OnceCell;
use writer::BatchWriter;

use crate::{Error, Location, Result};

/// The longest that one read or one transaction may take.
const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Database {
    dialect: &'static SqlDialect,
    readers: AnyPool,
    writers: AnyPool,
    writer: BatchWriter,
    /// Set by the first call that reaches the database.
    migrated: OnceCell<()>,
}

/// What a query's row is read as: a tuple of its columns.
pub(crate) trait DatabaseRow: for<'r> FromRow<'r, AnyRow> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, AnyRow> + Send + Unpin> DatabaseRow for T {}

impl Database {
    /// Connects only when first used.
    pub(crate) fn new(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (dialect, url) = SqlDialect::prepare(location)?;
        let pool = |size| {
            AnyPoolOptions::new()
                .max_connections(size)
                .acquire_timeout(CONNECT_TIMEOUT)
                .test_before_acquire(dialect.is_remote)
                .after_connect(|connection, _| {
                    Box::pin(async { connection.execute(dialect.session).await.map(drop) })
                })
                // Each connection would otherwise keep room for the largest response that it ever carried.
                .after_release(|connection, _| {
                    connection.shrink_buffers();
                    Box::pin(async { Ok(true) })
                })
                .connect_lazy(&url)
                .map_err(Error::database)
        };
        let (readers, writers) = (pool(dialect.readers)?, pool(dialect.writers)?);
        let writer = BatchWriter::spawn(writers.clone(), dialect);
        Ok(Self {
            dialect,
            readers,
            writers,
            writer,
            migrated: OnceCell::new(),
        })
    }

    pub(crate) async fn rows<R: DatabaseRow>(&self, statement: Statement) -> Result<Vec<R>> {
        self.in_time(async { statement.rows(&self.readers).await })
            .await
    }

    /// Commits the statements together. The first is a guard: if it changes no row, the rest are left out, and the
    /// result is false.
    pub(crate) async fn write(&self, statements: Vec<Statement>) -> Result<bool> {
        self.in_time(self.writer.write(statements)).await
    }

    /// Runs one statement ahead of the writes that are queued.
    pub(crate) async fn write_now(&self, statement: Statement) -> Result<bool> {
        self.in_time(statement.run(&self.writers)).await
    }

    /// Begins a transaction while no other of its kind is open on any server. Use it [`in_time`](Self::in_time).
    pub(crate) async fn exclusive(&self) -> Result<Transaction<'static, Any>> {
        self.writers
            .begin_with(self.dialect.begin_exclusive)
            .await
            .map_err(Error::database)
    }

    /// Does work on a database that is migrated, and gives up on one that hangs.
    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        within_timeout(async {
            if !self.migrated.initialized() {
                self.probe().await.map_err(Error::database)?;
                self.migrated
                    .get_or_try_init(|| schema::migrate(self))
                    .await?;
            }
            work.await
        })
        .await
    }

    /// Connects outside the pools, which would try again until they time out, and hide the cause.
    async fn probe(&self) -> sqlx::Result<()> {
        let mut connection = self.readers.connect_options().connect().await?;
        connection.execute(self.dialect.session).await?;
        connection.close().await
    }

    pub(crate) async fn close(&self) {
        let close = async {
            self.readers.close().await;
            self.writers.close().await;
        };
        _ = tokio::time::timeout(CONNECT_TIMEOUT, close).await;
    }
}

async fn within_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let too_slow = |_| Error::Unavailable(format!("no answer in {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, work)
        .await
        .map_err(too_slow)?
}
