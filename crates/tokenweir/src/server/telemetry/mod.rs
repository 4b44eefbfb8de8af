//! What the operator sees: metrics and log lines. It knows nothing of the other rooms.

mod ignored;
mod meter;
mod metrics;

use clap::builder::BoolishValueParser;
use tracing_appender::non_blocking::ErrorCounter;

use self::ignored::LoggedFields;
pub(crate) use self::meter::Meter;
use self::metrics::Metrics;

#[derive(clap::Args)]
pub(crate) struct TelemetryConfig {
    /// Write prompts and outputs to the log
    #[arg(long, env = "TOKENWEIR_LOG_CONTENT", value_parser = BoolishValueParser::new(), help_heading = "Logs")]
    log_content: bool,
}

pub(crate) struct Telemetry {
    pub(crate) metrics: Metrics,
    /// Whether prompts and outputs may be logged, and the errors that can quote them.
    pub(crate) logs_content: bool,
    logged_fields: LoggedFields,
}

impl Telemetry {
    pub(crate) fn new(config: &TelemetryConfig, dropped_log_lines: ErrorCounter) -> Self {
        Self {
            metrics: Metrics::new(dropped_log_lines),
            logs_content: config.log_content,
            logged_fields: LoggedFields::default(),
        }
    }
}
