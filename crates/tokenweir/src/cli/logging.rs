//! The log, which goes to standard error.

use std::env;
use std::io::{self, IsTerminal};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub(super) struct Args {
    /// What to log: a level such as `debug`, or levels by module
    #[arg(
        long,
        env = "TOKENWEIR_LOG",
        value_name = "FILTER",
        default_value = "warn,tokenweir=info"
    )]
    log: Targets,

    /// How to write each line
    #[arg(
        long,
        env = "TOKENWEIR_LOG_FORMAT",
        value_enum,
        value_name = "FORMAT",
        default_value_t
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

pub(super) fn start(args: Args) {
    let has_colour =
        io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false);
    let lines = match args.log_format {
        LogFormat::Text => lines.with_ansi(has_colour).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let _a_host_program_keeps_its_own = tracing_subscriber::registry()
        .with(lines)
        .with(args.log)
        .try_init();
}
