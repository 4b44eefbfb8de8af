//! The flags that choose the engine, and its start.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokenweir_core::Lexicon;
use tokenweir_engine::{Engine, EngineAddress, Pool, PoolOptions};
use tokenweir_model::Checkpoint;

use crate::server::{Backend, parse_seconds};

#[derive(clap::Args)]
#[group(id = "engines")]
#[command(next_help_heading = "Engines")]
pub(super) struct EngineArgs {
    /// A worker that runs the model, of kind vllm, sglang, trtllm or llama.cpp. Repeat it for more [default: the
    /// embedded engine]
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

pub(super) async fn start(
    args: EngineArgs,
    checkpoint: &Checkpoint,
    lexicon: &Lexicon,
    context_length: Option<u32>,
) -> Result<Backend> {
    if args.engine.is_empty() && args.engines_file.is_none() {
        return tokio::task::block_in_place(|| embedded(checkpoint, lexicon, context_length))
            .map(Backend::Embedded);
    }
    let mut options = PoolOptions::default();
    options.engines = args.engine;
    options.engines_file = args.engines_file;
    options.api_key = args.engine_api_key;
    options.first_token_timeout = args.first_token_timeout;
    options.next_token_timeout = args.next_token_timeout;
    options.stall_timeout = args.stall_timeout;
    Ok(Backend::Pool(
        Pool::start(lexicon.vocabulary().clone(), lexicon.end_ids(), options).await?,
    ))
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
