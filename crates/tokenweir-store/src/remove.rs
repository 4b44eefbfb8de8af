//! Cancelling and deleting.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::database::{Transaction, UPKEEP, sql};
use crate::read::ResponseState;
use crate::{Error, Result, SharedStore, Store, attachments};

const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// What is to be removed.
pub(crate) enum Removal {
    Response(String),
    Conversation(String),
    Item {
        conversation: String,
        id_digest: String,
    },
}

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
        let removal = Removal::Response(id.to_owned());
        self.shared.remove_one(owner, removal).await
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

    pub(crate) async fn remove_one(&self, owner: &str, removal: Removal) -> Result<()> {
        let removals = [removal];
        // A second try sees the write that began to use the same turn, echo or attachment during the first.
        match self.remove(owner, &removals).await {
            Err(Error::Failed(_)) => self.remove(owner, &removals).await,
            result => result,
        }
    }

    /// Removals exclude each other: two at once could each leave a turn, an echo or an attachment to the other.
    pub(crate) async fn remove(&self, owner: &str, removals: &[Removal]) -> Result<()> {
        let remove = |transaction| remove_all(removals, transaction);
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

async fn remove_all(removals: &[Removal], mut transaction: Transaction) -> Result<()> {
    for removal in removals {
        match removal {
            Removal::Response(id) => {
                remove_response(id, &mut transaction).await?;
                remove_unused_turns(id, &mut transaction).await?;
            }
            Removal::Conversation(id) => remove_conversation(id, &mut transaction).await?,
            Removal::Item {
                conversation,
                id_digest,
            } => remove_item(conversation, id_digest, &mut transaction).await?,
        }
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
         DELETE FROM turns WHERE id IN (SELECT id FROM unused)
         RETURNING id, (SELECT count(*) FROM attachment_uses WHERE holder = turns.id)",
        id
    );
    attachments::delete_holders(unused, transaction).await
}

async fn remove_conversation(id: &str, transaction: &mut Transaction) -> Result<()> {
    // This locks it, so that no item is added between the next two statements.
    let lock = sql!("UPDATE conversations SET expires_at = 0 WHERE id = $1", id);
    transaction.run(&lock).await?;
    let items = sql!(
        "DELETE FROM conversation_items WHERE conversation = $1
         RETURNING id, (SELECT count(*) FROM attachment_uses WHERE holder = conversation_items.id)",
        id
    );
    attachments::delete_holders(items, transaction).await?;
    let conversation = sql!("DELETE FROM conversations WHERE id = $1", id);
    transaction.run(&conversation).await.map(drop)
}

async fn remove_item(
    conversation: &str,
    id_digest: &str,
    transaction: &mut Transaction,
) -> Result<()> {
    let items = sql!(
        "DELETE FROM conversation_items WHERE conversation = $1 AND id_digest = $2
         RETURNING id, (SELECT count(*) FROM attachment_uses WHERE holder = conversation_items.id)",
        conversation,
        id_digest,
    );
    attachments::delete_holders(items, transaction).await
}
