//! The HTTP server.
//!
//! A request comes in on a `connection`, passes the `gate`, is admitted and read as an `Incoming`, and reaches its
//! route. A route that generates makes an `Answer`, the one loop from an engine's tokens to an API's events. All of
//! this runs on the connection's own task, so a client that leaves drops the generation, and one that stops reading
//! stops it.

mod access;
mod admission;
mod answer;
mod backend;
mod config;
mod connection;
mod constraint;
mod explain;
mod gate;
mod generations;
mod meter;
mod metrics;
mod models;
mod page;
mod prompt;
mod respond;
mod responses;
mod routes;
mod shutdown;
mod tokens;
mod witness;

use std::net::SocketAddr;

use jiff::Timestamp;
use tokenweir_api::Settings;
use tokenweir_core::{Format, Lexicon};
use tokenweir_grammar::Grammars;
use tokenweir_model::Model;
use tokenweir_store::Store;
use tokio_util::sync::CancellationToken;

use self::access::Access;
use self::admission::Admission;
pub(crate) use self::backend::Backend;
pub(crate) use self::config::{Config, parse_seconds};
pub(crate) use self::connection::serve;
use self::metrics::Metrics;
pub(crate) use self::responses::StoreConfig;
pub(crate) use self::shutdown::Signals;

/// The context length if neither the engine, the model's files nor a flag gives one.
const FALLBACK_CONTEXT_LENGTH: u32 = 32_768;

/// All that requests share.
pub(crate) struct Server {
    pub(crate) model: Model,
    pub(crate) backend: Backend,
    store: Option<Store>,
    config: Config,
    settings: Settings,
    /// Reads the output of a prompt that had no chat template.
    plain_lexicon: Lexicon,
    grammars: Grammars,
    plain_grammars: Grammars,
    access: Access,
    admission: Admission,
    metrics: Metrics,
    /// Ends the answers that outlast a shutdown's deadline.
    cut_off: CancellationToken,
    started_at: Timestamp,
}

impl Server {
    /// A server that is to listen on `address`. The config has at least one name for the model.
    pub(crate) fn new(
        config: Config,
        model: Model,
        backend: Backend,
        store: Option<Store>,
        address: SocketAddr,
    ) -> Self {
        let mut settings = Settings::new(&config.served_model_name[0]);
        settings.reasoning_field = config.reasoning_field;
        let plain_lexicon = Lexicon::new(Format::plain(), model.lexicon().vocabulary().clone());
        Self {
            grammars: Grammars::new(model.lexicon().clone()),
            plain_grammars: Grammars::new(plain_lexicon.clone()),
            plain_lexicon,
            access: Access::new(&config.access, address.ip()),
            admission: Admission::new(&config.limits),
            metrics: Metrics::new(),
            cut_off: CancellationToken::new(),
            started_at: Timestamp::now(),
            settings,
            config,
            model,
            backend,
            store,
        }
    }

    /// The model's first name.
    pub(crate) fn name(&self) -> &str {
        &self.settings.model
    }

    pub(crate) fn asks_for_key(&self) -> bool {
        !self.config.access.api_key.is_empty()
    }

    /// The most tokens in a prompt and its output. It can change as workers come and go.
    pub(crate) fn context_length(&self) -> u32 {
        let given = [
            self.config.context_length,
            self.backend.engine().context_length(),
        ]
        .into_iter()
        .flatten()
        .min();
        given
            .or(self.model.context_length())
            .unwrap_or(FALLBACK_CONTEXT_LENGTH)
    }
}
