//! Cancelling and deleting.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::database::{Transaction, UPKEEP, sql};
use crate::read::ResponseState;
use crate::{Error, Result, SharedStore, Store};

const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

impl Store {
    /// Has the server that makes a response cancel it, and waits until it has ended. One that had ended stays as it is.
    pub async fn cancel(&self, owner: &str, id: &str) -> Result<()> {
        if self.standing(owner, id).await?.state != ResponseState::Running {
            return Ok(());
        }
        let SharedStore {
            database,
            settings,
            active_responses,
            ..
        } = &*self.shared;
        if let Some(active) = active_responses.lock().get(id) {
            active.cancel.cancel();
        }
        let ask = sql!(
            "UPDATE responses SET cancel_asked = 1 WHERE id = $1 AND state = 'running'",
            id
        );
        database.write_state(owner, ask).await?;

        // If its server is dead, it ends when that is noticed.
        let deadline = Instant::now() + settings.lease * 2 + settings.patience;
        let mut pause = FIRST_POLL;
        while self.standing(owner, id).await?.state == ResponseState::Running {
            if Instant::now() > deadline {
                return Err(Error::Unavailable(
                    "the server that makes the response has not stopped it".into(),
                ));
            }
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
        Ok(())
    }

    /// Deletes a response, after cancelling it if need be. Its input and output items stay for as long as a later
    /// response has them in its conversation.
    pub async fn delete(&self, owner: &str, id: &str) -> Result<()> {
        self.cancel(owner, id).await?;
        let ids = [id.to_owned()];
        // A second try sees the response that began to use the same turn or echo during the first.
        match self.shared.remove(owner, &ids).await {
            Err(Error::Failed(_)) => self.shared.remove(owner, &ids).await,
            result => result,
        }
    }
}

impl SharedStore {
    /// Passes on the cancellations that other servers were asked for.
    pub(crate) async fn notice_cancellations(&self) -> Result<()> {
        if self.active_responses.lock().is_empty() {
            return Ok(());
        }
        let query = sql!(
            "SELECT id FROM responses WHERE server = $1 AND state = 'running' AND cancel_asked = 1",
            &self.server
        );
        let ids: Vec<(String,)> = self.database.rows(UPKEEP, query).await?;
        let active_responses = self.active_responses.lock();
        ids.iter()
            .filter_map(|(id,)| active_responses.get(id))
            .for_each(|active| active.cancel.cancel());
        Ok(())
    }

    /// Removals exclude each other: two at once could each leave a turn or an echo to the other.
    pub(crate) async fn remove(&self, owner: &str, ids: &[String]) -> Result<()> {
        let remove = |transaction| remove_responses(ids, transaction);
        self.database.remove(owner, remove).await?;
        if let Some(disk) = self.database.disk()
            && disk.is_nearly_full()
        {
            let _the_upkeep_tries_again = disk.give_space_back().await;
        }
        self.has_shrunk.notify_one();
        Ok(())
    }
}

async fn remove_responses(ids: &[String], mut transaction: Transaction) -> Result<()> {
    for id in ids {
        remove_response(id, &mut transaction).await?;
        remove_unused_turns(id, &mut transaction).await?;
    }
    transaction.commit().await
}

async fn remove_response(id: &str, transaction: &mut Transaction) -> Result<()> {
    let digests = sql!("SELECT digest FROM response_echoes WHERE response = $1", id);
    let digests: Vec<(String,)> = transaction.rows(&digests).await?;
    let response = sql!("DELETE FROM responses WHERE id = $1", id);
    transaction.run(&response).await?;
    for (digest,) in &digests {
        let unused = sql!(
            "DELETE FROM echoes WHERE digest = $1 AND NOT EXISTS (SELECT 1 FROM response_echoes WHERE digest = $1)",
            digest
        );
        transaction.run(&unused).await?;
    }
    Ok(())
}

/// Removes a response's turn, and each before it in the chain, up to the first that something else needs.
async fn remove_unused_turns(id: &str, transaction: &mut Transaction) -> Result<()> {
    let unused = sql!(
        "WITH RECURSIVE unused (id, previous) AS (
             SELECT id, previous FROM turns WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM turns WHERE previous = $1)
             UNION ALL
             SELECT earlier.id, earlier.previous FROM unused JOIN turns AS earlier ON earlier.id = unused.previous
             WHERE NOT EXISTS (SELECT 1 FROM responses WHERE id = earlier.id)
               AND NOT EXISTS (SELECT 1 FROM turns WHERE previous = earlier.id AND id <> unused.id)
         )
         DELETE FROM turns WHERE id IN (SELECT id FROM unused)",
        id
    );
    transaction.run(&unused).await.map(drop)
}
