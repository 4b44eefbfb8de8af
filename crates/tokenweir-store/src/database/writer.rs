//! The queue of writes. Those that wait together share a transaction, and so one flush to disk.

use std::slice;
use std::sync::Arc;

use sqlx::{AnyConnection, AnyPool};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{SqlDialect, Statement, within_timeout};
use crate::{Error, Result};

pub(super) struct BatchWriter(mpsc::Sender<Write>);

struct Write {
    statements: Vec<Statement>,
    done: oneshot::Sender<Result<bool>>,
}

impl Write {
    /// A caller that gave up has told its client that nothing was stored.
    fn is_awaited(&self) -> bool {
        !self.done.is_closed()
    }
}

impl BatchWriter {
    pub(super) fn spawn(pool: AnyPool, dialect: &'static SqlDialect) -> Self {
        let (sender, mut queue) = mpsc::channel(dialect.lanes * dialect.batch);
        let lanes = Arc::new(Semaphore::new(dialect.lanes));
        tokio::spawn(async move {
            while let Ok(lane) = lanes.clone().acquire_owned().await {
                let mut batch = Vec::new();
                if queue.recv_many(&mut batch, dialect.batch).await == 0 {
                    break;
                }
                let pool = pool.clone();
                tokio::spawn(async move {
                    settle(batch, &pool, dialect).await;
                    drop(lane);
                });
            }
        });
        Self(sender)
    }

    pub(super) async fn write(&self, statements: Vec<Statement>) -> Result<bool> {
        let (done, result) = oneshot::channel();
        _ = self.0.send(Write { statements, done }).await;
        result
            .await
            .unwrap_or_else(|_| Err(Error::Failed("the store is closed".into())))
    }
}

async fn settle(mut batch: Vec<Write>, pool: &AnyPool, dialect: &SqlDialect) {
    batch.retain(Write::is_awaited);
    match commit(&batch, pool, dialect).await {
        Ok(results) => batch
            .into_iter()
            .zip(results)
            .for_each(|(write, result)| _ = write.done.send(Ok(result))),
        Err(error) if error.is_transient() => batch
            .into_iter()
            .for_each(|write| _ = write.done.send(Err(error.clone()))),
        // One write must not fail the others. This also retries a write that lost a race with a removal.
        Err(_) => {
            for write in batch {
                let result = commit(slice::from_ref(&write), pool, dialect).await;
                _ = write.done.send(result.map(|results| results[0]));
            }
        }
    }
}

async fn commit(batch: &[Write], pool: &AnyPool, dialect: &SqlDialect) -> Result<Vec<bool>> {
    within_timeout(async {
        let mut transaction = pool
            .begin_with(dialect.begin)
            .await
            .map_err(Error::database)?;
        let mut results = Vec::with_capacity(batch.len());
        for write in batch {
            // Its caller may have given up while a connection was made.
            results.push(
                write.is_awaited() && run_guarded(&write.statements, &mut transaction).await?,
            );
        }
        transaction.commit().await.map_err(Error::database)?;
        Ok(results)
    })
    .await
}

async fn run_guarded(statements: &[Statement], connection: &mut AnyConnection) -> Result<bool> {
    for (index, statement) in statements.iter().enumerate() {
        if !statement.run(&mut *connection).await? && index == 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
