//! Completes a request with what it names in the store: the chain that it continues, and the items that it refers to.
//!
//! These count as the request's body does: their bytes take its key's memory, and they are parsed in its turn.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokenweir_api::responses::{Draft, StoredJson};
use tokenweir_api::{Api, ApiError, Request, Responses};
use tokenweir_store::Store;

use super::{continuation_error, store_error};
use crate::server::http::{Admitted, Incoming};
use crate::server::routes::AppState;

/// What is kept of a request whose response is to be stored.
pub(super) struct ToStore {
    pub(super) store: Store,
    /// A JSON list of items.
    pub(super) input: Vec<u8>,
    pub(super) previous: Option<String>,
    pub(super) is_background: bool,
}

/// What a request names in the store.
struct StoredIds {
    previous: Option<String>,
    references: Vec<String>,
}

type WholeRequest = ((Request, Responses), Option<ToStore>);

enum FirstReading {
    Whole(Box<WholeRequest>),
    Needs(StoredIds),
}

/// Reads a request with its whole conversation.
pub(super) async fn read(
    state: &AppState,
    mut incoming: Incoming,
) -> Result<(Admitted<(Request, Responses)>, Option<ToStore>), ApiError> {
    let Some(store) = &state.store else {
        return Ok((state.read(incoming, Responses::read).await?, None));
    };
    let read_draft = |body: &[u8]| Draft::read(body, state.catalog.api_settings());
    let first_reading = incoming.parse(|body| read_alone(store, read_draft(body)?));
    let (body, to_store) = match first_reading.await? {
        FirstReading::Whole(whole) => *whole,
        // The body is parsed twice, so that no parsed JSON waits for the store, and nobody for its turn.
        FirstReading::Needs(ids) => {
            incoming.release_turn();
            let stored = fetch(store, &ids, &mut incoming).await?;
            let complete = |body: &[u8]| complete(store, read_draft(body)?, stored);
            incoming.parse(complete).await?
        }
    };
    Ok((incoming.with_body(body), to_store))
}

fn read_alone(store: &Store, draft: Draft) -> Result<FirstReading, ApiError> {
    let ids = StoredIds {
        previous: draft.previous_response_id.clone(),
        references: draft.references().map(str::to_owned).collect(),
    };
    if ids.previous.is_some() || !ids.references.is_empty() {
        return Ok(FirstReading::Needs(ids));
    }
    let to_store = ToStore::of(store, &draft).map(|to_store| ToStore {
        input: serde_json::to_vec(draft.items()).expect("it is JSON"),
        ..to_store
    });
    let body = draft.complete(Vec::new())?;
    Ok(FirstReading::Whole(Box::new((body, to_store))))
}

async fn fetch(
    store: &Store,
    ids: &StoredIds,
    incoming: &mut Incoming,
) -> Result<StoredJson, ApiError> {
    let owner = incoming.owner().clone();
    let mut stored = StoredJson::default();
    let references: Vec<&str> = ids.references.iter().map(String::as_str).collect();
    let mut items = pin!(store.items_json(owner.id(), &references));
    while let Some((id, item)) = items.try_next().await.map_err(store_error)? {
        incoming.count_referenced_item(item.len())?;
        stored.referenced.insert(id, item);
    }
    if let Some(previous) = &ids.previous {
        let chain = store.chain(owner.id(), previous).await;
        let chain = chain.map_err(continuation_error)?;
        incoming.count_input(chain.bytes())?;
        stored.earlier = chain.load().await.map_err(continuation_error)?;
    }
    Ok(stored)
}

fn complete(store: &Store, draft: Draft, stored: StoredJson) -> Result<WholeRequest, ApiError> {
    let to_store = ToStore::of(store, &draft);
    let (request, responses, input) = draft.complete_from_json(stored)?;
    let to_store = to_store.map(|to_store| ToStore { input, ..to_store });
    Ok(((request, responses), to_store))
}

impl ToStore {
    /// All but the input.
    fn of(store: &Store, draft: &Draft) -> Option<Self> {
        draft.store.then(|| Self {
            store: store.clone(),
            input: Vec::new(),
            previous: draft.previous_response_id.clone(),
            is_background: draft.background,
        })
    }
}
