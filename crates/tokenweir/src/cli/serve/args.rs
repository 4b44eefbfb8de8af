//! The flags of `tokenweir serve`. Each belongs to a model or to the server, which decides where `--config` has its key.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::engine::EngineArgs;
use crate::cli::files::read_file;
use crate::cli::logging::LoggingArgs;
use crate::cli::source::Overrides;
use crate::server::{CacheConfig, ModelConfig, NamePattern, ServerConfig, StoreConfig};

#[derive(clap::Args)]
pub(in crate::cli) struct ServeArgs {
    /// A TOML file of models, keys and settings, which is read again when it changes and on SIGHUP
    #[arg(long, env = "TOKENWEIR_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,

    #[command(flatten)]
    pub(super) model: ModelArgs,

    #[command(flatten)]
    pub(super) server: ServerArgs,
}

#[derive(clap::Args)]
pub(in crate::cli) struct ModelArgs {
    /// The model's Hugging Face name, NAME:QUANT for a GGUF there, its folder or GGUF file, or `auto` to ask a worker
    #[arg(
        env = "TOKENWEIR_MODEL",
        default_value = "ibm-granite/granite-4.0-350m"
    )]
    pub(in crate::cli) model: String,

    #[command(flatten)]
    pub(super) overrides: Overrides,

    #[command(flatten)]
    pub(super) config: ModelConfig,

    #[command(flatten)]
    pub(super) engine: EngineArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(in crate::cli) struct ServerArgs {
    /// The address to listen on
    #[arg(long, env = "TOKENWEIR_HOST", default_value = "127.0.0.1")]
    pub(super) host: String,

    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "TOKENWEIR_PORT", default_value_t = 8000)]
    pub(super) port: u16,

    #[command(flatten)]
    pub(super) caches: CacheConfig,

    #[command(flatten)]
    pub(super) config: ServerConfig,

    #[command(flatten)]
    pub(super) store: StoreConfig,

    #[command(flatten)]
    pub(super) logging: LoggingArgs,
}

impl ModelArgs {
    /// What it is known by from one reading of the file to the next.
    pub(in crate::cli) fn name(&self) -> &str {
        self.config.first_name().unwrap_or(&self.model)
    }

    /// Its names and patterns, as far as they are known before it is loaded.
    pub(in crate::cli) fn known_names(&self) -> impl Iterator<Item = &str> {
        let given = self.config.served_model_name.iter().map(String::as_str);
        let has_only_patterns = given.clone().all(|name| !NamePattern(name).is_plain());
        let default = has_only_patterns.then_some(self.model.as_str());
        let adapters = self.config.adapter.iter().map(String::as_str);
        default.into_iter().chain(given).chain(adapters)
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.known_names().any(|known| known == name)
    }

    /// Finds the faults of the format and the template that it names.
    pub(in crate::cli) fn check(&self) -> Result<()> {
        if let Some(template) = self.overrides.load_options()?.chat_template {
            read_file(&template)?;
        }
        Ok(())
    }

    /// Adapters and the tasks that do not generate are the workers' doing.
    pub(in crate::cli) fn check_workers(&self) -> Result<()> {
        let (adapters, is_pooling) = (&self.config.adapter, self.config.pooling_task().is_some());
        let has_workers = self.engine.names_workers();
        ensure!(
            has_workers || !is_pooling,
            "a model that embeds or reranks needs a worker; name one with --engine KIND=URL"
        );
        ensure!(
            has_workers || adapters.is_empty(),
            "an adapter needs a worker that has loaded it; name one with --engine KIND=URL"
        );
        ensure!(
            !is_pooling || adapters.is_empty(),
            "only a model that generates can have adapters"
        );
        for adapter in adapters {
            let namesakes = self.known_names().filter(|name| name == adapter);
            ensure!(
                namesakes.count() == 1,
                "`{adapter}` is given twice, as an adapter and as another name"
            );
        }
        Ok(())
    }
}
