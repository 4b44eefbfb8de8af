//! `/v1/embeddings` and `/v1/rerank`. A worker does the work, and its reply is checked and given one shape.

mod embeddings;
mod fields;
mod rerank;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokenweir_api::{ApiError, ErrorKind, Usage};
use tokenweir_engine::{PoolingReply, PoolingRequest, PoolingTask};

use self::embeddings::Embeddings;
use self::fields::Fields;
use self::rerank::Rerank;
use super::AppState;
use crate::server::catalog::ListedModel;
use crate::server::generate::engine_error;
use crate::server::http::{Admitted, Caller, HttpResult, Incoming, counted_json, shutting_down};
use crate::server::telemetry::PoolingMeter;

/// As in OpenAI's API.
const MAX_INPUTS: usize = 2048;

/// What is charged to a key until the worker has counted.
const BYTES_PER_TOKEN: usize = 4;

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/embeddings", post(create::<Embeddings>))
        .route("/v1/rerank", post(create::<Rerank>))
}

/// One of the two routes. As a value, it is what a request expects of its reply.
trait PoolingApi: Sized + Send + Sync {
    const TASK: PoolingTask;
    /// Its name in spans.
    const OPERATION: &str;

    /// Takes its own fields, and gives what the worker is to get.
    fn read(fields: &mut Fields) -> Result<(Self, Map<String, Value>), ApiError>;

    /// The client's reply, made from a worker's.
    fn write(
        &self,
        model: &str,
        request: &PoolingRequest,
        reply: &[u8],
    ) -> Result<WrittenReply, ApiError>;

    /// A guess at the request's tokens.
    fn estimated_tokens(&self) -> usize;
}

struct WrittenReply {
    body: Vec<u8>,
    /// `None` if the worker does not say.
    tokens: Option<usize>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct PoolingUsage {
    prompt_tokens: Option<usize>,
    total_tokens: usize,
}

impl PoolingUsage {
    fn of(tokens: usize) -> Self {
        Self {
            prompt_tokens: Some(tokens),
            total_tokens: tokens,
        }
    }
}

struct ReadRequest<A> {
    api: A,
    model: Option<String>,
    has_user: bool,
    for_worker: Map<String, Value>,
}

fn read<A: PoolingApi>(body: &[u8]) -> Result<ReadRequest<A>, ApiError> {
    let mut fields = Fields::read(body)?;
    let (api, mut for_worker) = A::read(&mut fields)?;
    let model = fields.take("model")?;
    let has_user = fields.take::<String>("user")?.is_some();
    for_worker.extend(fields.into_engine_fields()?);
    Ok(ReadRequest {
        api,
        model,
        has_user,
        for_worker,
    })
}

async fn create<A: PoolingApi>(
    State(state): State<Arc<AppState>>,
    mut incoming: Incoming,
) -> HttpResult<Response> {
    let (read, bytes) = incoming.parse(|body| (read::<A>(body), body.len())).await;
    let Admitted {
        mut caller,
        mut permit,
        body,
    } = incoming.with_body(read?);
    let ReadRequest {
        api,
        model: name,
        has_user,
        for_worker,
    } = body;
    permit.give_up_turn(bytes)?;
    let model = state
        .catalog
        .find_for(caller.key(), name.as_deref(), Some(A::TASK))?;
    if has_user {
        caller.tell("x-tokenweir-ignored-fields", "user");
    }
    caller.reserve_tokens(api.estimated_tokens())?;

    let mut meter = PoolingMeter::new(
        &state.telemetry,
        A::OPERATION,
        model.name(),
        caller.key().name(),
        caller.trace(),
    );
    let request = PoolingRequest {
        task: A::TASK,
        fields: for_worker,
        adapter: model.adapter().cloned(),
        trace: meter.trace(),
        cache_salt: caller.owner().cache_salt(),
        priority: caller.key().priority().unwrap_or(0),
    };
    let answer = async {
        let reply = forward(&state, &model, &request).await?;
        meter.note_worker(reply.worker);
        permit.take_reply(caller.owner(), reply.body.len()).await?;
        permit.compute(|| {
            api.write(
                name.as_deref().unwrap_or(model.name()),
                &request,
                &reply.body,
            )
        })
    };
    let written = answer.await;
    let usage = settle(&mut caller, &written, &api);
    meter.note_end(written.as_ref().map(|_| usage));
    let body = written?.body;
    let memory = permit.keep_memory(body.len());
    Ok(counted_json(body, memory))
}

async fn forward(
    state: &AppState,
    model: &ListedModel,
    request: &PoolingRequest,
) -> Result<PoolingReply, ApiError> {
    let Some(pool) = model.backend().pool() else {
        let problem = format!("`{}` has no {}", model.name(), request.task.route());
        return Err(ApiError::invalid(problem).in_field("model"));
    };
    let reply = state
        .cut_off
        .run_until_cancelled(pool.forward(request))
        .await;
    reply.ok_or_else(shutting_down)?.map_err(engine_error)
}

/// Where the worker does not count, the key is charged the guess.
fn settle(
    caller: &mut Caller,
    written: &Result<WrittenReply, ApiError>,
    api: &impl PoolingApi,
) -> Usage {
    let mut usage = Usage::default();
    if let Ok(written) = written {
        usage.prompt_tokens = written.tokens.unwrap_or(api.estimated_tokens());
    }
    caller.settle_tokens(usage.prompt_tokens);
    usage
}

fn wrong_reply(problem: impl std::fmt::Display) -> ApiError {
    let problem = format!("the engine's reply is wrong: {:.300}", problem.to_string());
    ApiError::new(ErrorKind::Engine, problem)
}
