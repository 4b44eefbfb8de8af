//! The HTTP server, in six rooms. Each uses only those below it, and none uses this file or `controls`.
//!
//! | Room | Job |
//! | --- | --- |
//! | `routes` | One file or folder for each group of routes |
//! | `generate` | An answer, and its generations |
//! | `media` | The images of a request: fetched, checked and converted |
//! | `catalog` | The served models, each with its names, defaults, prompts and engine |
//! | `http` | Connections, access, admission, errors and shutdown |
//! | `telemetry` | Metrics, log lines, spans and recorded turns |

mod catalog;
mod controls;
mod generate;
mod http;
mod media;
mod routes;
mod telemetry;

use std::net::SocketAddr;
use std::sync::Arc;

use tokenweir_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing_appender::non_blocking::ErrorCounter;

pub(crate) use self::catalog::{
    Backend, CacheConfig, Caches, Catalog, ListedModel, Listing, ModelConfig, ServedModel,
};
pub(crate) use self::controls::ServerControls;
use self::generate::Generator;
use self::http::{Access, Admission, Limits, SocketBudget, Tls, TlsConfig};
pub(crate) use self::http::{AccessConfig, KeyConfig, NamePattern, Signals, parse_seconds};
use self::media::{MediaConfig, MediaLoader};
pub(crate) use self::routes::StoreConfig;
use self::routes::{AppState, RequestCache, RequestCacheConfig};
use self::telemetry::{Telemetry, TelemetryConfig};

/// The settings that hold for all models, which are also flags of `tokenweir serve`.
#[derive(clap::Args)]
pub(crate) struct ServerConfig {
    #[command(flatten)]
    telemetry: TelemetryConfig,

    #[command(flatten)]
    access: AccessConfig,

    #[command(flatten)]
    tls: TlsConfig,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    request_cache: RequestCacheConfig,

    #[command(flatten)]
    media: MediaConfig,
}

/// A server that is ready to take connections.
pub(crate) struct Server {
    state: Arc<AppState>,
    address: SocketAddr,
    limits: Limits,
    sockets: SocketBudget,
    tls: Option<Arc<Tls>>,
}

impl Server {
    /// A server that is to listen on `address`.
    pub(crate) fn new(
        config: ServerConfig,
        keys: &[KeyConfig],
        catalog: Arc<Catalog>,
        store: Option<Store>,
        address: SocketAddr,
        dropped_log_lines: ErrorCounter,
    ) -> anyhow::Result<Self> {
        let telemetry = Arc::new(Telemetry::new(&config.telemetry, dropped_log_lines)?);
        let sockets = SocketBudget::of_process(&config.limits);
        let cut_off = CancellationToken::new();
        let access = Access::new(&config.access, keys, address.ip(), None);
        let state = AppState {
            catalog,
            media: MediaLoader::new(config.media),
            generator: Generator::new(telemetry.clone(), cut_off.clone(), config.limits.keep_alive),
            admission: Arc::new(Admission::new(&config.limits, sockets, access)),
            telemetry,
            store,
            request_cache: RequestCache::new(&config.request_cache),
            cut_off,
        };
        Ok(Self {
            state: Arc::new(state),
            address,
            tls: Tls::start(&config.tls)?,
            limits: config.limits,
            sockets,
        })
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.state.catalog
    }

    pub(crate) fn controls(&self) -> ServerControls {
        ServerControls::new(self.state.clone(), self.address.ip())
    }

    /// Why a model gets a note in the place of every image, if it does.
    pub(crate) fn images_problem(&self, model: &ServedModel) -> Option<&'static str> {
        self.state.media.images_problem(model)
    }

    pub(crate) fn asks_for_key(&self) -> bool {
        self.state.admission.access().asks_for_key()
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Serves until a signal has come and the open requests have ended.
    pub(crate) async fn serve(self, listener: TcpListener, signals: Signals) {
        let Self {
            state,
            limits,
            sockets,
            tls,
            ..
        } = self;
        let router = routes::router(state.clone());
        let drained = http::drain(signals, &state.admission, &limits, &state.cut_off);
        tokio::spawn(http::return_freed_memory());
        http::serve(
            listener,
            tls,
            router,
            limits.client_timeout,
            sockets,
            drained,
        )
        .await;
        state.telemetry.close().await;
    }
}
