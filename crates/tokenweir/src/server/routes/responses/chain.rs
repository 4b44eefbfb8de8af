//! Completes a request with what it names in the store: the chain that it continues, and the items that it refers to.

use serde_json::Value;
use tokenweir_api::responses::Draft;
use tokenweir_api::{Api, ApiError, Request, Responses};
use tokenweir_store::Store;

use super::{continuation_error, store_error};
use crate::server::http::{Admitted, Incoming};
use crate::server::routes::AppState;

/// What is kept of a request whose response is to be stored.
pub(super) struct ToStore {
    pub(super) store: Store,
    pub(super) input: Vec<Value>,
    pub(super) previous: Option<String>,
    pub(super) is_background: bool,
}

/// Reads a request with its whole conversation.
pub(super) async fn read(
    state: &AppState,
    incoming: Incoming,
) -> Result<(Admitted<(Request, Responses)>, Option<ToStore>), ApiError> {
    let Some(store) = &state.store else {
        return Ok((state.read(incoming, Responses::read).await?, None));
    };
    let Admitted {
        caller,
        mut permit,
        body: mut draft,
    } = state.read(incoming, Draft::read).await?;
    let owner = caller.owner().id();
    let references: Vec<_> = draft.references().collect();
    if !references.is_empty() || draft.previous_response_id.is_some() {
        // A store that is down must not hold up the requests that do not need it.
        permit.release_turn();
    }
    let mut referenced = store.items(owner, &references).await.map_err(store_error)?;
    let earlier = match &draft.previous_response_id {
        Some(previous) => store
            .conversation(owner, previous)
            .await
            .map_err(continuation_error)?,
        None => Vec::new(),
    };
    if !referenced.is_empty() || !earlier.is_empty() {
        permit.mark_as_long();
    }
    let complete = || {
        draft.resolve(|id| referenced.remove(id));
        let to_store = draft.store.then(|| ToStore {
            store: store.clone(),
            input: draft.items().to_vec(),
            previous: draft.previous_response_id.clone(),
            is_background: draft.background,
        });
        draft.complete(earlier).map(|body| (body, to_store))
    };
    let (body, to_store) = permit.compute(complete).await?;
    Ok((
        Admitted {
            caller,
            permit,
            body,
        },
        to_store,
    ))
}
