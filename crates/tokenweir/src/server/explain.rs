//! The routes that give the page its data.

use std::sync::Arc;

use async_stream::stream;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokenweir_api::{Api, ApiError, Chat, ErrorKind};
use tokenweir_core::{Call, Format, Output};

use super::Server;
use super::admission::Incoming;
use super::answer::Answer;
use super::respond::{self, Result, event_stream};
use crate::case::Case;
use crate::explain::Explanation;

/// An explanation can be some hundred times as large as its output.
const MAX_CASE_BYTES: usize = 256 << 10;

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/explain/formats", get(formats))
        .route("/explain/output", post(output))
        .route("/explain/chat", post(chat))
}

/// The served model's format and the built-in ones, each with an output to try.
async fn formats(State(server): State<Arc<Server>>) -> Json<Value> {
    let describe = |format: &Format| json!({"name": format.name(), "has_calls": format.has_calls(), "example": example(format)});
    let (served, built_in) = (
        server.model.lexicon().format(),
        Vec::from_iter(Format::all().iter().map(describe)),
    );
    Json(json!({"model": server.name(), "served": describe(served), "built_in": built_in}))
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
async fn output(State(server): State<Arc<Server>>, incoming: Incoming) -> Result<Response> {
    let explain = |body: &[u8], _: &_| {
        Ok(serde_json::to_vec(&explain_case(&server, body)?).expect("it is JSON"))
    };
    let (_caller, explanation) = incoming.read(&server, explain).await?;
    Ok(respond::json(explanation))
}

/// Unlike on the command line, no key of the case can name a file.
fn explain_case(server: &Server, body: &[u8]) -> std::result::Result<Explanation, ApiError> {
    if body.len() > MAX_CASE_BYTES {
        let problem = format!(
            "the case is over the limit of {MAX_CASE_BYTES} bytes; use `tokenweir explain`"
        );
        return Err(ApiError::new(ErrorKind::TooLarge, problem));
    }
    let line = Value::Object(super::tokens::read_json(body)?);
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
        None => Explanation::of_tokenized(&server.model, &case).map_err(super::prompt::refusal),
    }
}

/// Answers as `/v1/chat/completions` does, with a witness's events among the API's.
async fn chat(State(server): State<Arc<Server>>, incoming: Incoming) -> Result<Response> {
    let (mut caller, (request, api)) = incoming.read(&server, Chat::read).await?;
    if !request.stream || request.choices > 1 {
        return Err(ApiError::invalid("only a stream of one choice can be explained").into());
    }
    caller.wants_witness = true;
    let mut answer = Answer::prepare(&server, caller, request, api).await?;
    answer.open(server.config.limits.keep_alive).await?;
    Ok(event_stream(stream! {
        while let Some(events) = answer.next_events().await {
            if let Some(witness) = &mut answer.witness {
                yield witness.news();
            }
            yield events;
        }
        yield answer.close().0;
        if let Some(witness) = answer.witness.take() {
            yield server.admission.compute(witness.size(), || witness.conclude()).await;
        }
    }))
}
