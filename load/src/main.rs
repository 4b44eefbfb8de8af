//! Puts a `tokenweir` binary under load and faults, and says whether it held. It runs on Linux only.
//!
//! The server is a real process with a real tokenizer and template. Its workers are stand-ins, which run in this
//! process with the clients. `docs/scaling.md` and `docs/limits.md` have the method and the figures.

mod api;
mod limits;
mod mixed;
mod process;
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
struct Args {
    /// The program to try
    #[arg(
        long,
        global = true,
        env = "TOKENWEIR_BINARY",
        default_value = "target/release/tokenweir"
    )]
    binary: PathBuf,

    #[command(subcommand)]
    run: Run,
}

#[derive(Subcommand)]
enum Run {
    /// Holds thousands of streams at once
    Streams(streams::Args),
    /// Mixes every kind of request with faults of clients, workers and PostgreSQL. Run it under .ci/postgres
    Mixed(mixed::Args),
    /// Goes past each limit, and measures how costs grow below them
    Limits(limits::Args),
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Args { binary, run } = Args::parse();
    rlimit::increase_nofile_limit(u64::MAX)?;
    let verdict = match run {
        Run::Streams(args) => streams::run(&binary, args).await?,
        Run::Mixed(args) => mixed::run(&binary, args).await?,
        Run::Limits(args) => limits::run(&binary, args).await?,
    };
    Ok(verdict.announce())
}
