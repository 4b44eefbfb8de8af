//! Completes a request with what it names: the chain or the conversation that it continues, and the items that it refers
//! to. These are parsed in its turn.

use std::borrow::Cow;
use std::mem;

use tokenweir_api::responses::{CompletedDraft, Draft, EarlierItems};
use tokenweir_api::{ApiError, Request, Responses, Settings};
use tokenweir_store::{Store, StoredConversation};

use super::live_chains::LiveChain;
use super::named::{ItemFetcher, ItemLists, NamedItems, StoredIds};
use crate::server::http::{Admitted, Incoming, Key};
use crate::server::routes::AppState;

/// Where a request came from.
pub(super) enum RequestSource {
    Post,
    Counting,
    Compaction,
    /// With the chain that the request continues, if the socket remembers that.
    Socket(Option<SocketChain>),
}

pub(super) struct SocketChain {
    pub(super) last_response: String,
    /// The last of them is that response's output.
    pub(super) lists: ItemLists,
}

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

enum FirstReading {
    Whole(Box<Draft>),
    Needs(StoredIds),
}

/// How one request is read.
#[derive(Clone, Copy)]
struct DraftReader<'a> {
    state: &'a AppState,
    key: &'a Key,
    read: fn(&[u8], &Settings) -> Result<Draft, ApiError>,
    is_from_socket: bool,
    /// Whether it gets a response that a later request may continue.
    is_link: bool,
    /// The response that it continues, if its socket remembers that.
    previous_in_memory: Option<&'a str>,
}

pub(super) async fn read(
    state: &AppState,
    mut incoming: Incoming,
    mut source: RequestSource,
) -> Result<WholeRequest, ApiError> {
    let mut named = NamedItems::default();
    if let RequestSource::Socket(Some(remembered)) = &mut source {
        incoming.count_input(remembered.lists.iter().map(Vec::len).sum())?;
        named.earlier = mem::take(&mut remembered.lists);
    }
    let key = incoming.key().clone();
    let reader = DraftReader::new(state, &key, &source);
    let (first, mut live) = incoming.parse(|body| reader.read_first(body)).await?;
    if reader.previous_in_memory.is_some() {
        named.reading = live.take().map(|live| live.reading);
    }
    let draft = match first {
        FirstReading::Whole(draft) => *draft,
        // The body is parsed twice, so that no parsed JSON waits for the store, and nobody for its turn.
        FirstReading::Needs(ids) => {
            incoming.release_turn();
            if let Some(store) = &state.store {
                let fetcher = ItemFetcher {
                    store,
                    wants_token_ids: state.catalog.keeps_ids(incoming.labels()),
                    incoming: &mut incoming,
                };
                Box::pin(fetcher.fetch(&ids, live, &mut named)).await?;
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
    fn new(state: &'a AppState, key: &'a Key, source: &'a RequestSource) -> Self {
        Self {
            state,
            key,
            read: match source {
                RequestSource::Post | RequestSource::Counting => Draft::read,
                RequestSource::Compaction => Draft::read_compaction,
                RequestSource::Socket(_) => Draft::read_from_socket,
            },
            is_from_socket: matches!(source, RequestSource::Socket(_)),
            is_link: matches!(source, RequestSource::Post | RequestSource::Socket(_)),
            previous_in_memory: match source {
                RequestSource::Socket(Some(chain)) => Some(&chain.last_response),
                _ => None,
            },
        }
    }

    fn read_draft(self, body: &[u8]) -> Result<Draft, ApiError> {
        let settings = self.state.catalog.api_settings(self.key, body)?;
        let mut draft = (self.read)(body, &settings)?;
        if self.previous_in_memory.is_some() {
            draft.continue_from_memory();
        }
        if self.state.store.is_none() {
            draft.without_store()?;
        }
        Ok(draft)
    }

    fn read_first(self, body: &[u8]) -> Result<(FirstReading, Option<LiveChain>), ApiError> {
        let draft = self.read_draft(body)?;
        let live = self.take_live_chain(&draft);
        let ids = StoredIds {
            previous: draft.previous_response_id.clone(),
            conversation: draft.conversation.clone(),
            references: draft.references().map(str::to_owned).collect(),
        };
        if ids.previous.is_some() || ids.conversation.is_some() || !ids.references.is_empty() {
            return Ok((FirstReading::Needs(ids), live));
        }
        Ok((FirstReading::Whole(Box::new(draft)), live))
    }

    fn take_live_chain(self, draft: &Draft) -> Option<LiveChain> {
        let stored = draft.previous_response_id.as_deref();
        // A socket that is to remember a stored chain needs all its lists.
        let stored = stored.filter(|_| !self.keeps_earlier(draft));
        let previous = self
            .previous_in_memory
            .or(stored)
            .filter(|_| self.is_link)?;
        let live = self
            .state
            .request_cache
            .chains
            .take(self.key.owner(), previous)?;
        draft.goes_on_from(&live.reading).then_some(live)
    }

    fn keeps_earlier(self, draft: &Draft) -> bool {
        self.previous_in_memory.is_some() || self.is_from_socket && !draft.store
    }

    fn complete(
        self,
        draft: Draft,
        mut named: NamedItems,
    ) -> Result<((Request, Responses), ToKeep), ApiError> {
        let mut to_keep = ToKeep {
            store: self.state.store.clone().filter(|_| draft.store),
            conversation: named.conversation.take(),
            previous: draft.previous_response_id.clone(),
            is_background: draft.background,
            ..ToKeep::default()
        };
        let stands_alone = named.earlier.is_empty() && named.referenced.is_empty();
        let (request, mut responses) = if stands_alone {
            if draft.store || self.is_from_socket {
                to_keep.input = draft.items_json();
            }
            draft.complete(Vec::new())?
        } else {
            self.complete_from_lists(draft, named, &mut to_keep)?
        };
        let model = self.state.catalog.find(self.key, &request.model)?;
        responses.use_model_defaults(model.model().sampling_defaults());
        Ok(((request, responses), to_keep))
    }

    fn complete_from_lists(
        self,
        draft: Draft,
        named: NamedItems,
        to_keep: &mut ToKeep,
    ) -> Result<(Request, Responses), ApiError> {
        let live_chains = &self.state.request_cache.chains;
        let can_be_continued = self.is_link && (draft.store || self.is_from_socket);
        let max_bytes = if can_be_continued && !named.has_conversation_items {
            live_chains.max_chain_bytes()
        } else {
            0
        };
        let (reading, mut lists) = (named.reading, named.earlier);
        let mut kept_lists: &[_] = &[];
        if self.keeps_earlier(&draft) {
            to_keep.earlier = mem::take(&mut lists);
            // A reading has had all but the last output.
            let first_unread = reading.as_ref().map_or(0, |_| to_keep.earlier.len() - 1);
            kept_lists = &to_keep.earlier[first_unread..];
        }
        // A list that is not kept is freed as soon as it has been read.
        let lists = lists.into_iter().map(Cow::from);
        let lists = lists.chain(kept_lists.iter().map(Cow::from));
        let earlier = EarlierItems { reading, lists };
        let CompletedDraft {
            mut request,
            responses,
            input,
            reading,
        } = draft.complete_after(earlier, named.referenced, max_bytes)?;
        to_keep.input = input;
        let token_ids = named.token_ids;
        request.stored_ids = token_ids.clone().unwrap_or_default();
        if let Some(reading) = reading {
            let live = LiveChain { reading, token_ids };
            live_chains.insert(self.key.owner(), responses.id(), live);
        }
        Ok((request, responses))
    }
}
