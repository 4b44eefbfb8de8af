//! The log, which goes to standard error.

use std::env;
use std::io::{self, IsTerminal};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// So many lines may wait for a reader that has stalled. Further ones are dropped.
const WAITING_LINES: usize = 8192;
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub(super) struct LoggingArgs {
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

/// The thread that writes the log, so that no request waits for its reader. Dropping this writes the last lines.
pub(super) struct LogWriter {
    thread: Option<WorkerGuard>,
    dropped_lines: ErrorCounter,
}

impl LogWriter {
    pub(super) fn dropped_lines(&self) -> ErrorCounter {
        self.dropped_lines.clone()
    }
}

impl Drop for LogWriter {
    /// A guard that cannot stop its thread says so on standard output, which may be the very pipe that has stalled.
    fn drop(&mut self) {
        let (guard, (done, is_done)) = (self.thread.take(), mpsc::channel::<()>());
        thread::spawn(move || drop((guard, done)));
        _ = is_done.recv_timeout(LAST_LINES_TIMEOUT);
    }
}

pub(super) fn start(args: &LoggingArgs) -> LogWriter {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(WAITING_LINES)
        .finish(io::stderr());
    let dropped_lines = writer.error_counter();
    let has_colour =
        io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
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
        .with(args.log.clone())
        .try_init();
    LogWriter {
        thread: Some(guard),
        dropped_lines,
    }
}
