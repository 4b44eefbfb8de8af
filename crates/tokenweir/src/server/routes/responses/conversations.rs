//! The routes of conversations and their items.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenweir_api::ApiError;
use tokenweir_api::responses::conversations::{
    CheckedItems, read_addition, read_creation, read_update,
};
use tokenweir_store::{Error, Store, StoredConversation};

use super::listing::{PageQuery, parse_stored, write_list};
use super::named::fetch_references;
use super::{OwnedStore, store_error};
use crate::server::http::{HttpError, HttpResult, Incoming, Owner, counted_json};
use crate::server::routes::AppState;

/// The conversation that a path names, and who asks for it.
pub(super) struct NamedConversation {
    conversation: StoredConversation,
    /// Empty on the routes that name no item.
    item_id: String,
    store: Store,
    owner: Owner,
}

#[derive(Deserialize)]
struct ConversationPath {
    id: String,
    #[serde(default)]
    item_id: String,
}

#[derive(Serialize)]
struct ConversationObject<'a> {
    id: &'a str,
    object: &'static str,
    created_at: u64,
    metadata: &'a RawValue,
}

impl FromRequestParts<Arc<AppState>> for NamedConversation {
    type Rejection = HttpError;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> HttpResult<Self> {
        let OwnedStore { store, owner } = OwnedStore::from_request_parts(head, state).await?;
        let Path(ConversationPath { id, item_id }) = Path::from_request_parts(head, state)
            .await
            .map_err(|_| Error::NoConversation)?;
        Ok(Self {
            conversation: store.find_conversation(owner.id(), &id).await?,
            item_id,
            store,
            owner,
        })
    }
}

pub(super) async fn create(
    State(state): State<Arc<AppState>>,
    OwnedStore { store, owner }: OwnedStore,
    mut incoming: Incoming,
) -> HttpResult<Response> {
    let (metadata, items) = incoming.parse(read_creation).await?;
    let items = resolve(items, &store, &mut incoming).await?;
    let conversation = store.create_conversation(owner.id(), &metadata, &items);
    describe(&state, &owner, &conversation.await?)
}

pub(super) async fn retrieve(
    State(state): State<Arc<AppState>>,
    named: NamedConversation,
) -> HttpResult<Response> {
    describe(&state, &named.owner, &named.conversation)
}

pub(super) async fn update(
    State(state): State<Arc<AppState>>,
    mut named: NamedConversation,
    mut incoming: Incoming,
) -> HttpResult<Response> {
    let metadata = incoming.parse(read_update).await?;
    incoming.release_turn();
    named.conversation.set_metadata(metadata).await?;
    describe(&state, &named.owner, &named.conversation)
}

pub(super) async fn delete(named: NamedConversation) -> HttpResult<Json<Value>> {
    let id = named.conversation.id();
    let deleted = json!({"id": id, "object": "conversation.deleted", "deleted": true});
    named.conversation.delete().await?;
    Ok(Json(deleted))
}

pub(super) async fn add_items(
    State(state): State<Arc<AppState>>,
    named: NamedConversation,
    mut incoming: Incoming,
) -> HttpResult<Response> {
    let items = incoming.parse(read_addition).await?;
    let items = resolve(items, &named.store, &mut incoming).await?;
    // Once they are added, nothing may fail: a client would add them again.
    let memory = state.admission.hold(&named.owner, items.len())?;
    let write = || parse_stored::<Vec<_>>(&items).map(|items| write_list(&items, false));
    let list = state.admission.compute(&named.owner, items.len(), write);
    let list = list.await?;
    named.conversation.add_items(&items).await?;
    Ok(counted_json(list, memory))
}

pub(super) async fn list_items(
    State(state): State<Arc<AppState>>,
    named: NamedConversation,
    uri: Uri,
) -> HttpResult<Response> {
    let PageQuery {
        after,
        limit,
        order,
    } = PageQuery::of(&uri)?;
    let page = named.conversation.page(order, after.as_deref(), limit);
    let page = page.await.map_err(|error| match error {
        Error::NoItem => ApiError::invalid(error.to_string()).in_field("after"),
        _ => store_error(error),
    })?;
    let (bytes, has_more) = (page.bytes(), page.has_more());
    let memory = state.admission.hold(&named.owner, bytes)?;
    let items = page.load().await?;
    let write = || {
        let items: Result<Vec<_>, _> = items.iter().map(|item| parse_stored(item)).collect();
        items.map(|items| write_list(&items, has_more))
    };
    let list = state.admission.compute(&named.owner, bytes, write).await?;
    Ok(counted_json(list, memory))
}

pub(super) async fn retrieve_item(
    State(state): State<Arc<AppState>>,
    named: NamedConversation,
) -> HttpResult<Response> {
    let page = named.conversation.item(&named.item_id).await?;
    let memory = state.admission.hold(&named.owner, page.bytes())?;
    let item = page.load().await?.pop().ok_or(Error::NoItem)?;
    Ok(counted_json(item, memory))
}

pub(super) async fn delete_item(
    State(state): State<Arc<AppState>>,
    named: NamedConversation,
) -> HttpResult<Response> {
    named.conversation.delete_item(&named.item_id).await?;
    describe(&state, &named.owner, &named.conversation)
}

async fn resolve(
    items: CheckedItems,
    store: &Store,
    incoming: &mut Incoming,
) -> Result<Vec<u8>, ApiError> {
    incoming.release_turn();
    let ids = Vec::from_iter(items.references().map(str::to_owned));
    items.resolve(fetch_references(store, &ids, incoming).await?)
}

fn describe(
    state: &AppState,
    owner: &Owner,
    conversation: &StoredConversation,
) -> HttpResult<Response> {
    let object = ConversationObject {
        id: conversation.id(),
        object: "conversation",
        created_at: conversation.created_at(),
        metadata: parse_stored(conversation.metadata())?,
    };
    let body = serde_json::to_vec(&object).expect("it is JSON");
    let memory = state.admission.hold(owner, body.len())?;
    Ok(counted_json(body, memory))
}
