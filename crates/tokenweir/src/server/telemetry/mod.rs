//! What the operator sees: metrics, log lines, spans and recorded turns. It knows nothing of the other rooms.

mod history_report;
mod ignored;
mod meter;
mod metrics;
mod otlp;
mod pooling_meter;
mod recorder;
mod spans;
mod usage;

use std::sync::Arc;

use clap::builder::BoolishValueParser;
use tracing_appender::non_blocking::ErrorCounter;

pub(crate) use self::history_report::{Fallback, HistoryReport, PrefixChange, PrefixReport};
use self::ignored::LoggedFields;
pub(crate) use self::meter::{AnswerOutcome, Meter, describe_call};
use self::metrics::Metrics;
pub(crate) use self::pooling_meter::PoolingMeter;
pub(crate) use self::recorder::RecordedTurns;
use self::recorder::{Recorder, RecorderConfig};
pub(crate) use self::spans::{ModelSpan, Spans};
use self::usage::UsageSeries;

#[derive(clap::Args)]
pub(crate) struct TelemetryConfig {
    /// Write prompts and outputs to the log
    #[arg(long, env = "TOKENWEIR_LOG_CONTENT", value_parser = BoolishValueParser::new(), help_heading = "Logs")]
    log_content: bool,

    #[command(flatten)]
    recorder: RecorderConfig,
}

pub(crate) struct Telemetry {
    pub(crate) metrics: Metrics,
    /// Whether prompts and outputs may be logged, and the errors that can quote them.
    pub(crate) logs_content: bool,
    logged_fields: LoggedFields,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) spans: Option<Arc<Spans>>,
}

impl Telemetry {
    pub(crate) fn new(
        config: &TelemetryConfig,
        dropped_log_lines: ErrorCounter,
    ) -> anyhow::Result<Self> {
        let metrics = Metrics::new(dropped_log_lines);
        Ok(Self {
            recorder: Recorder::start(&config.recorder, metrics.unrecorded_turns.clone())?,
            spans: Spans::from_environment(),
            logs_content: config.log_content,
            logged_fields: LoggedFields::default(),
            metrics,
        })
    }

    /// Waits until the turns that were recorded so far are in their files.
    pub(crate) async fn flush(&self) {
        if let Some(recorder) = &self.recorder {
            recorder.flush().await;
        }
    }

    /// Writes and exports all that is left, before the process ends.
    pub(crate) async fn close(&self) {
        self.flush().await;
        if let Some(spans) = &self.spans {
            spans.close().await;
        }
    }

    /// Whether engines are asked for logprobs that no client has asked for.
    pub(crate) fn records_logprobs(&self) -> bool {
        let recorder = self.recorder.as_ref();
        recorder.is_some_and(|recorder| recorder.turns == RecordedTurns::All)
    }
}
