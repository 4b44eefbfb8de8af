//! Fetches what a request names in the store. It counts as the request's body does: its bytes take the key's memory.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokenweir_api::ApiError;
use tokenweir_api::responses::ChainReading;
use tokenweir_store::{STANDALONE_IDS, Store, StoredChain, StoredConversation};

use super::live_chains::LiveChain;
use super::{continuation_error, conversation_error, store_error};
use crate::server::http::Incoming;

/// JSON lists of items, oldest first.
pub(super) type ItemLists = Vec<Vec<u8>>;

/// What a request names in the store.
pub(super) struct StoredIds {
    pub(super) previous: Option<String>,
    pub(super) conversation: Option<String>,
    pub(super) references: Vec<String>,
}

/// What a request continues and refers to.
#[derive(Default)]
pub(super) struct NamedItems {
    /// The start of the chain, if it has been read before. Of `earlier`, only the last list is new then.
    pub(super) reading: Option<ChainReading>,
    pub(super) earlier: ItemLists,
    /// Whether any of those items are a conversation's, and so can be deleted.
    pub(super) has_conversation_items: bool,
    pub(super) referenced: HashMap<String, Vec<u8>>,
    pub(super) conversation: Option<StoredConversation>,
    /// What the earlier responses have kept, if the request may extend that.
    pub(super) token_ids: Option<Vec<Arc<[u8]>>>,
}

/// One request's way to the store.
pub(super) struct ItemFetcher<'a> {
    pub(super) store: &'a Store,
    pub(super) incoming: &'a mut Incoming,
    pub(super) wants_token_ids: bool,
}

impl ItemFetcher<'_> {
    /// `live` is the chain that ends with `ids.previous`, if it is in memory.
    pub(super) async fn fetch(
        mut self,
        ids: &StoredIds,
        live: Option<LiveChain>,
        named: &mut NamedItems,
    ) -> Result<(), ApiError> {
        let (store, owner) = (self.store, self.incoming.owner().clone());
        named.referenced = fetch_references(store, &ids.references, self.incoming).await?;
        let live = live.filter(|live| live.token_ids.is_some() || !self.wants_token_ids);
        match (&ids.previous, live) {
            (Some(previous), Some(live)) => self.fetch_end(previous, live, named).await?,
            (Some(previous), None) => {
                let chain = store.chain(owner.id(), previous).await;
                let chain = chain.map_err(continuation_error)?;
                self.prepare_load(&chain, named).await?;
                named.earlier = chain.load().await.map_err(continuation_error)?;
            }
            (None, _) => {}
        }
        if let Some(id) = &ids.conversation {
            let conversation = store.find_conversation(owner.id(), id).await;
            let conversation = conversation.map_err(conversation_error)?;
            let history = conversation.history().await.map_err(conversation_error)?;
            self.prepare_load(&history, named).await?;
            named.earlier = history.load().await.map_err(conversation_error)?;
            named.conversation = Some(conversation);
        }
        Ok(())
    }

    /// Counts a chain's items, and fetches its token ids.
    async fn prepare_load(
        &mut self,
        chain: &StoredChain<'_>,
        named: &mut NamedItems,
    ) -> Result<(), ApiError> {
        self.incoming.count_input(chain.bytes())?;
        named.has_conversation_items = chain.has_conversation();
        if self.wants_token_ids {
            let token_ids = chain.token_ids().await.map_err(store_error)?;
            let bytes = token_ids.iter().map(Vec::len).sum();
            self.incoming.count_input(bytes)?;
            named.token_ids = Some(token_ids.into_iter().map(Arc::from).collect());
        }
        Ok(())
    }

    /// Fetches only what a live chain lacks. The store still decides whether its last response can be continued.
    async fn fetch_end(
        &mut self,
        last_response: &str,
        mut live: LiveChain,
        named: &mut NamedItems,
    ) -> Result<(), ApiError> {
        let owner = self.incoming.owner().clone();
        let end = self.store.chain_end(owner.id(), last_response).await;
        let end = end.map_err(continuation_error)?;
        live.token_ids = live.token_ids.filter(|_| self.wants_token_ids);
        if let (Some(kept), Some(last)) = (&mut live.token_ids, end.token_ids) {
            if last[0] == STANDALONE_IDS {
                kept.clear();
            }
            kept.push(last.into());
        }
        let bytes = live.reading.json_bytes() + end.output.len() + live.token_id_bytes();
        self.incoming.count_input(bytes)?;
        named.reading = Some(live.reading);
        named.earlier = vec![end.output];
        named.token_ids = live.token_ids;
        Ok(())
    }
}

/// The JSON of those stored output items that have these ids.
pub(super) async fn fetch_references(
    store: &Store,
    ids: &[String],
    incoming: &mut Incoming,
) -> Result<HashMap<String, Vec<u8>>, ApiError> {
    let owner = incoming.owner().clone();
    let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    let mut items = pin!(store.items_json(owner.id(), &ids));
    let mut referenced = HashMap::new();
    while let Some((id, item)) = items.try_next().await.map_err(store_error)? {
        incoming.count_referenced_item(item.len())?;
        referenced.insert(id, item);
    }
    Ok(referenced)
}
