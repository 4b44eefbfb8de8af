//! Puts a `tokenweir` binary under load and faults, and says whether it held. It runs on Linux only.
//!
//! The server is a real process with a real tokenizer and template. Its workers are mocks, which run in this
//! process with the clients. `load/README.md` has the method and the figures.

mod api;
mod heavy;
mod limits;
mod mixed;
mod process;
mod reload;
mod sample;
mod server;
mod streams;
mod verdict;
mod workers;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Puts a tokenweir binary under load and faults, and says whether it held
#[derive(Parser)]
struct LoadArgs {
    /// The program to try
    #[arg(
        long,
        global = true,
        env = "TOKENWEIR_BINARY",
        default_value = "target/release/tokenweir"
    )]
    binary: PathBuf,

    #[command(subcommand)]
    run: Scenario,
}

#[derive(Subcommand)]
enum Scenario {
    /// Holds thousands of streams at once
    Streams(streams::StreamsArgs),
    /// Mixes every kind of request with faults of clients, workers and PostgreSQL. Run it under .ci/postgres
    Mixed(mixed::MixedArgs),
    /// Goes past each limit, and measures how costs grow below them
    Limits(limits::LimitsArgs),
    /// Measures what one key's huge chains, prompts and crowds of requests cost the server and another key
    Heavy,
    /// Streams while the file of --config changes every second, with keys and models that come and go
    Reload(reload::ReloadArgs),
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let LoadArgs { binary, run } = LoadArgs::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    let verdict = match run {
        Scenario::Streams(args) => streams::run(&binary, args).await?,
        Scenario::Mixed(args) => mixed::run(&binary, args).await?,
        Scenario::Limits(args) => limits::run(&binary, args).await?,
        Scenario::Heavy => heavy::run(&binary).await?,
        Scenario::Reload(args) => reload::run(&binary, args).await?,
    };
    Ok(verdict.announce())
}
