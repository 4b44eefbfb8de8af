//! Reading what a request names: the chain that it continues, and the items that it refers to.
//!
//! Parsed JSON can take a hundred times its size, so each can also be had as text, and counted before it is parsed.

use std::collections::{HashMap, HashSet};

use async_stream::try_stream;
use futures_util::{Stream, TryStreamExt};
use serde_json::Value;

use crate::database::sql;
use crate::packing::items_with_ids;
use crate::read::{ResponseState, parse_json};
use crate::{Error, Result, Store, now};

/// The context does not bound a chain: some items never reach the prompt.
pub(crate) const MAX_CONVERSATION_BYTES: i64 = 256 << 20;
/// Only a damaged chain, which leads back to itself, has so many within the limit.
const MAX_LINKS: i64 = 2_000_000;

/// A chain of responses, whose size is known before it is loaded.
pub struct StoredChain<'a> {
    store: &'a Store,
    owner: &'a str,
    id: &'a str,
    bytes: usize,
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

    /// Finds the chain that ends with this response, and loads none of it.
    pub async fn chain<'a>(&'a self, owner: &'a str, id: &'a str) -> Result<StoredChain<'a>> {
        if self.standing(owner, id).await?.state == ResponseState::Running {
            return Err(Error::InProgress);
        }
        let query = sql!(
            "WITH RECURSIVE chain (previous, links, bytes) AS (
                 SELECT CAST($1 AS TEXT), CAST(0 AS BIGINT), CAST(0 AS BIGINT)
                 UNION ALL
                 SELECT turns.previous, links + 1, bytes + length(input) + length(output)
                 FROM chain JOIN turns ON turns.id = chain.previous WHERE links < $2 AND bytes <= $3
             )
             SELECT max(links), max(bytes) FROM chain",
            id,
            MAX_LINKS,
            MAX_CONVERSATION_BYTES,
        );
        let size = self.shared.database.rows::<(i64, i64)>(owner, query);
        let (links, bytes) = size.await?.pop().ok_or(Error::NotFound)?;
        if links == MAX_LINKS || bytes > MAX_CONVERSATION_BYTES {
            return Err(Error::TooLong);
        }
        Ok(StoredChain {
            store: self,
            owner,
            id,
            bytes: bytes as usize,
        })
    }

    /// Those of the owner's stored output items that have these ids.
    pub async fn items(&self, owner: &str, ids: &[&str]) -> Result<HashMap<String, Value>> {
        let found: Vec<_> = self.items_json(owner, ids).try_collect().await?;
        let parse = |(id, item): (String, Vec<u8>)| Ok((id, parse_json(&item)?));
        found.into_iter().map(parse).collect()
    }

    /// The same one by one, each as its id and its JSON.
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

impl StoredChain<'_> {
    /// The size of all that [`load`](Self::load) gives.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// JSON lists of items: the input and then the output of each link, oldest first.
    pub async fn load(self) -> Result<Vec<Vec<u8>>> {
        let query = sql!(
            "WITH RECURSIVE chain (id, depth) AS (
                 SELECT CAST($1 AS TEXT), CAST(0 AS BIGINT)
                 UNION ALL
                 SELECT previous, depth - 1 FROM chain JOIN turns USING (id) WHERE previous IS NOT NULL
             )
             SELECT depth, input, output FROM chain JOIN turns USING (id)",
            self.id,
        );
        let database = &self.store.shared.database;
        let mut turns: Vec<(i64, Vec<u8>, Vec<u8>)> = database.rows(self.owner, query).await?;
        if turns.is_empty() {
            return Err(Error::NotFound);
        }
        // The database would copy them to sort them.
        turns.sort_by_key(|&(depth, ..)| depth);
        let lists = turns
            .into_iter()
            .flat_map(|(_, input, output)| [input, output]);
        Ok(lists.collect())
    }
}
