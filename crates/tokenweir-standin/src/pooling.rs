//! Embeddings and reranking. A text's vector begins with its length, and a longer document is the better one.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::json::{field, parse};
use crate::server::{MockState, Routes};
use crate::{Asked, Dialect, Exchange};

const DIMENSIONS: usize = 4;

type Reply = Result<Json<Value>, (StatusCode, Json<Value>)>;

pub(crate) fn routes() -> Routes {
    Router::new()
        .route("/v1/embeddings", post(embed))
        .route("/v1/rerank", post(rerank))
}

/// Records a request, unless it lacks this member.
fn accept(
    shared: &MockState,
    headers: HeaderMap,
    body: &[u8],
    needed: &str,
) -> Result<Value, (StatusCode, Json<Value>)> {
    let request = parse(body);
    if request.get(needed).is_none_or(|given| given == "") {
        let error = json!({ "error": { "message": format!("{needed} is required"), "code": 400 } });
        return Err((StatusCode::BAD_REQUEST, Json(error)));
    }
    let exchange = Exchange::new(Asked::default(), headers, body);
    shared.exchanges.lock().unwrap().push(exchange);
    Ok(request)
}

fn length(input: &Value) -> usize {
    let of_ids = input.as_array().map(Vec::len);
    input
        .as_str()
        .map(str::len)
        .or(of_ids)
        .expect("a text or ids")
}

async fn embed(State(shared): State<Arc<MockState>>, headers: HeaderMap, body: Bytes) -> Reply {
    let request = accept(&shared, headers, &body, "input")?;
    let lengths = match &request["input"] {
        Value::Array(inputs) if !inputs[0].is_number() => inputs.iter().map(length).collect(),
        input => vec![length(input)],
    };
    let reads_dimensions = shared.config.dialect != Dialect::LlamaCpp;
    let dimensions = field::<Option<usize>>(&request, "dimensions").filter(|_| reads_dimensions);
    let data = lengths.iter().enumerate().map(|(index, &length)| {
        let mut embedding = vec![0.5; dimensions.unwrap_or(DIMENSIONS)];
        embedding[0] = length as f64;
        json!({ "object": "embedding", "index": index, "embedding": embedding })
    });
    let (data, tokens) = (Value::from_iter(data), lengths.iter().sum::<usize>());
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(Json(
        json!({ "object": "list", "model": "mock", "data": data, "usage": usage }),
    ))
}

async fn rerank(State(shared): State<Arc<MockState>>, headers: HeaderMap, body: Bytes) -> Reply {
    let request = accept(&shared, headers, &body, "query")?;
    let documents: Vec<String> = field(&request, "documents");
    let tokens: usize = documents.iter().map(String::len).sum();
    let mut ranked = Vec::from_iter(documents.iter().enumerate());
    ranked.sort_by_key(|(_, text)| Reverse(text.len()));
    ranked.truncate(field::<Option<usize>>(&request, "top_n").unwrap_or(usize::MAX));
    let kind = shared.config.dialect.kind();
    let results = ranked.into_iter().map(|(index, text)| {
        let score = text.len() as f64;
        match kind {
            "sglang" => json!({ "index": index, "score": score, "document": text, "meta_info": { "prompt_tokens": text.len() } }),
            "vllm" => json!({ "index": index, "relevance_score": score, "document": { "text": text } }),
            _ => json!({ "index": index, "relevance_score": score }),
        }
    });
    let results = Value::from_iter(results);
    if kind == "sglang" {
        return Ok(Json(results));
    }
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(Json(
        json!({ "model": "mock", "results": results, "usage": usage }),
    ))
}
