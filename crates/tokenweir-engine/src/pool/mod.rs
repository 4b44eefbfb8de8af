//! Many engine servers as one engine.

mod affinity;
mod attempt;
mod collector;
mod dns;
mod engines_file;
mod failover;
mod forwarding;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod history;
mod listing;
mod model_check;
mod monitor;
mod record;
mod roster;
mod scoring;
mod tokenizer_check;
mod worker;
mod worker_model;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use tokenweir_core::Vocabulary;
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::failover::Failover;
use self::roster::Roster;
pub use self::worker::{WorkerState, WorkerStatus};
pub use self::worker_model::WorkerModel;
use crate::{
    AddressError, Capabilities, Engine, EngineAddress, EngineError, Generation, PoolingReply,
    PoolingRequest, PoolingTask, Request,
};

/// How long a starting pool waits to hear from its workers. SGLang's health check takes a second.
const START_TIMEOUT: Duration = Duration::from_secs(2);

/// Any number of engine servers, its workers, that serve one model.
///
/// A conversation goes back to the worker that has its prefix, unless that one is overloaded. Workers leave and rejoin
/// by their health checks, and one that passes those but fails generations is ejected. A generation that breaks off
/// goes on at another worker, within the same stream.
///
/// ```no_run
/// # use tokenweir_engine::{Engine, Pool, PoolOptions, Request};
/// # async fn example(vocabulary: std::sync::Arc<tokenweir_core::Vocabulary>) -> Result<(), Box<dyn std::error::Error>> {
/// let mut options = PoolOptions::default();
/// options.engines.push("vllm=http://127.0.0.1:8000".parse()?);
/// let pool = Pool::start(vocabulary, &[100257], options).await?;
/// let steps = pool.generate(Request::new([9906, 11].into(), 16, Default::default())).await?;
/// # Ok(()) }
/// ```
pub struct Pool {
    roster: Arc<Roster>,
    _watchers: JoinSet<()>,
}

/// Which workers a [`Pool`] has, and how long it waits for them.
#[derive(Clone)]
#[non_exhaustive]
pub struct PoolOptions {
    /// The workers. A host name with several addresses is a worker for each, and is followed as they change.
    pub engines: Vec<EngineAddress>,
    /// A file of further workers, one `KIND=URL` a line, that is read again when it changes.
    pub engines_file: Option<PathBuf>,
    /// Sent to every worker as a bearer token.
    pub api_key: Option<String>,
    /// The time between a worker's health checks. 1 second by default.
    pub health_interval: Duration,
    /// How long a worker may take to its first token, queue included. 5 minutes by default.
    pub first_token_timeout: Duration,
    /// How long it may take to each further token. 1 minute by default.
    pub next_token_timeout: Duration,
    /// How long a worker with a request waiting may send no token at all, before another worker gets that request too.
    /// The first to answer keeps it. 10 seconds by default.
    pub stall_timeout: Duration,
    /// The model's names. A worker is kept out if its own name for its model is plainly another model's.
    #[doc(hidden)]
    pub model_names: Vec<String>,
    /// What each worker must have loaded or call its model, in the place of that check. `*` lets any in.
    #[doc(hidden)]
    pub worker_model: Option<String>,
    /// The LoRA adapters that requests may name. A llama.cpp worker has them by the names of their files.
    pub adapters: Vec<String>,
    /// What the model does, if it does not generate.
    #[doc(hidden)]
    pub pooling_task: Option<PoolingTask>,
    /// Finds the addresses of a host name. It may block.
    #[doc(hidden)]
    pub resolver: fn(&str) -> io::Result<Vec<IpAddr>>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            engines: Vec::new(),
            engines_file: None,
            api_key: None,
            health_interval: Duration::from_secs(1),
            first_token_timeout: Duration::from_secs(300),
            next_token_timeout: Duration::from_secs(60),
            stall_timeout: Duration::from_secs(10),
            model_names: Vec::new(),
            worker_model: None,
            adapters: Vec::new(),
            pooling_task: None,
            resolver: dns::system_resolver,
        }
    }
}

impl PoolOptions {
    /// What goes with every request to a worker.
    fn headers(&self) -> Result<HeaderMap, PoolError> {
        let mut headers = HeaderMap::new();
        if let Some(key) = &self.api_key {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()))
                .map_err(|_| PoolError::BadApiKey)?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        Ok(headers)
    }
}

/// Why a [`Pool`] cannot start. A worker that is down is no such reason.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The engines file cannot be read.
    #[error("cannot read the engines file {}: {cause}", path.display())]
    #[non_exhaustive]
    UnreadableFile {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },
    /// A line of the engines file is not an engine.
    #[error("{}, line {line}: {cause}", path.display())]
    #[non_exhaustive]
    BadLine {
        /// The file.
        path: PathBuf,
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: AddressError,
    },
    /// The API key cannot be sent in a header.
    #[error("the engines' API key has a control character in it")]
    BadApiKey,
    /// No worker has told which model it serves. This says what each did instead.
    #[error("no worker tells which model it serves ({0})")]
    UnknownModel(String),
    /// The worker's engine has no route for the model's task.
    #[error("{0} cannot serve embeddings or reranking")]
    NoPooling(EngineAddress),
    /// TLS cannot be set up, as on a system without root certificates.
    #[error("cannot set up TLS for {0}")]
    Tls(
        EngineAddress,
        #[source] Box<dyn std::error::Error + Send + Sync>,
    ),
}

impl Pool {
    /// Starts to watch the workers, and waits briefly for those that are up to join.
    ///
    /// `vocabulary` is the model's, and `end_ids` are the ids that end its turn.
    pub async fn start(
        vocabulary: Arc<Vocabulary>,
        end_ids: &[u32],
        options: PoolOptions,
    ) -> Result<Self, PoolError> {
        let roster = Arc::new(Roster::new(vocabulary, end_ids.to_vec(), options)?);
        let mut watchers = JoinSet::new();
        let file = roster.options.engines_file.clone();
        let listed = match &file {
            Some(path) => engines_file::read(path).await?,
            None => Vec::new(),
        };
        roster.list(&listed);
        let _slow_names_are_followed_later = timeout(START_TIMEOUT, dns::look_up(&roster)).await;
        roster.add_newcomers()?;
        watchers.spawn(dns::watch(roster.clone()));
        if let Some(path) = file {
            watchers.spawn(engines_file::watch(path, listed, roster.clone()));
        }
        let _slow_workers_join_later = timeout(START_TIMEOUT, roster.first_checks()).await;
        Ok(Self {
            roster,
            _watchers: watchers,
        })
    }

    /// Has a worker answer a request for embeddings or reranking.
    #[doc(hidden)]
    pub async fn forward(&self, request: &PoolingRequest) -> Result<PoolingReply, EngineError> {
        forwarding::forward(&self.roster, request).await
    }

    /// Keeps out the workers that call their model by one of these names, which are other models'.
    #[doc(hidden)]
    pub fn set_other_models(&self, names: &[String]) {
        self.roster.set_other_models(names);
    }

    /// Whether it has several workers, and so a use for [`Request::conversation`].
    #[doc(hidden)]
    pub fn has_choice(&self) -> bool {
        self.roster.has_choice()
    }

    /// How each worker is doing now.
    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.roster.statuses()
    }

    /// Why a worker that is up lacks [`Capability::Images`](crate::Capability::Images), with the flag that would help.
    #[doc(hidden)]
    pub fn images_problem(&self) -> Option<&'static str> {
        self.roster.images_problem()
    }
}

#[async_trait]
impl Engine for Pool {
    async fn generate(&self, request: Request) -> Result<Generation, EngineError> {
        if request.sampling.prompt_logprobs.is_some() {
            return Box::pin(scoring::start(self.roster.clone(), request)).await;
        }
        Failover::start(self.roster.clone(), request).await
    }

    /// The shortest among the workers that are up, so that any can take over from another.
    fn context_length(&self) -> Option<u32> {
        self.roster.context_length()
    }

    fn is_ready(&self) -> bool {
        self.roster.has_worker()
    }

    /// What all the workers that are up can do, so that any can take over from another. It is empty if none is up.
    fn capabilities(&self) -> Capabilities {
        self.roster.capabilities()
    }
}
