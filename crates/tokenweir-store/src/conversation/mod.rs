//! Conversations: lists of items that outlast the responses that add to them.

mod items;

use bytes::Bytes;
use rand::distr::{Alphanumeric, SampleString};

pub(crate) use self::items::ItemRange;
pub use self::items::{ItemOrder, ItemPage};
use crate::attachments::Attachments;
use crate::chain::MAX_CONVERSATION_BYTES;
use crate::database::{Statement, sql};
use crate::packing::{items_in, output_of};
use crate::remove::Removal;
use crate::{Error, Result, Store, now};

/// A conversation, as it was when it was found. It expires once it has not changed for the store's retention.
#[derive(Clone)]
pub struct StoredConversation {
    store: Store,
    owner: String,
    id: String,
    created_at: i64,
    metadata: Vec<u8>,
    pub(crate) last_position: i64,
}

/// Items for the end of a conversation.
pub(crate) struct NewItems<'a> {
    /// Names their rows, so that a write that is tried again adds nothing twice.
    pub(crate) batch: &'a str,
    /// JSON lists.
    pub(crate) lists: &'a [&'a [u8]],
    pub(crate) token_ids: &'a [u8],
}

impl Store {
    /// Stores a conversation under a new id, with a JSON object of metadata and a JSON list of items.
    #[doc(hidden)]
    pub async fn create_conversation(
        &self,
        owner: &str,
        metadata: &[u8],
        items: &[u8],
    ) -> Result<StoredConversation> {
        let mut conversation = StoredConversation {
            store: self.clone(),
            owner: owner.into(),
            id: format!("conv_{}", random_name()),
            created_at: now(),
            metadata: metadata.into(),
            last_position: 0,
        };
        let create = sql!(
            "INSERT INTO conversations (id, owner, created_at, expires_at, last_position, metadata)
             VALUES ($1, $2, $3, $4, 0, $5)",
            &conversation.id,
            owner,
            conversation.created_at,
            self.shared.expiry(),
            metadata.to_vec(),
        );
        conversation.write_items(vec![create], items).await?;
        conversation.last_position = items_in(items)?.len() as i64;
        Ok(conversation)
    }

    /// Every request for a conversation comes through here, so none reaches one that is another's or has expired.
    #[doc(hidden)]
    pub async fn find_conversation(&self, owner: &str, id: &str) -> Result<StoredConversation> {
        let query = sql!(
            "SELECT created_at, last_position, metadata FROM conversations
             WHERE id = $1 AND owner = $2 AND expires_at > $3",
            id,
            owner,
            now(),
        );
        let row = self.shared.database.rows(owner, query).await?.pop();
        let (created_at, last_position, metadata) = row.ok_or(Error::NoConversation)?;
        Ok(StoredConversation {
            store: self.clone(),
            owner: owner.into(),
            id: id.into(),
            created_at,
            metadata,
            last_position,
        })
    }
}

impl StoredConversation {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When it was created, in Unix seconds.
    pub fn created_at(&self) -> u64 {
        self.created_at.cast_unsigned() / 1000
    }

    /// A JSON object.
    pub fn metadata(&self) -> &[u8] {
        &self.metadata
    }

    /// Replaces its metadata.
    pub async fn set_metadata(&mut self, metadata: Vec<u8>) -> Result<()> {
        let shared = &self.store.shared;
        let update = sql!(
            "UPDATE conversations SET metadata = $2, expires_at = $3 WHERE id = $1",
            &self.id,
            metadata.clone(),
            shared.expiry(),
        );
        if !shared.database.write(&self.owner, vec![update]).await? {
            return Err(Error::NoConversation);
        }
        shared.note_growth(metadata.len());
        self.metadata = metadata;
        Ok(())
    }

    /// Adds a JSON list of items at its end. It is [`Error::TooLong`] if no response could then read it.
    pub async fn add_items(&self, items: &[u8]) -> Result<()> {
        if self.history().await?.bytes() + items.len() > MAX_CONVERSATION_BYTES as usize {
            return Err(Error::TooLong);
        }
        self.write_items(Vec::new(), items).await
    }

    /// Adds the input, a JSON list, and the output of a `Response` object that is not itself stored. If the conversation
    /// was deleted meanwhile, they are gone with it. `token_ids` are [those to keep](crate::Recording::keep_token_ids).
    pub async fn add_response(&self, input: &[u8], body: &[u8], token_ids: &[u8]) -> Result<()> {
        let items = NewItems {
            batch: &random_name(),
            lists: &[input, output_of(body)?.as_bytes()],
            token_ids,
        };
        let shared = &self.store.shared;
        let write = || async {
            let statements = self.additions(&items)?;
            shared.database.write(&self.owner, statements).await
        };
        shared.retry(write).await?;
        shared.note_growth(input.len() + body.len() + token_ids.len());
        Ok(())
    }

    /// Deletes each item that has this id.
    pub async fn delete_item(&self, id: &str) -> Result<()> {
        self.item(id).await?;
        let removal = Removal::Item {
            conversation: self.id.clone(),
            id_digest: id_digest(id),
        };
        self.store.shared.remove_one(&self.owner, removal).await
    }

    /// Deletes it with its items.
    pub async fn delete(self) -> Result<()> {
        let removal = Removal::Conversation(self.id);
        self.store.shared.remove_one(&self.owner, removal).await
    }

    async fn write_items(&self, mut statements: Vec<Statement>, list: &[u8]) -> Result<()> {
        statements.extend(self.additions(&NewItems {
            batch: &random_name(),
            lists: &[list],
            token_ids: &[],
        })?);
        let shared = &self.store.shared;
        if !shared.database.write_new(&self.owner, statements).await? {
            return Err(Error::NoConversation);
        }
        shared.note_growth(self.metadata.len() + list.len());
        Ok(())
    }

    /// The first statement locks the conversation, so the items of two writes never interleave. If the conversation is
    /// gone, none of them changes a row.
    pub(crate) fn additions(&self, new: &NewItems) -> Result<Vec<Statement>> {
        let mut items = Vec::new();
        for list in new.lists {
            items.extend(items_in(list)?);
        }
        let mut statements = vec![sql!(
            "UPDATE conversations SET last_position = last_position + $2, expires_at = $3 WHERE id = $1",
            &self.id,
            items.len() as i64,
            self.store.shared.expiry(),
        )];
        let mut attachments = Attachments::of(&self.owner);
        for (index, (id, item)) in items.iter().enumerate() {
            let row = format!("{}/{index}", new.batch);
            let later_items = items.len() - 1 - index;
            let token_ids = if later_items == 0 { new.token_ids } else { &[] };
            statements.push(sql!(
                "INSERT INTO conversation_items (id, conversation, ordinal, id_digest, item, token_ids)
                 SELECT $2, id, last_position - $3, $4, $5, $6 FROM conversations WHERE id = $1
                 ON CONFLICT DO NOTHING",
                &self.id,
                &row,
                later_items as i64,
                &id_digest(id.as_deref().unwrap_or_default()),
                attachments.detach(&row, &Bytes::copy_from_slice(item.as_bytes())),
                token_ids.to_vec(),
            ));
        }
        statements.extend(attachments.into_statements());
        Ok(statements)
    }
}

/// An item's id is a client's text, which may be too long for an index or hold a NUL.
fn id_digest(id: &str) -> String {
    blake3::hash(id.as_bytes()).to_hex()[..32].to_owned()
}

fn random_name() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 24)
}
