//! Reading a conversation's items. Their size is known before they are loaded.

use super::{StoredConversation, id_digest};
use crate::database::sql;
use crate::{Error, Result, Store, StoredChain};

/// The order in which items are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemOrder {
    /// The oldest first.
    Ascending,
    /// The newest first.
    Descending,
}

/// Some adjacent items of a conversation.
pub struct ItemPage<'a> {
    conversation: &'a StoredConversation,
    range: ItemRange,
    order: ItemOrder,
    bytes: usize,
    has_more: bool,
}

/// The items of a conversation from one position to another, both included.
pub(crate) struct ItemRange {
    pub(crate) conversation: String,
    pub(crate) first: i64,
    pub(crate) last: i64,
}

impl StoredConversation {
    /// All the items that it had when it was found, as what a response continues.
    pub async fn history(&self) -> Result<StoredChain<'_>> {
        let start = self.range(0, self.last_position);
        StoredChain::empty(&self.store, &self.owner)
            .starting_with(start)
            .await
    }

    /// Up to `limit` items, from the start or from after the one with an id. An unknown id is [`Error::NoItem`].
    pub async fn page(
        &self,
        order: ItemOrder,
        after: Option<&str>,
        limit: usize,
    ) -> Result<ItemPage<'_>> {
        // Where several items have the id, paging goes on after the last in its order, so it always ends.
        let (lowest, highest) = match after {
            Some(id) => self.positions_of(id).await?,
            None => (i64::MAX, 0),
        };
        let one_more = (limit as i64).saturating_add(1);
        let query = match order {
            ItemOrder::Ascending => sql!(
                "SELECT ordinal FROM conversation_items WHERE conversation = $1 AND ordinal > $2
                 ORDER BY ordinal LIMIT $3",
                &self.id,
                highest,
                one_more,
            ),
            ItemOrder::Descending => sql!(
                "SELECT ordinal FROM conversation_items WHERE conversation = $1 AND ordinal < $2
                 ORDER BY ordinal DESC LIMIT $3",
                &self.id,
                lowest,
                one_more,
            ),
        };
        let rows: Vec<(i64,)> = self.store.shared.database.rows(&self.owner, query).await?;
        let positions = rows.iter().take(limit).map(|&(position,)| position);
        let first = positions.clone().min().unwrap_or(0);
        let mut page = self.page_of(first, positions.max().unwrap_or(0)).await?;
        page.order = order;
        page.has_more = rows.len() > limit;
        Ok(page)
    }

    /// A page of the newest item that has this id.
    pub async fn item(&self, id: &str) -> Result<ItemPage<'_>> {
        let (_, newest) = self.positions_of(id).await?;
        self.page_of(newest, newest).await
    }

    async fn page_of(&self, first: i64, last: i64) -> Result<ItemPage<'_>> {
        let range = self.range(first, last);
        Ok(ItemPage {
            conversation: self,
            bytes: range.bytes(&self.store, &self.owner).await?,
            range,
            order: ItemOrder::Ascending,
            has_more: false,
        })
    }

    /// The lowest and the highest position of the items that have this id.
    async fn positions_of(&self, id: &str) -> Result<(i64, i64)> {
        let query = sql!(
            "SELECT min(ordinal), max(ordinal) FROM conversation_items WHERE conversation = $1 AND id_digest = $2",
            &self.id,
            &id_digest(id),
        );
        let rows: Vec<(Option<i64>, Option<i64>)> =
            self.store.shared.database.rows(&self.owner, query).await?;
        let positions = rows.first().and_then(|&(low, high)| low.zip(high));
        positions.ok_or(Error::NoItem)
    }

    fn range(&self, first: i64, last: i64) -> ItemRange {
        ItemRange {
            conversation: self.id.clone(),
            first,
            last,
        }
    }
}

impl ItemPage<'_> {
    /// The size of all that [`load`](Self::load) gives.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether more items follow in its order.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// The JSON of each item.
    pub async fn load(self) -> Result<Vec<Vec<u8>>> {
        let StoredConversation { store, owner, .. } = self.conversation;
        let mut items = self.range.load(store, owner).await?;
        if self.order == ItemOrder::Descending {
            items.reverse();
        }
        Ok(items)
    }
}

impl ItemRange {
    pub(crate) async fn bytes(&self, store: &Store, owner: &str) -> Result<usize> {
        let query = sql!(
            "SELECT CAST(coalesce(sum(
                 length(item) + coalesce((SELECT sum(bytes) FROM attachment_uses WHERE holder = items.id), 0)
             ), 0) AS BIGINT)
             FROM conversation_items AS items WHERE conversation = $1 AND ordinal BETWEEN $2 AND $3",
            &self.conversation,
            self.first,
            self.last,
        );
        let rows: Vec<(i64,)> = store.shared.database.rows(owner, query).await?;
        Ok(rows.iter().map(|&(bytes,)| bytes as usize).sum())
    }

    /// The JSON of each item, oldest first.
    pub(crate) async fn load(&self, store: &Store, owner: &str) -> Result<Vec<Vec<u8>>> {
        let query = sql!(
            "SELECT id, item FROM conversation_items WHERE conversation = $1 AND ordinal BETWEEN $2 AND $3
             ORDER BY ordinal",
            &self.conversation,
            self.first,
            self.last,
        );
        let rows: Vec<(String, Vec<u8>)> = store.shared.database.rows(owner, query).await?;
        let mut items = Vec::with_capacity(rows.len());
        for (row, item) in rows {
            match store.attach(owner, &row, item).await {
                Ok(item) => items.push(item),
                // It was deleted a moment ago.
                Err(Error::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(items)
    }

    pub(crate) async fn token_ids(&self, store: &Store, owner: &str) -> Result<Vec<Vec<u8>>> {
        let query = sql!(
            "SELECT token_ids FROM conversation_items
             WHERE conversation = $1 AND ordinal BETWEEN $2 AND $3 AND length(token_ids) > 0 AND ordinal >= coalesce(
                 (SELECT max(ordinal) FROM conversation_items
                  WHERE conversation = $1 AND ordinal BETWEEN $2 AND $3 AND substr(token_ids, 1, 1) = $4), 0)
             ORDER BY ordinal",
            &self.conversation,
            self.first,
            self.last,
            vec![crate::STANDALONE_IDS],
        );
        let rows: Vec<(Vec<u8>,)> = store.shared.database.rows(owner, query).await?;
        Ok(rows.into_iter().map(|(ids,)| ids).collect())
    }
}
