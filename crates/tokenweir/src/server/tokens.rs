//! The routes that turn text into tokens and back. `/tokenize` and `/detokenize` have vLLM's shapes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenweir_api::{Api, ApiError, Chat, Input, Messages, Settings};
use tokenweir_core::Vocabulary;

use super::Server;
use super::admission::{Caller, Incoming};
use super::respond::{self, Result};

/// The most that is turned from ids into text for one request, which can be a hundred times the size of its body.
const MAX_SPELLED_TOKENS: usize = 2_000_000;
const MAX_SPELLED_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Tokenize {
    model: Option<String>,
    prompt: Option<String>,
    add_special_tokens: Option<bool>,
    return_token_strs: Option<bool>,
}

#[derive(Serialize)]
struct Tokenized {
    count: usize,
    max_model_len: u32,
    tokens: Vec<u32>,
    token_strs: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Detokenize {
    model: Option<String>,
    tokens: Vec<u32>,
}

pub(super) async fn count_for_messages(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Json<Value>> {
    let (caller, request) = incoming.read(&server, Messages::read_for_counting).await?;
    Ok(Json(
        json!({"input_tokens": server.count_tokens(&caller, request).await?}),
    ))
}

pub(super) async fn tokenize(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Response> {
    let (caller, (asked, input)) = incoming.read(&server, read_tokenize).await?;
    server.check_model(asked.model.as_deref().unwrap_or(server.name()))?;
    server
        .admission
        .compute(caller.input_bytes, || {
            tokenized(&server, &caller, &asked, input)
        })
        .await
}

/// The body has a `prompt`, or else is that of a Chat Completions request.
fn read_tokenize(
    body: &[u8],
    settings: &Settings,
) -> std::result::Result<(Tokenize, Input), ApiError> {
    let mut asked: Tokenize = read_json(body)?;
    let input = match asked.prompt.take() {
        Some(text) => Input::Text(text),
        None => Chat::read(body, settings)?.0.input,
    };
    Ok((asked, input))
}

fn tokenized(server: &Server, caller: &Caller, asked: &Tokenize, input: Input) -> Result<Response> {
    let vocabulary = server.model.tokenizer().vocabulary();
    let tokens = match input {
        Input::Conversation(conversation) => server.render(caller, conversation)?.ids.to_vec(),
        Input::Text(text) => server.encode(&text, asked.add_special_tokens.unwrap_or(true))?,
        Input::Ids(ids) => ids,
    };
    let spell = |&id| String::from_utf8_lossy(vocabulary.bytes(id)).into_owned();
    let spell_all =
        || check_spelling(vocabulary, &tokens).map(|()| tokens.iter().map(spell).collect());
    let token_strs = (asked.return_token_strs == Some(true))
        .then(spell_all)
        .transpose()?;
    let tokenized = Tokenized {
        count: tokens.len(),
        max_model_len: server.context_length(),
        tokens,
        token_strs,
    };
    Ok(respond::json(
        serde_json::to_vec(&tokenized).expect("numbers and strings are JSON"),
    ))
}

pub(super) async fn detokenize(
    State(server): State<Arc<Server>>,
    incoming: Incoming,
) -> Result<Json<Value>> {
    let (caller, Detokenize { model, tokens }) =
        incoming.read(&server, |body, _| read_json(body)).await?;
    server.check_model(model.as_deref().unwrap_or(server.name()))?;
    let tokenizer = server.model.tokenizer();
    check_spelling(tokenizer.vocabulary(), &tokens).map_err(|error| error.in_field("tokens"))?;
    let text = server
        .admission
        .compute(caller.input_bytes, || tokenizer.decode(&tokens))
        .await;
    Ok(Json(json!({"prompt": text})))
}

fn check_spelling(vocabulary: &Vocabulary, ids: &[u32]) -> std::result::Result<(), ApiError> {
    let problem = if ids.len() > MAX_SPELLED_TOKENS {
        format!("over the limit of {MAX_SPELLED_TOKENS} tokens to turn into text")
    } else if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary.len()) {
        format!(
            "token id {id} is beyond the model's {} tokens",
            vocabulary.len()
        )
    } else if ids
        .iter()
        .map(|&id| vocabulary.bytes(id).len())
        .sum::<usize>()
        > MAX_SPELLED_BYTES
    {
        format!("over the limit of {MAX_SPELLED_BYTES} bytes of text")
    } else {
        return Ok(());
    };
    Err(ApiError::invalid(problem))
}

pub(super) fn read_json<T: DeserializeOwned>(body: &[u8]) -> std::result::Result<T, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let read = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body));
    read.map_err(|error| ApiError::invalid(format!("{:.300}", error.to_string())))
}
