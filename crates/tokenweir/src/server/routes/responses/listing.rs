//! Lists of items, a page at a time.

use axum::extract::Query;
use axum::http::Uri;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_store::ItemOrder;

const DEFAULT_PAGE: usize = 20;
const LARGEST_PAGE: usize = 100;

/// The page that a client asks for.
pub(super) struct PageQuery {
    pub(super) after: Option<String>,
    pub(super) limit: usize,
    pub(super) order: ItemOrder,
}

#[derive(Deserialize)]
struct GivenQuery {
    after: Option<String>,
    limit: Option<usize>,
    order: Option<GivenOrder>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum GivenOrder {
    Asc,
    Desc,
}

/// The items stay text, since parsed JSON can take a hundred times its size.
#[derive(Serialize)]
struct ItemList<'a> {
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

impl PageQuery {
    pub(super) fn of(uri: &Uri) -> Result<Self, ApiError> {
        let given: GivenQuery = read_query(uri)?;
        let limit = given.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            let problem = format!("expected 1 to {LARGEST_PAGE}");
            return Err(ApiError::invalid(problem).in_field("limit"));
        }
        Ok(Self {
            after: given.after,
            limit,
            order: match given.order {
                Some(GivenOrder::Asc) => ItemOrder::Ascending,
                Some(GivenOrder::Desc) | None => ItemOrder::Descending,
            },
        })
    }
}

/// A `list` object.
pub(super) fn write_list(data: &[&RawValue], has_more: bool) -> Vec<u8> {
    let list = ItemList {
        object: "list",
        data,
        first_id: data.first().and_then(|item| id_of(item)),
        last_id: data.last().and_then(|item| id_of(item)),
        has_more,
    };
    serde_json::to_vec(&list).expect("it is JSON")
}

pub(super) fn id_of(item: &RawValue) -> Option<String> {
    let ItemId { id } = serde_json::from_str(item.get()).ok()?;
    Some(id)
}

pub(super) fn parse_stored<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, ApiError> {
    serde_json::from_slice(json)
        .map_err(|_| ApiError::new(ErrorKind::Internal, "a stored item is damaged"))
}

pub(super) fn read_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    let query = Query::try_from_uri(uri)
        .map_err(|error| ApiError::invalid(format!("{:.300}", error.body_text())))?;
    Ok(query.0)
}
