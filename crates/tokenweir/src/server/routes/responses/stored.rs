//! The routes of one stored response.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, State};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_store::{Error, Store};

use super::{follow, store_error};
use crate::server::http::{HttpError, HttpResult, Incoming, Owner, event_stream, json};
use crate::server::routes::AppState;

const DEFAULT_PAGE: usize = 20;
const LARGEST_PAGE: usize = 100;

/// The response that a path names, and who asks for it.
pub(super) struct NamedResponse {
    store: Store,
    owner: Owner,
    id: String,
}

impl FromRequestParts<Arc<AppState>> for NamedResponse {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> HttpResult<Self> {
        let no_store = || ApiError::new(ErrorKind::NotFound, "this server stores no responses");
        let store = state.store.clone().ok_or_else(no_store)?;
        let Path(id) = Path::from_request_parts(head, state)
            .await
            .map_err(|_| Error::NotFound)?;
        Ok(Self {
            store,
            id,
            owner: head
                .extensions
                .get()
                .cloned()
                .expect("the gate has named the owner"),
        })
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        store_error(error).into()
    }
}

#[derive(Deserialize)]
struct RetrieveQuery {
    #[serde(default)]
    stream: bool,
    starting_after: Option<i64>,
}

#[derive(Deserialize)]
struct PageQuery {
    after: Option<String>,
    limit: Option<usize>,
    order: Option<Order>,
}

/// The items stay text, since parsed JSON can take a hundred times its size.
#[derive(Serialize)]
struct InputPage<'a> {
    object: &'static str,
    data: &'a [&'a RawValue],
    first_id: Option<String>,
    last_id: Option<String>,
    has_more: bool,
}

#[derive(Deserialize)]
struct ItemId {
    id: String,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

pub(super) async fn retrieve(
    State(state): State<Arc<AppState>>,
    NamedResponse { store, owner, id }: NamedResponse,
    request: Request,
) -> HttpResult<Response> {
    let RetrieveQuery {
        stream,
        starting_after,
    } = read_query(request.uri())?;
    if !stream {
        return Ok(json(store.get(owner.id(), &id).await?));
    }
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
    NamedResponse { store, owner, id }: NamedResponse,
) -> HttpResult<Response> {
    store.cancel(owner.id(), &id).await?;
    Ok(json(store.get(owner.id(), &id).await?))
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
    let query: PageQuery = read_query(&uri)?;
    let limit = query.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(ApiError::invalid(format!("expected 1 to {LARGEST_PAGE}"))
            .in_field("limit")
            .into());
    }
    let input = store.input_json(owner.id(), &id).await?;
    let write = || write_page(&input, &query, limit);
    let page = state.admission.compute(&owner, input.len(), write).await?;
    Ok(json(page))
}

fn write_page(input: &[u8], query: &PageQuery, limit: usize) -> Result<Vec<u8>, ApiError> {
    let mut items: Vec<&RawValue> = serde_json::from_slice(input)
        .map_err(|_| ApiError::new(ErrorKind::Internal, "a stored item is damaged"))?;
    if query.order != Some(Order::Asc) {
        items.reverse();
    }
    if query.after.is_some() {
        // Clients choose ids, and may repeat one. Going by the last, paging always ends.
        let position = items.iter().rposition(|item| id_of(item) == query.after);
        let unknown = || ApiError::invalid("no input item has this id").in_field("after");
        items.drain(..=position.ok_or_else(unknown)?);
    }
    let data = &items[..limit.min(items.len())];
    let page = InputPage {
        object: "list",
        data,
        first_id: data.first().and_then(|item| id_of(item)),
        last_id: data.last().and_then(|item| id_of(item)),
        has_more: data.len() < items.len(),
    };
    Ok(serde_json::to_vec(&page).expect("it is JSON"))
}

fn id_of(item: &RawValue) -> Option<String> {
    let ItemId { id } = serde_json::from_str(item.get()).ok()?;
    Some(id)
}

fn read_query<T: DeserializeOwned>(uri: &Uri) -> HttpResult<T> {
    let query = Query::try_from_uri(uri)
        .map_err(|error| ApiError::invalid(format!("{:.300}", error.body_text())))?;
    Ok(query.0)
}
