//! The flags that choose the engine, and its start.

use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokenweir_core::Lexicon;
use tokenweir_engine::{Engine, EngineAddress, Pool, PoolOptions, WorkerModel};
use tokenweir_model::{Checkpoint, Model};
use tokio::task::block_in_place;

use super::llama_server::{self, LlamaServer, LlamaServerFiles};
use crate::server::{Backend, ModelConfig, parse_seconds};

#[derive(clap::Args)]
#[group(id = "engines")]
#[command(next_help_heading = "Engines")]
pub(super) struct EngineArgs {
    /// A worker that runs the model, of kind vllm, sglang, trtllm or llama.cpp. Repeat it for more [default: a
    /// llama-server of its own for a GGUF, else the embedded engine]
    #[arg(
        long,
        env = "TOKENWEIR_ENGINE",
        value_name = "KIND=URL",
        value_delimiter = ','
    )]
    engine: Vec<EngineAddress>,

    /// A file of workers, one KIND=URL a line, which is read again when it changes
    #[arg(long, env = "TOKENWEIR_ENGINES_FILE", value_name = "FILE")]
    engines_file: Option<PathBuf>,

    /// The API key that the workers ask for
    #[arg(
        long,
        env = "TOKENWEIR_ENGINE_API_KEY",
        value_name = "KEY",
        hide_env_values = true
    )]
    engine_api_key: Option<String>,

    /// What each worker must have loaded or call its model; `*` lets any in [default: any but plainly another model]
    #[arg(long, env = "TOKENWEIR_ENGINE_MODEL", value_name = "NAME")]
    engine_model: Option<String>,

    /// How long a worker may take to its first token, queue included
    #[arg(
        long,
        env = "TOKENWEIR_FIRST_TOKEN_TIMEOUT",
        value_name = "SECONDS",
        default_value = "300"
    )]
    #[arg(value_parser = parse_seconds)]
    first_token_timeout: Duration,

    /// How long a worker may take to each further token
    #[arg(
        long,
        env = "TOKENWEIR_NEXT_TOKEN_TIMEOUT",
        value_name = "SECONDS",
        default_value = "60"
    )]
    #[arg(value_parser = parse_seconds)]
    next_token_timeout: Duration,

    /// How long a worker may send no token at all, before a request that waits there also goes to another
    #[arg(
        long,
        env = "TOKENWEIR_STALL_TIMEOUT",
        value_name = "SECONDS",
        default_value = "10"
    )]
    #[arg(value_parser = parse_seconds)]
    stall_timeout: Duration,
}

/// An engine that has started, with the process that it needs, if it needs one.
pub(super) struct StartedEngine {
    pub(super) backend: Backend,
    pub(super) llama_server: Option<LlamaServer>,
}

impl EngineArgs {
    pub(super) fn names_workers(&self) -> bool {
        !self.engine.is_empty() || self.engines_file.is_some()
    }

    /// Asks the workers which model they serve.
    pub(super) async fn ask_model(&self) -> Result<WorkerModel> {
        ensure!(
            self.names_workers(),
            "`auto` asks a worker which model it serves; name one with --engine KIND=URL"
        );
        Ok(Pool::ask_model(&self.pool_options()).await?)
    }

    pub(super) async fn start(
        &self,
        checkpoint: &Checkpoint,
        model: &Model,
        config: &ModelConfig,
    ) -> Result<StartedEngine> {
        let context_length = config.context_length;
        let mut llama_server = None;
        let backend = if self.names_workers() {
            let sources = [checkpoint.name()]
                .into_iter()
                .chain(checkpoint.stated_name());
            Backend::Pool(pool(model.lexicon(), self.options_for(config, sources)).await?)
        } else if checkpoint.is_gguf() {
            let context_length =
                context_length.or_else(|| llama_server::default_context_length(model));
            let program = llama_server::find()?;
            let files = block_in_place(|| LlamaServerFiles::of(checkpoint))?;
            let server = llama_server.insert(LlamaServer::start(&program, &files, context_length)?);
            Backend::Pool(self.pool_of(server, model.lexicon()).await?)
        } else {
            Backend::Embedded(block_in_place(|| {
                embedded(checkpoint, model.lexicon(), context_length)
            })?)
        };
        Ok(StartedEngine {
            backend,
            llama_server,
        })
    }

    /// The workers of a model that embeds or reranks.
    pub(super) async fn start_pooling(&self, source: &str, config: &ModelConfig) -> Result<Pool> {
        Ok(Pool::start(Default::default(), &[], self.options_for(config, [source])).await?)
    }

    /// The options for workers that others have started, and that may serve anything.
    fn options_for<'a>(
        &self,
        config: &ModelConfig,
        sources: impl IntoIterator<Item = &'a str>,
    ) -> PoolOptions {
        let mut options = self.pool_options();
        // Neither a relative path nor an alias is to pass for a name on the hub.
        let sources = sources
            .into_iter()
            .map(|source| match path::absolute(source) {
                Ok(folder) if folder.exists() => folder.display().to_string(),
                _ => source.to_owned(),
            });
        let aliases = config
            .served_model_name
            .iter()
            .map(|name| format!("/{name}"));
        options.model_names = sources.chain(aliases).collect();
        options.worker_model = self.engine_model.clone();
        options.adapters = config.adapter.clone();
        options.pooling_task = config.pooling_task();
        options
    }

    /// A pool of this one server, once that has loaded its model.
    async fn pool_of(&self, server: &mut LlamaServer, lexicon: &Lexicon) -> Result<Pool> {
        let mut options = self.pool_options();
        options.engines = vec![server.address.clone()];
        options.api_key = Some(server.api_key.clone());
        // We gave it the file, whatever other model that is named like.
        options.worker_model = Some("*".into());
        server.until_loaded().await?;
        pool(lexicon, options).await
    }

    fn pool_options(&self) -> PoolOptions {
        let mut options = PoolOptions::default();
        options.engines = self.engine.clone();
        options.engines_file = self.engines_file.clone();
        options.api_key = self.engine_api_key.clone();
        options.first_token_timeout = self.first_token_timeout;
        options.next_token_timeout = self.next_token_timeout;
        options.stall_timeout = self.stall_timeout;
        options
    }
}

async fn pool(lexicon: &Lexicon, options: PoolOptions) -> Result<Pool> {
    Ok(Pool::start(lexicon.vocabulary().clone(), lexicon.end_ids(), options).await?)
}

#[cfg(feature = "embedded")]
fn embedded(
    checkpoint: &Checkpoint,
    lexicon: &Lexicon,
    context_length: Option<u32>,
) -> Result<Box<dyn Engine>> {
    Ok(Box::new(tokenweir_embedded::Embedded::load(
        checkpoint,
        lexicon,
        context_length,
    )?))
}

#[cfg(not(feature = "embedded"))]
fn embedded(_: &Checkpoint, _: &Lexicon, _: Option<u32>) -> Result<Box<dyn Engine>> {
    anyhow::bail!("this build has no embedded engine; name another with --engine KIND=URL")
}
