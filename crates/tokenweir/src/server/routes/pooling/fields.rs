//! The members of a request's body. None reaches a worker unread, since some would choose an adapter or fetch a URL.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokenweir_api::ApiError;
use tokenweir_engine::PoolingRequest;

use crate::server::http::read_json;

pub(super) struct Fields(Map<String, Value>);

impl Fields {
    /// A null is like no member.
    pub(super) fn read(body: &[u8]) -> Result<Self, ApiError> {
        let mut members: Map<String, Value> = read_json(body)?;
        members.retain(|_, value| !value.is_null());
        Ok(Self(members))
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        let read = self.0.remove(name).map(serde_json::from_value).transpose();
        read.map_err(|error| {
            ApiError::invalid(format!("{:.200}", error.to_string())).in_field(name)
        })
    }

    pub(super) fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, ApiError> {
        let missing = || ApiError::invalid("this field is required").in_field(name);
        self.take(name)?.ok_or_else(missing)
    }

    /// Those that are left, if each is one that some engine reads.
    pub(super) fn into_engine_fields(self) -> Result<Map<String, Value>, ApiError> {
        match self
            .0
            .keys()
            .find(|name| !PoolingRequest::is_engine_field(name))
        {
            Some(name) => Err(ApiError::invalid(format!(
                "this route has no field `{name:.64}`"
            ))),
            None => Ok(self.0),
        }
    }
}
