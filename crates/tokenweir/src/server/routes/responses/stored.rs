//! The routes of one stored response.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request, State};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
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
    NamedResponse { store, owner, id }: NamedResponse,
    uri: Uri,
) -> HttpResult<Json<Value>> {
    let PageQuery {
        after,
        limit,
        order,
    } = read_query(&uri)?;
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(ApiError::invalid(format!("expected 1 to {LARGEST_PAGE}"))
            .in_field("limit")
            .into());
    }
    let mut items = store.input(owner.id(), &id).await?;
    if order != Some(Order::Asc) {
        items.reverse();
    }
    if let Some(after) = after {
        // Clients choose ids, and may repeat one. Going by the last, paging always ends.
        let position = items.iter().rposition(|item| item["id"] == after);
        items.drain(
            ..=position
                .ok_or_else(|| ApiError::invalid("no input item has this id").in_field("after"))?,
        );
    }
    let page = &items[..limit.min(items.len())];
    let [first_id, last_id] = [page.first(), page.last()].map(|item| item.map(|item| &item["id"]));
    let has_more = page.len() < items.len();
    Ok(Json(
        json!({"object": "list", "data": page, "first_id": first_id, "last_id": last_id, "has_more": has_more}),
    ))
}

fn read_query<T: DeserializeOwned>(uri: &Uri) -> HttpResult<T> {
    let query = Query::try_from_uri(uri)
        .map_err(|error| ApiError::invalid(format!("{:.300}", error.body_text())))?;
    Ok(query.0)
}
