//! The routes that take a request.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};
use tokenweir_api::{Request, Responses};
use tokenweir_store::{NewResponse, Recording};

use super::chain::{self, ToStore};
use super::continuation_error;
use super::record::{ResponseMode, StoredAnswer};
use crate::server::generate::AnswerOptions;
use crate::server::http::{Admitted, HttpResult, Incoming};
use crate::server::routes::{AppState, answers};

pub(super) async fn create(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Response> {
    match chain::read(&state, incoming).await? {
        (admitted, Some(to_store)) => respond_and_store(state, admitted, to_store).await,
        (admitted, None) => answers::respond(&state, admitted).await,
    }
}

async fn respond_and_store(
    state: Arc<AppState>,
    mut admitted: Admitted<(Request, Responses)>,
    to_store: ToStore,
) -> HttpResult<Response> {
    let ToStore {
        store,
        input,
        previous,
        is_background,
    } = to_store;
    let owner = admitted.caller.owner().clone();
    let (request, _) = &admitted.body;
    let mode = ResponseMode {
        is_background,
        is_streamed: request.stream,
    };
    let options = AnswerOptions {
        is_background,
        ..AnswerOptions::default()
    };
    let input_memory = admitted.permit.keep_memory(input.len());
    let mut answer = state.prepare_answer(admitted, options)?;

    // The store comes first, so that no engine works on a response that cannot be kept.
    let first_body = answer.reply().body();
    let mut new = NewResponse::new(owner.id(), answer.reply().api().id(), &first_body);
    new.input_json = Some(&input);
    new.previous = previous.as_deref();
    new.keeps_events = mode.is_background && mode.is_streamed;
    let recording = store.begin(new).await.map_err(continuation_error)?;
    // It may be large, and the wait for the answer long.
    drop((input, input_memory));
    let unannounced = Unannounced(Some(recording));
    state.generator.open(&mut answer, options).await?;
    let stored_answer = StoredAnswer {
        answer,
        recording: unannounced.keep(),
        mode,
    };
    stored_answer.respond(state, store, owner, first_body).await
}

/// A stored response whose id no client knows yet. If the engine refuses it or its client leaves, none ever will.
struct Unannounced(Option<Recording>);

impl Unannounced {
    fn keep(mut self) -> Recording {
        self.0.take().expect("it is taken only here")
    }
}

impl Drop for Unannounced {
    fn drop(&mut self) {
        if let Some(recording) = self.0.take() {
            // If this fails, the response expires like any other.
            tokio::spawn(recording.discard());
        }
    }
}

pub(super) async fn count_tokens(
    State(state): State<Arc<AppState>>,
    incoming: Incoming,
) -> HttpResult<Json<Value>> {
    let (admitted, _) = chain::read(&state, incoming).await?;
    let Admitted {
        caller,
        permit,
        body: (request, _),
    } = admitted;
    let tokens = state.count_tokens(Admitted {
        caller,
        permit,
        body: request,
    })?;
    Ok(Json(
        json!({"object": "response.input_tokens", "input_tokens": tokens}),
    ))
}
