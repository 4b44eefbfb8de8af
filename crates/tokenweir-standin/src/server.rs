//! A mock's socket, its settings, and what a test can see of it.

use std::future::pending;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokenweir_core::Vocabulary;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::{Asked, Script, llama_cpp, pooling, sglang, trtllm, vllm};

/// An engine, and how it was launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// vLLM with `--enable-scale-out`.
    Vllm,
    /// vLLM with only `/v1/completions`.
    VllmStock,
    /// SGLang with `--incremental-streaming-output`.
    Sglang,
    /// SGLang with all ids so far in every event.
    SglangCumulative,
    /// TensorRT-LLM with `--grpc`.
    Trtllm,
    /// `llama-server`.
    LlamaCpp,
}

impl Dialect {
    /// Every one.
    pub const ALL: [Self; 6] = [
        Self::Vllm,
        Self::VllmStock,
        Self::Sglang,
        Self::SglangCumulative,
        Self::Trtllm,
        Self::LlamaCpp,
    ];

    /// The `KIND` of its address.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Vllm | Self::VllmStock => "vllm",
            Self::Sglang | Self::SglangCumulative => "sglang",
            Self::Trtllm => "trtllm",
            Self::LlamaCpp => "llama.cpp",
        }
    }
}

/// Which release of its engine a mock imitates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// vLLM 0.35 and SGLang 1.0.1.
    Latest,
    /// vLLM 0.22, and SGLang 0.5.10 with EAGLE. The other two engines have one mock for all their releases.
    Oldest,
}

/// What a mock is.
#[derive(Clone)]
pub struct Config {
    /// What it speaks.
    pub dialect: Dialect,
    /// Which release of that.
    pub release: Release,
    /// What it says that it has loaded. Its clients know that as `mock`.
    pub model_path: String,
    /// The names of the LoRA adapters that it has loaded.
    pub adapters: Vec<String>,
    /// Its model makes embeddings and scores, and cannot generate.
    pub is_pooling: bool,
    /// Its model's tokens.
    pub vocabulary: Arc<Vocabulary>,
    /// The one ending id that it knows by itself.
    pub end_id: u32,
    /// The id that it expands for each image, if it takes images.
    pub image_token: Option<u32>,
    /// The id that llama.cpp puts before every text.
    pub added_bos: Option<u32>,
    /// It refuses a prompt that is this long.
    pub context_length: u32,
    /// The bearer token that it demands on all but `/health`.
    pub api_key: Option<String>,
    /// Whether it has more than its route to generate: health, model info, detokenizing.
    pub tells_about_itself: bool,
    /// Whether it keeps its [`Exchange`]s, which a benchmark does not want.
    pub records: bool,
    /// An address of loopback.
    pub ip: Ipv4Addr,
    /// 0 takes a free one.
    pub port: u16,
}

impl Config {
    /// A mock with a context of 32,768 tokens, on a free port.
    pub fn new(dialect: Dialect, vocabulary: Arc<Vocabulary>, end_id: u32) -> Self {
        let (context_length, tells_about_itself) = (32_768, true);
        Self {
            dialect,
            release: Release::Latest,
            model_path: "mock".to_owned(),
            adapters: Vec::new(),
            is_pooling: false,
            vocabulary,
            end_id,
            image_token: None,
            added_bos: None,
            context_length,
            api_key: None,
            tells_about_itself,
            records: true,
            ip: Ipv4Addr::LOCALHOST,
            port: 0,
        }
    }
}

/// One request to generate, and its reply so far.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// What the request means.
    pub asked: Asked,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its JSON or protobuf message.
    pub body: Vec<u8>,
    /// The reply's, without their framing.
    pub messages: Vec<Vec<u8>>,
}

impl Exchange {
    pub(crate) fn new(asked: Asked, headers: HeaderMap, body: &[u8]) -> Self {
        Self {
            asked,
            headers,
            body: body.to_vec(),
            messages: Vec::new(),
        }
    }
}

/// A running mock. Dropping it breaks all its connections, as the death of an engine does.
pub struct StandIn {
    shared: Arc<MockState>,
    port: u16,
    server: JoinSet<()>,
}

pub(crate) struct MockState {
    pub(crate) config: Config,
    pub(crate) script: Box<dyn Fn(&Asked) -> Script + Send + Sync>,
    pub(crate) is_healthy: AtomicBool,
    pub(crate) running: AtomicUsize,
    pub(crate) exchanges: Mutex<Vec<Exchange>>,
    pub(crate) aborted: Mutex<Vec<String>>,
    connections: AtomicUsize,
    interferences: Mutex<Vec<Interference>>,
    health_delay: Mutex<Duration>,
    crashed: Notify,
    is_alive: AtomicBool,
}

/// A status that a proxy gives in place of the engine's answer.
struct Interference {
    path: &'static str,
    status: StatusCode,
    times: usize,
}

impl MockState {
    /// Ends the server, and so never returns.
    pub(crate) async fn crash(&self) {
        self.crashed.notify_one();
        pending().await
    }
}

pub(crate) type Routes = Router<Arc<MockState>>;

impl StandIn {
    /// Listens on loopback, and answers each request with the script for it.
    pub async fn start(
        config: Config,
        script: impl Fn(&Asked) -> Script + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((config.ip, config.port))
            .await
            .expect("a free port");
        let port = listener.local_addr().expect("a bound socket").port();
        let shared = Arc::new(MockState {
            config,
            script: Box::new(script),
            is_healthy: true.into(),
            running: 0.into(),
            exchanges: Mutex::default(),
            aborted: Mutex::default(),
            connections: 0.into(),
            interferences: Mutex::default(),
            health_delay: Mutex::default(),
            crashed: Notify::new(),
            is_alive: true.into(),
        });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, shared.clone()));
        Self {
            shared,
            port,
            server,
        }
    }

    /// Its `KIND=URL`.
    pub fn address(&self) -> String {
        format!(
            "{}=http://{}:{}",
            self.shared.config.dialect.kind(),
            self.shared.config.ip,
            self.port
        )
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its requests to generate so far.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.shared.exchanges.lock().unwrap().clone()
    }

    /// How many generations are neither finished nor cancelled.
    pub fn running(&self) -> usize {
        self.shared.running.load(SeqCst)
    }

    /// The ids that were posted to SGLang's `/abort_request`.
    pub fn aborted(&self) -> Vec<String> {
        self.shared.aborted.lock().unwrap().clone()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// Makes its health check pass or fail. It generates either way.
    pub fn set_healthy(&self, is_healthy: bool) {
        self.shared.is_healthy.store(is_healthy, SeqCst);
    }

    /// Makes `/health` take this long.
    pub fn delay_health(&self, delay: Duration) {
        *self.shared.health_delay.lock().unwrap() = delay;
    }

    /// Answers the next requests for a path with a bare status, as a proxy might. It replaces any earlier such order.
    pub fn interfere(&self, path: &'static str, status: u16, times: usize) {
        let status = StatusCode::from_u16(status).expect("an HTTP status");
        let mut interferences = self.shared.interferences.lock().unwrap();
        interferences.retain(|earlier| earlier.path != path);
        interferences.push(Interference {
            path,
            status,
            times,
        });
    }

    /// Whether no [`Fault::Crash`](crate::Fault::Crash) has closed its port.
    pub fn is_alive(&self) -> bool {
        self.shared.is_alive.load(SeqCst)
    }

    /// Like a drop, but returns only when the port is closed.
    pub async fn kill(&mut self) {
        self.server.shutdown().await;
    }
}

async fn serve(listener: TcpListener, shared: Arc<MockState>) {
    let (generating, about) = match shared.config.dialect {
        Dialect::Vllm | Dialect::VllmStock => vllm::routes(&shared.config),
        Dialect::Sglang | Dialect::SglangCumulative => sglang::routes(&shared.config),
        Dialect::Trtllm => trtllm::routes(),
        Dialect::LlamaCpp => llama_cpp::routes(&shared.config),
    };
    let generating = if shared.config.is_pooling {
        pooling::routes()
    } else {
        generating
    };
    let routes = if shared.config.tells_about_itself {
        generating.merge(about)
    } else {
        generating
    };
    let routes = routes
        .layer(from_fn_with_state(shared.clone(), demand_key))
        .layer(from_fn_with_state(shared.clone(), interfere))
        .layer(DefaultBodyLimit::disable());
    let router = routes.with_state(shared.clone());
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = shared.crashed.notified() => break,
        };
        let Ok((socket, _)) = accepted else {
            continue;
        };
        socket.set_nodelay(true).ok();
        shared.connections.fetch_add(1, SeqCst);
        while connections.try_join_next().is_some() {}
        connections.spawn(serve_connection(
            socket,
            router.clone(),
            shared.config.dialect,
        ));
    }
    drop(listener);
    shared.is_alive.store(false, SeqCst);
}

/// llama.cpp closes a connection after a stream, unannounced. The mock does so at the worst time: the next request.
async fn serve_connection(socket: TcpStream, router: Router, dialect: Dialect) {
    let router = TowerToHyperService::new(router);
    let is_spent = Arc::new(AtomicBool::new(false));
    let service = service_fn(move |request| {
        let (response, is_spent) = (router.call(request), is_spent.clone());
        async move {
            if is_spent.load(SeqCst) {
                return Err(io::Error::from(io::ErrorKind::ConnectionReset));
            }
            let Ok(response) = response.await;
            let content_type = response.headers().get(CONTENT_TYPE);
            let is_stream = content_type.is_some_and(|value| value == "text/event-stream");
            is_spent.store(is_stream && dialect == Dialect::LlamaCpp, SeqCst);
            Ok(response)
        }
    });
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(socket), service)
        .await
        .ok();
}

async fn interfere(State(shared): State<Arc<MockState>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let health_delay = *shared.health_delay.lock().unwrap();
    if path == "/health" && !health_delay.is_zero() {
        tokio::time::sleep(health_delay).await;
    }
    for interference in shared.interferences.lock().unwrap().iter_mut() {
        if interference.path == path && interference.times > 0 {
            interference.times -= 1;
            return interference.status.into_response();
        }
    }
    next.run(request).await
}

async fn demand_key(
    State(shared): State<Arc<MockState>>,
    request: Request,
    next: Next,
) -> Response {
    let given = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if shared
        .config
        .api_key
        .as_deref()
        .is_none_or(|key| given == Some(key))
        || request.uri().path() == "/health"
    {
        return next.run(request).await;
    }
    if shared.config.dialect == Dialect::Trtllm {
        let unauthenticated = "16";
        return [
            ("content-type", "application/grpc"),
            ("grpc-status", unauthenticated),
        ]
        .into_response();
    }
    (
        StatusCode::UNAUTHORIZED,
        Json(json!({ "error": "Unauthorized" })),
    )
        .into_response()
}
