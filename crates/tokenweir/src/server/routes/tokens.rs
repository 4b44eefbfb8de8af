//! The routes that turn text into tokens and back. `/tokenize` and `/detokenize` have vLLM's shapes.

use std::mem;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokenweir_api::{
    Api, ApiError, Chat, IgnoredField, Input, Messages, Request, Settings, unread_fields,
};
use tokenweir_core::Vocabulary;

use super::AppState;
use crate::server::catalog::ServedModel;
use crate::server::http::{Admitted, Caller, HttpResult, Incoming, json, read_json};
use crate::server::media;

/// The most that is turned from ids into text for one request, which can be a hundred times the size of its body.
const MAX_SPELLED_TOKENS: usize = 2_000_000;
const MAX_SPELLED_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
struct Tokenize {
    model: Option<String>,
    prompt: Option<String>,
    add_special_tokens: Option<bool>,
    return_token_strs: Option<bool>,
    #[serde(skip)]
    ignored_fields: Vec<IgnoredField>,
}

const TOKENIZE_FIELDS: [&str; 4] = ["model", "prompt", "add_special_tokens", "return_token_strs"];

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

enum TokenizeInput {
    Text(String),
    Chat(Box<Request>),
}

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/messages/count_tokens", post(count_for_messages))
        .route("/tokenize", post(tokenize))
        .route("/detokenize", post(detokenize))
}

async fn count_for_messages(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Json<Value>> {
    let admitted = state.read(incoming, Messages::read_for_counting).await?;
    let tokens = state.count_tokens(admitted).await?;
    Ok(Json(json!({"input_tokens": tokens})))
}

async fn tokenize(State(state): State<Arc<AppState>>, incoming: Incoming) -> HttpResult<Response> {
    let Admitted {
        mut caller,
        mut permit,
        body: (asked, mut input),
    } = state.read(incoming, read_tokenize).await?;
    let model = &state
        .catalog
        .find_or_default(caller.key(), asked.model.as_deref())?;
    if let TokenizeInput::Chat(request) = &mut input {
        let loading = state
            .media
            .load(model, &mut caller, &mut permit, &mut request.input);
        loading.await?;
    }
    state.report_ignored_fields(&caller, &asked.ignored_fields);
    permit.compute(|| tokenized(model, &caller, &asked, input))
}

/// The body has a `prompt`, or else is that of a Chat Completions request.
fn read_tokenize(body: &[u8], settings: &Settings) -> Result<(Tokenize, TokenizeInput), ApiError> {
    let mut asked: Tokenize = read_json(body)?;
    let input = match asked.prompt.take() {
        Some(text) => {
            asked.ignored_fields = unread_fields(body, &TOKENIZE_FIELDS)?;
            TokenizeInput::Text(text)
        }
        None => {
            let (mut request, _) = Chat::read(body, settings)?;
            asked.ignored_fields = mem::take(&mut request.ignored_fields);
            asked
                .ignored_fields
                .retain(|field| !TOKENIZE_FIELDS.contains(&field.name.as_str()));
            TokenizeInput::Chat(Box::new(request))
        }
    };
    Ok((asked, input))
}

fn tokenized(
    model: &ServedModel,
    caller: &Caller,
    asked: &Tokenize,
    input: TokenizeInput,
) -> HttpResult<Response> {
    let vocabulary = model.model().tokenizer().vocabulary();
    let tokens = match input {
        TokenizeInput::Chat(mut request) => {
            let input = mem::replace(&mut request.input, Input::Ids(Vec::new()));
            let Input::Conversation(conversation) = input else {
                unreachable!("a chat has messages")
            };
            let prompt = model.prompt_to_show(caller, conversation, &mut request)?;
            media::tell_of_count(caller, &prompt);
            prompt.ids.to_vec()
        }
        TokenizeInput::Text(text) => {
            model.encode(&text, asked.add_special_tokens.unwrap_or(true))?
        }
    };
    let spell = |&id| String::from_utf8_lossy(vocabulary.bytes(id)).into_owned();
    let spell_all =
        || check_spelling(vocabulary, &tokens).map(|()| tokens.iter().map(spell).collect());
    let token_strs = (asked.return_token_strs == Some(true))
        .then(spell_all)
        .transpose()?;
    let tokenized = Tokenized {
        count: tokens.len(),
        max_model_len: model.context_length(),
        tokens,
        token_strs,
    };
    Ok(json(
        serde_json::to_vec(&tokenized).expect("numbers and strings are JSON"),
    ))
}

async fn detokenize(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Json<Value>> {
    let admitted = incoming.read(read_json).await?;
    let Detokenize { model, tokens } = &admitted.body;
    let key = admitted.caller.key();
    let model = state.catalog.find_or_default(key, model.as_deref())?;
    let tokenizer = model.model().tokenizer();
    check_spelling(tokenizer.vocabulary(), tokens).map_err(|error| error.in_field("tokens"))?;
    let text = admitted.permit.compute(|| tokenizer.decode(tokens));
    Ok(Json(json!({"prompt": text})))
}

fn check_spelling(vocabulary: &Vocabulary, ids: &[u32]) -> Result<(), ApiError> {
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
