//! The routes of one stored response.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Request, State};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenweir_api::ApiError;
use tokenweir_store::{Error, ItemOrder, Store};

use super::listing::{PageQuery, id_of, parse_stored, read_query, write_list};
use super::{OwnedStore, follow};
use crate::server::http::{HttpError, HttpResult, Incoming, Owner, counted_json, event_stream};
use crate::server::routes::AppState;

/// The response that a path names, and who asks for it.
pub(super) struct NamedResponse {
    store: Store,
    owner: Owner,
    id: String,
}

impl FromRequestParts<Arc<AppState>> for NamedResponse {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> HttpResult<Self> {
        let OwnedStore { store, owner } = OwnedStore::from_request_parts(head, state).await?;
        let Path(id) = Path::from_request_parts(head, state)
            .await
            .map_err(|_| Error::NotFound)?;
        Ok(Self { store, owner, id })
    }
}

impl NamedResponse {
    async fn object(&self, state: &AppState) -> HttpResult<Response> {
        let body = self.store.get(self.owner.id(), &self.id).await?;
        let memory = state.admission.hold(&self.owner, body.len())?;
        Ok(counted_json(body, memory))
    }
}

#[derive(Deserialize)]
struct RetrieveQuery {
    #[serde(default)]
    stream: bool,
    starting_after: Option<i64>,
}

pub(super) async fn retrieve(
    State(state): State<Arc<AppState>>,
    named: NamedResponse,
    request: Request,
) -> HttpResult<Response> {
    let RetrieveQuery {
        stream,
        starting_after,
    } = read_query(request.uri())?;
    if !stream {
        return named.object(&state).await;
    }
    let NamedResponse { store, owner, id } = named;
    let admitted = Incoming::from_request(request, &state).await?;
    let first = starting_after
        .and_then(|last| u64::try_from(last).ok())
        .map_or(0, |last| last + 1);
    let events = follow::relay(
        &state,
        store.follow_numbered(owner.id(), &id, first).await?,
        first,
    );
    // The stream counts as an open request for as long as it lasts.
    Ok(event_stream(events.inspect(move |_| _ = &admitted)))
}

pub(super) async fn cancel(
    State(state): State<Arc<AppState>>,
    named: NamedResponse,
) -> HttpResult<Response> {
    named.store.cancel(named.owner.id(), &named.id).await?;
    named.object(&state).await
}

pub(super) async fn delete(
    NamedResponse { store, owner, id }: NamedResponse,
) -> HttpResult<Json<Value>> {
    store.delete(owner.id(), &id).await?;
    Ok(Json(
        json!({"id": id, "object": "response", "deleted": true}),
    ))
}

pub(super) async fn list_input(
    State(state): State<Arc<AppState>>,
    NamedResponse { store, owner, id }: NamedResponse,
    uri: Uri,
) -> HttpResult<Response> {
    let query = PageQuery::of(&uri)?;
    let input = store.input_json(owner.id(), &id).await?;
    let mut memory = state.admission.hold(&owner, input.len())?;
    let write = || write_page(&input, &query);
    let page = state.admission.compute(&owner, input.len(), write).await?;
    let memory = memory.split_off(page.len());
    Ok(counted_json(page, memory))
}

fn write_page(input: &[u8], query: &PageQuery) -> Result<Vec<u8>, ApiError> {
    let mut items: Vec<&RawValue> = parse_stored(input)?;
    if query.order == ItemOrder::Descending {
        items.reverse();
    }
    if query.after.is_some() {
        // Clients choose ids, and may repeat one. Going by the last, paging always ends.
        let position = items.iter().rposition(|item| id_of(item) == query.after);
        let unknown = || ApiError::invalid("no input item has this id").in_field("after");
        items.drain(..=position.ok_or_else(unknown)?);
    }
    let data = &items[..query.limit.min(items.len())];
    Ok(write_list(data, data.len() < items.len()))
}
