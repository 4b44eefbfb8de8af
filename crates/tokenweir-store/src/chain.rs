//! Reading what a request names: the chain that it continues, and the items that it refers to.
//!
//! Parsed JSON can take a hundred times its size, so each can also be had as text, and counted before it is parsed.

use std::collections::{HashMap, HashSet};

use async_stream::try_stream;
use futures_util::{Stream, TryStreamExt};
use serde_json::Value;

use crate::conversation::ItemRange;
use crate::database::sql;
use crate::packing::{items_with_ids, list_of};
use crate::read::{ResponseState, parse_json};
use crate::{Error, Result, Store, now};

/// The context does not bound a chain: some items never reach the prompt.
pub(crate) const MAX_CONVERSATION_BYTES: i64 = 256 << 20;
/// Only a damaged chain, which leads back to itself, has so many within the limit.
const MAX_LINKS: i64 = 2_000_000;

/// [Token ids](crate::Recording::keep_token_ids) that begin with this byte need none that were kept before them.
pub const STANDALONE_IDS: u8 = b'!';

/// What a response continues: a chain of responses, a conversation, or a chain that began in a conversation. Its size is
/// known before it is loaded.
pub struct StoredChain<'a> {
    store: &'a Store,
    owner: &'a str,
    start: Option<ItemRange>,
    last_turn: Option<&'a str>,
    bytes: usize,
}

/// What a response adds to its chain after its input.
#[doc(hidden)]
pub struct ChainEnd {
    /// A JSON list of items.
    pub output: Vec<u8>,
    /// What it [kept](crate::Recording::keep_token_ids), if anything.
    pub token_ids: Option<Vec<u8>>,
}

/// The turns of the chain that ends with `$1`, each with a depth that is lower the older it is.
macro_rules! with_chain {
    ($query:literal) => {
        concat!(
            "WITH RECURSIVE chain (id, depth) AS (
                 SELECT CAST($1 AS TEXT), CAST(0 AS BIGINT)
                 UNION ALL
                 SELECT previous, depth - 1 FROM chain JOIN turns USING (id) WHERE previous IS NOT NULL
             ) ",
            $query
        )
    };
}

impl Store {
    /// The input and output items of the chain that ends with this response, oldest first. Earlier links are in it
    /// even if they have expired or were deleted.
    pub async fn conversation(&self, owner: &str, id: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        for list in self.chain(owner, id).await?.load().await? {
            items.append(&mut parse_json(&list)?);
        }
        Ok(items)
    }

    /// Finds the chain that ends with this response, and loads none of it. If it began in a conversation that is gone,
    /// that is [`Error::NoConversation`].
    #[doc(hidden)]
    pub async fn chain<'a>(&'a self, owner: &'a str, id: &'a str) -> Result<StoredChain<'a>> {
        self.check_has_ended(owner, id).await?;
        let query = sql!(
            "WITH RECURSIVE chain (id, previous, links, total) AS (
                 SELECT CAST(NULL AS TEXT), CAST($1 AS TEXT), CAST(0 AS BIGINT), CAST(0 AS BIGINT)
                 UNION ALL
                 SELECT turns.id, turns.previous, links + 1, total + length(input) + length(output)
                     + CAST(coalesce((SELECT sum(bytes) FROM attachment_uses WHERE holder = turns.id), 0) AS BIGINT)
                 FROM chain JOIN turns ON turns.id = chain.previous WHERE links < $2 AND total <= $3
             )
             SELECT links, total, conversation, last_position
             FROM (SELECT * FROM chain ORDER BY links DESC LIMIT 1) AS oldest
             LEFT JOIN turn_conversations ON turn = oldest.id",
            id,
            MAX_LINKS,
            MAX_CONVERSATION_BYTES,
        );
        let mut rows: Vec<(i64, i64, Option<String>, Option<i64>)> =
            self.shared.database.rows(owner, query).await?;
        let (links, bytes, conversation, last_position) = rows.pop().ok_or(Error::NotFound)?;
        if links == MAX_LINKS || bytes > MAX_CONVERSATION_BYTES {
            return Err(Error::TooLong);
        }
        let chain = StoredChain {
            last_turn: Some(id),
            bytes: bytes as usize,
            ..StoredChain::empty(self, owner)
        };
        let Some((conversation, last)) = conversation.zip(last_position) else {
            return Ok(chain);
        };
        self.find_conversation(owner, &conversation).await?;
        let start = ItemRange {
            conversation,
            first: 0,
            last,
        };
        chain.starting_with(start).await
    }

    /// The end of the chain that ends with this response, for a caller that holds all before it.
    #[doc(hidden)]
    pub async fn chain_end(&self, owner: &str, id: &str) -> Result<ChainEnd> {
        self.check_has_ended(owner, id).await?;
        let query = sql!("SELECT output, token_ids FROM turns WHERE id = $1", id);
        let mut rows: Vec<(Vec<u8>, Option<Vec<u8>>)> =
            self.shared.database.rows(owner, query).await?;
        let (output, token_ids) = rows.pop().ok_or(Error::NotFound)?;
        let token_ids = token_ids.filter(|ids| !ids.is_empty());
        Ok(ChainEnd { output, token_ids })
    }

    async fn check_has_ended(&self, owner: &str, id: &str) -> Result<()> {
        match self.standing(owner, id).await?.state {
            ResponseState::Running => Err(Error::InProgress),
            _ => Ok(()),
        }
    }

    /// Those of the owner's stored output items that have these ids.
    pub async fn items(&self, owner: &str, ids: &[&str]) -> Result<HashMap<String, Value>> {
        let found: Vec<_> = self.items_json(owner, ids).try_collect().await?;
        let parse = |(id, item): (String, Vec<u8>)| Ok((id, parse_json(&item)?));
        found.into_iter().map(parse).collect()
    }

    /// The same one by one, each as its id and its JSON.
    #[doc(hidden)]
    pub fn items_json<'a>(
        &'a self,
        owner: &'a str,
        ids: &'a [&'a str],
    ) -> impl Stream<Item = Result<(String, Vec<u8>)>> + Send + 'a {
        try_stream! {
            let mut missing: HashSet<&str> = ids.iter().copied().collect();
            for &id in ids {
                if !missing.contains(id) {
                    continue;
                }
                let Some(output) = self.output_with_item(owner, id).await? else {
                    continue;
                };
                for (id, item) in items_with_ids(&output)? {
                    if missing.remove(id.as_str()) {
                        yield (id, Vec::from(item));
                    }
                }
            }
        }
    }

    async fn output_with_item(&self, owner: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let query = sql!(
            "SELECT output FROM items JOIN responses ON responses.id = response JOIN turns ON turns.id = response
             WHERE items.id = $1 AND owner = $2 AND expires_at > $3",
            id,
            owner,
            now(),
        );
        let mut rows = self.shared.database.rows(owner, query).await?;
        Ok(rows.pop().map(|(output,)| output))
    }
}

impl<'a> StoredChain<'a> {
    pub(crate) fn empty(store: &'a Store, owner: &'a str) -> Self {
        Self {
            store,
            owner,
            start: None,
            last_turn: None,
            bytes: 0,
        }
    }

    pub(crate) async fn starting_with(mut self, start: ItemRange) -> Result<Self> {
        self.bytes += start.bytes(self.store, self.owner).await?;
        if self.bytes > MAX_CONVERSATION_BYTES as usize {
            return Err(Error::TooLong);
        }
        self.start = Some(start);
        Ok(self)
    }
}

impl StoredChain<'_> {
    /// The size of all that [`load`](Self::load) gives.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it has a conversation's items, which can be deleted. Other links never change.
    #[doc(hidden)]
    pub fn has_conversation(&self) -> bool {
        self.start.is_some()
    }

    /// JSON lists of items, oldest first: that of the conversation, if any, and the input and the output of each link.
    pub async fn load(self) -> Result<Vec<Vec<u8>>> {
        let Self { store, owner, .. } = self;
        let mut lists = Vec::new();
        if let Some(start) = &self.start {
            lists.push(list_of(start.load(store, owner).await?));
        }
        let Some(last_turn) = self.last_turn else {
            return Ok(lists);
        };
        let query = sql!(
            with_chain!("SELECT depth, id, input, output FROM chain JOIN turns USING (id)"),
            last_turn,
        );
        let mut turns: Vec<(i64, String, Vec<u8>, Vec<u8>)> =
            store.shared.database.rows(owner, query).await?;
        if turns.is_empty() {
            return Err(Error::NotFound);
        }
        // The database would copy them to sort them.
        turns.sort_by_key(|&(depth, ..)| depth);
        for (_, id, input, output) in turns {
            lists.extend([store.attach(owner, &id, input).await?, output]);
        }
        Ok(lists)
    }

    /// What its responses [kept](crate::Recording::keep_token_ids), oldest first. Those that kept nothing are left out,
    /// and so are those before the last that [stands alone](STANDALONE_IDS).
    pub async fn token_ids(&self) -> Result<Vec<Vec<u8>>> {
        let Self { store, owner, .. } = *self;
        let mut kept = Vec::new();
        if let Some(last_turn) = self.last_turn {
            let query = sql!(
                with_chain!(
                    "SELECT depth, token_ids FROM chain JOIN turns USING (id)
                     WHERE length(token_ids) > 0 AND depth >= coalesce(
                         (SELECT max(depth) FROM chain JOIN turns USING (id) WHERE substr(token_ids, 1, 1) = $2), depth)"
                ),
                last_turn,
                vec![STANDALONE_IDS],
            );
            let mut turns: Vec<(i64, Vec<u8>)> = store.shared.database.rows(owner, query).await?;
            turns.sort_by_key(|&(depth, _)| depth);
            kept.extend(turns.into_iter().map(|(_, ids)| ids));
        }
        let stands_alone = kept.first().is_some_and(|ids| ids[0] == STANDALONE_IDS);
        if let Some(start) = self.start.as_ref().filter(|_| !stands_alone) {
            kept.splice(..0, start.token_ids(store, owner).await?);
        }
        Ok(kept)
    }
}
