//! Asking the workers which model they serve, before there is a tokenizer to make a pool with.

use std::time::Duration;

use hyper::HeaderMap;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::{Pool, PoolError, PoolOptions, engines_file};
use crate::failure::{FailureCause, WorkerFailure};
use crate::transport::{Grpc, Http};
use crate::{EngineAddress, EngineKind};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// What a worker says that it serves.
#[doc(hidden)]
#[derive(Debug)]
pub struct WorkerModel {
    /// What it loaded: a name on the hub, or a path on its own machine.
    pub source: String,
    /// The name by which its clients know the model.
    pub name: Option<String>,
}

impl Pool {
    /// The model of the first worker to tell. Workers that are still starting get as long as for a first token.
    #[doc(hidden)]
    pub async fn ask_model(options: &PoolOptions) -> Result<WorkerModel, PoolError> {
        let headers = options.headers()?;
        let deadline = Instant::now() + options.first_token_timeout;
        let mut has_warned = false;
        loop {
            let mut addresses = options.engines.clone();
            if let Some(path) = &options.engines_file {
                addresses.extend(engines_file::read(path).await?);
            }
            let mut may_start_yet = addresses.is_empty();
            let mut problems = Vec::new();
            for address in addresses {
                let cause = match timeout(ANSWER_TIMEOUT, ask(&address, headers.clone())).await {
                    Ok(Ok(model)) => return Ok(model),
                    Ok(Err(failure)) => failure.cause,
                    Err(_) => FailureCause::Timeout,
                };
                may_start_yet |= !is_lasting(cause);
                problems.push(format!("{address}: {cause}"));
            }
            let problems = if problems.is_empty() {
                "none is listed".to_owned()
            } else {
                problems.join("; ")
            };
            if !may_start_yet || Instant::now() >= deadline {
                return Err(PoolError::UnknownModel(problems));
            }
            if !has_warned {
                tracing::warn!("waiting for a worker to say which model it serves ({problems})");
                has_warned = true;
            }
            sleep(options.health_interval).await;
        }
    }
}

fn is_lasting(cause: FailureCause) -> bool {
    cause.is_bad_key() || cause.is_missing_route() || cause == FailureCause::Unreadable
}

async fn ask(address: &EngineAddress, headers: HeaderMap) -> Result<WorkerModel, WorkerFailure> {
    // vLLM lists what it loaded as the model's `root`. The others have a route for it.
    let path_route = match address.kind() {
        EngineKind::Trtllm => return ask_over_grpc(address, headers).await,
        EngineKind::Vllm => None,
        EngineKind::Sglang => Some("/model_info"),
        EngineKind::LlamaCpp => Some("/props"),
    };
    let http = Http::new(address, headers);
    let listed: ModelList = http.get_json("/v1/models").await?;
    // Adapters follow the base model.
    let Some(ListedModel { id, root }) = listed.data.into_iter().next() else {
        return Err(FailureCause::Unreadable.failure("it lists no model"));
    };
    let loaded = match path_route {
        Some(route) => http.get_json::<LoadedModel>(route).await?.model_path,
        None => root,
    };
    Ok(WorkerModel {
        source: loaded.unwrap_or_else(|| id.clone()),
        name: Some(id),
    })
}

async fn ask_over_grpc(
    address: &EngineAddress,
    headers: HeaderMap,
) -> Result<WorkerModel, WorkerFailure> {
    let grpc = Grpc::new(address, headers);
    let grpc = grpc.map_err(|error| FailureCause::Unreachable.failure(error.to_string()))?;
    let info: TrtllmModel = grpc.ask("/trtllm.TrtllmService/GetModelInfo").await?;
    Ok(WorkerModel {
        source: info.model_id,
        name: None,
    })
}

#[derive(Deserialize)]
struct ModelList {
    data: Vec<ListedModel>,
}

#[derive(Deserialize)]
struct ListedModel {
    id: String,
    root: Option<String>,
}

#[derive(Deserialize)]
struct LoadedModel {
    model_path: Option<String>,
}

/// The start of `GetModelInfoResponse`.
#[derive(prost::Message)]
struct TrtllmModel {
    #[prost(string, tag = "1")]
    model_id: String,
}
