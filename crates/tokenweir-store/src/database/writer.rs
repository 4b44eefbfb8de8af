//! The queue of writes. Those that wait together share a transaction, and so one flush to disk.

use std::slice;
use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{ConnectionPool, Disk, Room, SqlDialect, Statement, TIMEOUT, Transaction, within};
use crate::{Error, Result};

pub(super) struct BatchWriter(mpsc::Sender<Write>);

/// Statements that are committed together, and the room that they need.
pub(super) struct Changes {
    statements: Vec<Statement>,
    pub(super) bytes: u64,
    room: Room,
}

struct Write {
    changes: Changes,
    done: oneshot::Sender<Result<bool>>,
}

struct Committer {
    pool: ConnectionPool,
    dialect: &'static SqlDialect,
    disk: Option<Arc<Disk>>,
}

impl Changes {
    pub(super) fn new(statements: Vec<Statement>, room_for: impl FnOnce(u64) -> Room) -> Self {
        let bytes = statements.iter().map(Statement::blob_bytes).sum();
        Self {
            statements,
            bytes,
            room: room_for(bytes),
        }
    }
}

impl Write {
    /// A caller that gave up has told its client that nothing was stored.
    fn is_awaited(&self) -> bool {
        !self.done.is_closed()
    }
}

impl BatchWriter {
    pub(super) fn spawn(
        pool: ConnectionPool,
        dialect: &'static SqlDialect,
        disk: Option<Arc<Disk>>,
    ) -> Self {
        let (lanes, batch_size) = (dialect.lanes as usize, dialect.batch as usize);
        let (sender, mut queue) = mpsc::channel(lanes * batch_size);
        let lanes = Arc::new(Semaphore::new(lanes));
        let committer = Arc::new(Committer {
            pool,
            dialect,
            disk,
        });
        tokio::spawn(async move {
            while let Ok(lane) = lanes.clone().acquire_owned().await {
                let mut batch = Vec::new();
                if queue.recv_many(&mut batch, batch_size).await == 0 {
                    break;
                }
                let committer = committer.clone();
                tokio::spawn(async move {
                    committer.settle(batch).await;
                    drop(lane);
                });
            }
        });
        Self(sender)
    }

    pub(super) async fn write(&self, changes: Changes) -> Result<bool> {
        let (done, result) = oneshot::channel();
        _ = self.0.send(Write { changes, done }).await;
        result
            .await
            .unwrap_or_else(|_| Err(Error::Failed("the store is closed".into())))
    }
}

impl Committer {
    async fn settle(&self, mut batch: Vec<Write>) {
        batch.retain(Write::is_awaited);
        match within(TIMEOUT, self.commit(&batch)).await {
            Ok(results) => batch
                .into_iter()
                .zip(results)
                .for_each(|(write, result)| _ = write.done.send(Ok(result))),
            Err(error @ Error::Unavailable(_)) => batch
                .into_iter()
                .for_each(|write| _ = write.done.send(Err(error.clone()))),
            // One write must not fail the others. This also retries a write that lost a race with a removal.
            Err(_) => {
                for write in batch {
                    let result = within(TIMEOUT, self.commit(slice::from_ref(&write))).await;
                    _ = write.done.send(result.map(|results| results[0]));
                }
            }
        }
    }

    async fn commit(&self, batch: &[Write]) -> Result<Vec<bool>> {
        self.check_room(batch).await?;
        let mut transaction = self.pool.begin(self.dialect.begin).await?;
        let mut results = Vec::with_capacity(batch.len());
        for write in batch {
            let statements = &write.changes.statements;
            // Its caller may have given up while a connection was made.
            results.push(write.is_awaited() && run_guarded(statements, &mut transaction).await?);
        }
        transaction.commit().await?;
        Ok(results)
    }

    async fn check_room(&self, batch: &[Write]) -> Result<()> {
        let rooms = batch.iter().map(|write| write.changes.room);
        match (&self.disk, rooms.reduce(Room::and)) {
            (Some(disk), Some(room)) => disk.check_room(room).await,
            _ => Ok(()),
        }
    }
}

async fn run_guarded(statements: &[Statement], transaction: &mut Transaction) -> Result<bool> {
    for (index, statement) in statements.iter().enumerate() {
        if !transaction.run(statement).await? && index == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
