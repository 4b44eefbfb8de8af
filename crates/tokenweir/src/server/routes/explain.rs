//! The routes that give the page its data.

use std::sync::Arc;

use async_stream::stream;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir_api::{Api, ApiError, Chat, ErrorKind};
use tokenweir_core::{Call, Format, Output};

use super::AppState;
use crate::case::Case;
use crate::explain::Explanation;
use crate::server::catalog::{ServedModel, prompt_error};
use crate::server::generate::{AnswerOptions, AnswerUpdate};
use crate::server::http::{HttpResult, Incoming, Key, event_stream, json, read_json};

/// An explanation can be some hundred times as large as its output.
const MAX_CASE_BYTES: usize = 256 << 10;

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/explain/formats", get(formats))
        .route("/explain/output", post(output))
        .route("/explain/chat", post(chat))
}

#[derive(Deserialize)]
struct ModelQuery {
    model: Option<String>,
}

/// The model that `?model=` names, or else the key's default.
fn chosen_model(
    state: &AppState,
    key: &Key,
    query: Result<Query<ModelQuery>, QueryRejection>,
) -> Result<Arc<ServedModel>, ApiError> {
    let query = query.map_err(|rejection| ApiError::invalid(rejection.body_text()))?;
    state.catalog.find_or_default(key, query.model.as_deref())
}

/// The served model's format and the built-in ones, each with an output to try.
async fn formats(
    State(state): State<Arc<AppState>>,
    Extension(key): Extension<Arc<Key>>,
    query: Result<Query<ModelQuery>, QueryRejection>,
) -> HttpResult<Json<Value>> {
    let describe = |format: &Format| json!({"name": format.name(), "has_calls": format.has_calls(), "example": example(format)});
    let model = chosen_model(&state, &key, query)?;
    let served = describe(model.model().lexicon().format());
    let built_in = Vec::from_iter(Format::all().iter().map(describe));
    Ok(Json(
        json!({"model": model.name(), "served": served, "built_in": built_in}),
    ))
}

fn example(format: &Format) -> String {
    let mut output = Output::default();
    if format.has_reasoning() {
        output.reasoning = "The user wants the weather, and there is a tool for that.".into();
    }
    if format.has_calls() {
        output
            .calls
            .push(Call::new("get_weather", r#"{"city": "Paris"}"#));
    } else {
        output.content = "It is sunny in Paris.".into();
    }
    format.write(&output)
}

/// Explains a line of a case file.
async fn output(
    State(state): State<Arc<AppState>>,
    query: Result<Query<ModelQuery>, QueryRejection>,
    incoming: Incoming,
) -> HttpResult<Response> {
    let model = chosen_model(&state, incoming.key(), query)?;
    let explain = |body: &[u8]| {
        let explanation = explain_case(&model, body)?;
        Ok(serde_json::to_vec(&explanation).expect("it is JSON"))
    };
    Ok(json(incoming.read(explain).await?.body))
}

/// Unlike on the command line, no key of the case can name a file.
fn explain_case(model: &ServedModel, body: &[u8]) -> Result<Explanation, ApiError> {
    if body.len() > MAX_CASE_BYTES {
        let problem = format!(
            "the case is over the limit of {MAX_CASE_BYTES} bytes; use `tokenweir explain`"
        );
        return Err(ApiError::new(ErrorKind::TooLarge, problem));
    }
    let line = Value::Object(read_json(body)?);
    let format = match &line["format"] {
        Value::Null => None,
        name => Some(name.as_str().and_then(Format::named).ok_or_else(|| {
            ApiError::invalid(format!(
                "{:.100} is not a built-in format",
                name.to_string()
            ))
            .in_field("format")
        })?),
    };
    let case = Case::read(line)
        .map_err(|error| ApiError::invalid(format!("{:.300}", error.to_string())))?;
    match format {
        Some(format) => Ok(Explanation::of_text(&format.into(), &case)),
        None => Explanation::of_tokenized(model.model(), &case).map_err(prompt_error),
    }
}

/// Answers as `/v1/chat/completions` does, with an explanation's events among the API's.
async fn chat(State(state): State<Arc<AppState>>, incoming: Incoming) -> HttpResult<Response> {
    let admitted = state.read(incoming, Chat::read).await?;
    let (request, _) = &admitted.body;
    if !request.stream || request.choices > 1 {
        return Err(ApiError::invalid("only a stream of one choice can be explained").into());
    }
    let options = AnswerOptions {
        is_explained: true,
        ..AnswerOptions::default()
    };
    let owner = admitted.caller.owner().clone();
    let mut answer = state.start_answer(admitted, options).await?;
    Ok(event_stream(stream! {
        loop {
            match answer.next_update().await {
                AnswerUpdate::Events(events) => yield events,
                AnswerUpdate::End(end) => break yield end.events(),
            }
        }
        if let Some(explanation) = answer.take_explanation() {
            yield state.admission.compute(&owner, explanation.size(), || explanation.conclude()).await;
        }
    }))
}
