//! Completes a request with what it names: the chain or the conversation that it continues, and the items that it refers
//! to.
//!
//! These count as the request's body does: their bytes take its key's memory, and they are parsed in its turn.

use std::collections::HashMap;
use std::pin::pin;

use futures_util::TryStreamExt;
use tokenweir_api::responses::Draft;
use tokenweir_api::{ApiError, Request, Responses, Settings};
use tokenweir_store::{Store, StoredChain, StoredConversation};

use super::{continuation_error, conversation_error, store_error};
use crate::server::http::{Admitted, Incoming, Key};
use crate::server::routes::AppState;

/// Where a request came from.
pub(super) enum RequestSource {
    Post,
    Compaction,
    /// With the history of the response that the request continues, if the socket remembers that.
    Socket(Option<ItemLists>),
}

/// JSON lists of items, oldest first.
pub(super) type ItemLists = Vec<Vec<u8>>;

/// A request with its whole conversation.
pub(super) struct WholeRequest {
    pub(super) admitted: Admitted<(Request, Responses)>,
    pub(super) to_keep: ToKeep,
}

/// What is to outlast a request.
#[derive(Default)]
pub(super) struct ToKeep {
    /// Present if the response is to be stored.
    pub(super) store: Option<Store>,
    pub(super) conversation: Option<StoredConversation>,
    pub(super) previous: Option<String>,
    pub(super) is_background: bool,
    /// A JSON list of the request's own items, unless nothing will need them.
    pub(super) input: Vec<u8>,
    /// On a socket, all that comes before them, unless the response is stored and the store has that already.
    pub(super) earlier: ItemLists,
}

/// What a request names in the store.
struct StoredIds {
    previous: Option<String>,
    conversation: Option<String>,
    references: Vec<String>,
}

enum FirstReading {
    Whole(Box<Draft>),
    Needs(StoredIds),
}

/// What a request continues and refers to.
#[derive(Default)]
struct NamedItems {
    earlier: ItemLists,
    referenced: HashMap<String, Vec<u8>>,
    conversation: Option<StoredConversation>,
    /// What the responses in `earlier` have kept, if the request may extend that.
    token_ids: Vec<Vec<u8>>,
}

/// How one request is read.
#[derive(Clone, Copy)]
struct DraftReader<'a> {
    state: &'a AppState,
    key: &'a Key,
    read: fn(&[u8], &Settings) -> Result<Draft, ApiError>,
    is_from_socket: bool,
    continues_from_memory: bool,
}

pub(super) async fn read(
    state: &AppState,
    mut incoming: Incoming,
    source: RequestSource,
) -> Result<WholeRequest, ApiError> {
    let key = incoming.key().clone();
    let reader = DraftReader::new(state, &key, &source);
    let mut named = NamedItems::default();
    if let RequestSource::Socket(Some(remembered)) = source {
        incoming.count_input(remembered.iter().map(Vec::len).sum())?;
        named.earlier = remembered;
    }
    let draft = match incoming.parse(|body| reader.read_first(body)).await? {
        FirstReading::Whole(draft) => *draft,
        // The body is parsed twice, so that no parsed JSON waits for the store, and nobody for its turn.
        FirstReading::Needs(ids) => {
            incoming.release_turn();
            if let Some(store) = &state.store {
                let wants_ids = state.catalog.keeps_ids(incoming.labels());
                named.fetch(store, &ids, wants_ids, &mut incoming).await?;
            }
            incoming.parse(|body| reader.read_draft(body)).await?
        }
    };
    let Admitted { caller, permit, .. } = incoming.with_body(());
    let (body, to_keep) = permit.compute(|| reader.complete(draft, named))?;
    let admitted = Admitted {
        caller,
        permit,
        body,
    };
    Ok(WholeRequest { admitted, to_keep })
}

impl<'a> DraftReader<'a> {
    fn new(state: &'a AppState, key: &'a Key, source: &RequestSource) -> Self {
        Self {
            state,
            key,
            read: match source {
                RequestSource::Post => Draft::read,
                RequestSource::Compaction => Draft::read_compaction,
                RequestSource::Socket(_) => Draft::read_from_socket,
            },
            is_from_socket: matches!(source, RequestSource::Socket(_)),
            continues_from_memory: matches!(source, RequestSource::Socket(Some(_))),
        }
    }

    fn read_draft(self, body: &[u8]) -> Result<Draft, ApiError> {
        let settings = self.state.catalog.api_settings(self.key, body)?;
        let mut draft = (self.read)(body, &settings)?;
        if self.continues_from_memory {
            draft.continue_from_memory();
        }
        if self.state.store.is_none() {
            draft.without_store()?;
        }
        Ok(draft)
    }

    fn read_first(self, body: &[u8]) -> Result<FirstReading, ApiError> {
        let draft = self.read_draft(body)?;
        let ids = StoredIds {
            previous: draft.previous_response_id.clone(),
            conversation: draft.conversation.clone(),
            references: draft.references().map(str::to_owned).collect(),
        };
        if ids.previous.is_some() || ids.conversation.is_some() || !ids.references.is_empty() {
            return Ok(FirstReading::Needs(ids));
        }
        Ok(FirstReading::Whole(Box::new(draft)))
    }

    fn complete(
        self,
        draft: Draft,
        named: NamedItems,
    ) -> Result<((Request, Responses), ToKeep), ApiError> {
        let mut to_keep = ToKeep {
            store: self.state.store.clone().filter(|_| draft.store),
            conversation: named.conversation,
            previous: draft.previous_response_id.clone(),
            is_background: draft.background,
            ..ToKeep::default()
        };
        let stands_alone = named.earlier.is_empty() && named.referenced.is_empty();
        let keeps_earlier = self.continues_from_memory || self.is_from_socket && !draft.store;
        let (mut request, mut responses);
        if stands_alone {
            if draft.store || self.is_from_socket {
                to_keep.input = draft.items_json();
            }
            (request, responses) = draft.complete(Vec::new())?;
        } else if keeps_earlier {
            to_keep.earlier = named.earlier;
            (request, responses, to_keep.input) =
                draft.complete_from_lists(&to_keep.earlier, named.referenced)?;
        } else {
            (request, responses, to_keep.input) =
                draft.complete_from_lists(named.earlier, named.referenced)?;
        }
        request.stored_ids = named.token_ids;
        let model = self.state.catalog.find(self.key, &request.model)?;
        responses.use_model_defaults(model.model().sampling_defaults());
        Ok(((request, responses), to_keep))
    }
}

impl NamedItems {
    async fn fetch(
        &mut self,
        store: &Store,
        ids: &StoredIds,
        wants_token_ids: bool,
        incoming: &mut Incoming,
    ) -> Result<(), ApiError> {
        let owner = incoming.owner().clone();
        self.referenced = fetch_references(store, &ids.references, incoming).await?;
        if let Some(previous) = &ids.previous {
            let chain = store.chain(owner.id(), previous).await;
            let chain = chain.map_err(continuation_error)?;
            incoming.count_input(chain.bytes())?;
            if wants_token_ids {
                self.token_ids = fetch_token_ids(&chain, incoming).await?;
            }
            self.earlier = chain.load().await.map_err(continuation_error)?;
        }
        if let Some(id) = &ids.conversation {
            let conversation = store.find_conversation(owner.id(), id).await;
            let conversation = conversation.map_err(conversation_error)?;
            let history = conversation.history().await.map_err(conversation_error)?;
            incoming.count_input(history.bytes())?;
            if wants_token_ids {
                self.token_ids = fetch_token_ids(&history, incoming).await?;
            }
            self.earlier = history.load().await.map_err(conversation_error)?;
            self.conversation = Some(conversation);
        }
        Ok(())
    }
}

async fn fetch_token_ids(
    chain: &StoredChain<'_>,
    incoming: &mut Incoming,
) -> Result<Vec<Vec<u8>>, ApiError> {
    let token_ids = chain.token_ids().await.map_err(store_error)?;
    incoming.count_input(token_ids.iter().map(Vec::len).sum())?;
    Ok(token_ids)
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
