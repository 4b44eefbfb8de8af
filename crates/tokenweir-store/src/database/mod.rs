//! Either database, shared fairly among owners. No call waits long on one that is down.

mod dialect;
mod disk;
mod pool;
mod queue;
mod schema;
mod statement;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use dialect::{POSTGRES, SQLITE, SqlDialect};
use disk::{Disk, Room};
pub(crate) use pool::Transaction;
use pool::{ConnectionPool, DatabaseRow};
use queue::{WorkQueue, within};
pub(crate) use statement::{Statement, sql};
use tokio::sync::OnceCell;
use writer::{BatchWriter, Changes};

use crate::location::DatabaseAddress;
use crate::{Error, Location, Result};

/// The owner of the store's own work, which takes its turns like any other.
pub(crate) const UPKEEP: &str = "\0upkeep";

/// The longest that one read or one transaction may take.
const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A write takes one more turn for each so many bytes, so that a commit holds few large ones.
const BYTES_FOR_A_TURN: u64 = 256 << 10;

pub(crate) struct Database {
    dialect: &'static SqlDialect,
    readers: ConnectionPool,
    writers: ConnectionPool,
    writer: BatchWriter,
    reads: WorkQueue,
    writes: WorkQueue,
    removals: WorkQueue,
    /// That of an SQLite file.
    disk: Option<Arc<Disk>>,
    /// Set by the first call that reaches the database.
    migrated: OnceCell<()>,
}

impl Database {
    /// Connects only when first used. An SQLite file is created if it is missing.
    pub(crate) fn new(Location(address): &Location) -> Result<Self> {
        let dialect = match address {
            DatabaseAddress::Sqlite(_) => &SQLITE,
            DatabaseAddress::Postgres(_) => &POSTGRES,
        };
        let writers = ConnectionPool::new(address, dialect.writers)?;
        let disk = match (address, &writers) {
            (DatabaseAddress::Sqlite(path), ConnectionPool::Sqlite(writer)) => {
                disk::create_private(path)?;
                Some(Arc::new(Disk::new(path, writer.clone())?))
            }
            _ => None,
        };
        Ok(Self {
            dialect,
            readers: ConnectionPool::new(address, dialect.readers)?,
            writer: BatchWriter::spawn(writers.clone(), dialect, disk.clone()),
            writers,
            reads: WorkQueue::new(dialect.readers, TIMEOUT),
            writes: WorkQueue::new(dialect.lanes * dialect.batch, TIMEOUT),
            removals: WorkQueue::new(1, TIMEOUT),
            disk,
            migrated: OnceCell::new(),
        })
    }

    pub(crate) fn disk(&self) -> Option<&Disk> {
        self.disk.as_deref()
    }

    pub(crate) async fn rows<R: DatabaseRow>(
        &self,
        owner: &str,
        statement: Statement,
    ) -> Result<Vec<R>> {
        self.migrate().await?;
        self.reads
            .run(owner, 1, self.readers.rows(&statement))
            .await
    }

    /// The bytes that are in use.
    pub(crate) async fn size(&self) -> Result<u64> {
        let query = Statement {
            text: self.dialect.size,
            arguments: Vec::new(),
        };
        let rows: Vec<(i64,)> = self.rows(UPKEEP, query).await?;
        Ok(rows.iter().map(|(size,)| size.cast_unsigned()).sum())
    }

    /// Commits the statements together. The first is a guard: if it changes no row, the rest are left out, and the
    /// result is false.
    pub(crate) async fn write(&self, owner: &str, statements: Vec<Statement>) -> Result<bool> {
        self.queue_write(owner, Changes::new(statements, Room::to_write))
            .await
    }

    /// The same for a new response, which is the first to be refused as a disk fills.
    pub(crate) async fn write_new(&self, owner: &str, statements: Vec<Statement>) -> Result<bool> {
        self.queue_write(owner, Changes::new(statements, Room::to_begin))
            .await
    }

    /// The same for the ending of a response that has so much input.
    pub(crate) async fn write_ending(
        &self,
        owner: &str,
        statements: Vec<Statement>,
        input_bytes: usize,
    ) -> Result<bool> {
        let room_for = |bytes| Room::to_end(bytes, input_bytes as u64);
        self.queue_write(owner, Changes::new(statements, room_for))
            .await
    }

    /// Changes a response's state. A removal may wait for that, so it works on a full disk.
    pub(crate) async fn write_state(&self, owner: &str, statement: Statement) -> Result<bool> {
        match self.write(owner, vec![statement.clone()]).await {
            Err(Error::Full) => {
                self.release_reserve();
                self.write(owner, vec![statement]).await
            }
            result => result,
        }
    }

    async fn queue_write(&self, owner: &str, changes: Changes) -> Result<bool> {
        self.migrate().await?;
        let turns = u32::try_from(1 + changes.bytes / BYTES_FOR_A_TURN).unwrap_or(u32::MAX);
        self.writes
            .run(owner, turns, self.writer.write(changes))
            .await
    }

    /// Runs one statement ahead of all that is queued.
    pub(crate) async fn run_now<R: DatabaseRow>(&self, statement: Statement) -> Result<Vec<R>> {
        self.migrate().await?;
        within(TIMEOUT, async {
            let mut transaction = self.writers.begin(self.dialect.begin).await?;
            let rows = transaction.rows(&statement).await?;
            transaction.commit().await?;
            Ok(rows)
        })
        .await
    }

    /// Commits a removal while no other is under way on any server. It works on a full disk.
    pub(crate) async fn remove<F>(&self, owner: &str, work: impl Fn(Transaction) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        self.migrate().await?;
        let work = &work;
        let attempt = |begin| async move { work(self.writers.begin(begin).await?).await };
        let attempts = async {
            match attempt(self.dialect.begin_exclusive).await {
                Err(Error::Full) => {
                    self.release_reserve();
                    attempt(self.dialect.begin_exclusive_when_full).await
                }
                result => result,
            }
        };
        self.removals.run(owner, 1, attempts).await
    }

    fn release_reserve(&self) {
        if let Some(disk) = self.disk() {
            disk.release_reserve();
        }
    }

    async fn migrate(&self) -> Result<()> {
        if self.migrated.initialized() {
            return Ok(());
        }
        let first_use = Box::pin(async {
            self.readers.probe().await.map_err(Error::database)?;
            let migrated = self.migrated.get_or_try_init(|| schema::migrate(self));
            migrated.await.copied()
        });
        within(TIMEOUT, first_use).await
    }

    pub(crate) async fn close(&self) {
        let close = async {
            self.readers.close().await;
            self.writers.close().await;
        };
        _ = tokio::time::timeout(CONNECT_TIMEOUT, close).await;
    }
}
