//! What the three engines that speak JSON have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenweir_core::Vocabulary;

use crate::server::{MockState, Routes};

/// `/health`, `/v1/models` with this entry and these adapters, and a `/detokenize` that answers under this key.
pub(crate) fn common_routes(model: Value, adapters: &[String], text_key: &'static str) -> Routes {
    let card = |name| json!({ "id": name, "root": format!("/adapters/{name}"), "parent": "mock" });
    let models = Vec::from_iter([model].into_iter().chain(adapters.iter().map(card)));
    let health = async |State(shared): State<Arc<MockState>>| {
        if shared.is_healthy.load(SeqCst) {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let detokenize = move |State(shared): State<Arc<MockState>>, Json(body): Json<Value>| async move {
        Json(
            json!({ text_key: text(&shared.config.vocabulary, &field::<Vec<u32>>(&body, "tokens")) }),
        )
    };
    Router::new()
        .route("/health", get(health))
        .route(
            "/v1/models",
            constant(json!({ "object": "list", "data": models })),
        )
        .route("/detokenize", post(detokenize))
}

pub(crate) fn constant(answer: Value) -> MethodRouter<Arc<MockState>> {
    get(move || async move { Json(answer) })
}

pub(crate) fn text(vocabulary: &Vocabulary, ids: &[u32]) -> String {
    String::from_utf8_lossy(
        &ids.iter()
            .flat_map(|&id| vocabulary.bytes(id))
            .copied()
            .collect::<Vec<_>>(),
    )
    .into_owned()
}

/// A member of a request, or the default if it has none. A member of the wrong type is a bug in the client.
pub(crate) fn field<T: DeserializeOwned + Default>(object: &Value, key: &str) -> T {
    object.get(key).map_or_else(T::default, |value| {
        T::deserialize(value).unwrap_or_else(|e| panic!("{key}: {e}"))
    })
}

pub(crate) fn bias_map(object: &Value) -> Vec<(u32, f32)> {
    field::<BTreeMap<u32, f32>>(object, "logit_bias")
        .into_iter()
        .collect()
}

pub(crate) fn settings(object: &Value, repetition_key: &str) -> [Option<f32>; 6] {
    [
        "temperature",
        "top_p",
        "min_p",
        "presence_penalty",
        "frequency_penalty",
        repetition_key,
    ]
    .map(|key| field(object, key))
}

pub(crate) fn parse(body: &[u8]) -> Value {
    serde_json::from_slice(body).expect("a request is JSON")
}
