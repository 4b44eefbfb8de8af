//! What one request for embeddings or reranking adds to the metrics, the log and the spans.

use std::sync::Arc;

use tokenweir_api::{ApiError, ErrorKind, Usage};
use tokenweir_engine::{EngineAddress, TraceContext};
use tokio::time::Instant;
use tracing::Span;

use super::usage::UsageSeries;
use super::{AnswerOutcome, ModelSpan, Telemetry};

/// It reports when it is dropped. If no end was noted by then, the client has left.
pub(crate) struct PoolingMeter {
    series: Arc<UsageSeries>,
    started: Instant,
    trace: Option<TraceContext>,
    span: Option<ModelSpan>,
    log_span: Span,
    worker: Option<Arc<EngineAddress>>,
    end: Option<Result<Usage, ErrorKind>>,
}

impl PoolingMeter {
    pub(crate) fn new(
        telemetry: &Telemetry,
        operation: &str,
        model: &str,
        key: &str,
        trace: Option<&TraceContext>,
    ) -> Self {
        let spans = telemetry.spans.as_ref();
        let span = spans.map(|spans| spans.start_model(operation, model, trace));
        Self {
            series: telemetry.metrics.usage.series(model, key),
            started: Instant::now(),
            trace: span
                .as_ref()
                .map_or_else(|| trace.cloned(), ModelSpan::context),
            span,
            log_span: Span::current(),
            worker: None,
            end: None,
        }
    }

    /// What the worker's own spans are to lie under.
    pub(crate) fn trace(&self) -> Option<TraceContext> {
        self.trace.clone()
    }

    pub(crate) fn note_worker(&mut self, worker: Arc<EngineAddress>) {
        self.worker = Some(worker);
    }

    pub(crate) fn note_end(&mut self, end: Result<Usage, &ApiError>) {
        self.end = Some(end.map_err(ApiError::kind));
        if let Some(span) = &mut self.span {
            span.note_workers(self.worker.as_slice());
            match end {
                Ok(usage) => span.note_input_tokens(usage.prompt_tokens),
                Err(error) => span.note_error(error),
            }
        }
    }
}

impl Drop for PoolingMeter {
    fn drop(&mut self) {
        let (outcome, usage) = match self.end {
            Some(Ok(usage)) => (AnswerOutcome::Completed, usage),
            // It is a refusal, which the gate logs and counts.
            Some(Err(_)) => return,
            None => (AnswerOutcome::Disconnected, Usage::default()),
        };
        self.series.count(outcome, usage);
        tracing::info!(
            parent: &self.log_span,
            model = self.series.model,
            outcome = outcome.as_str(),
            worker = self.worker.as_ref().map(ToString::to_string),
            prompt_tokens = usage.prompt_tokens,
            total_ms = self.started.elapsed().as_millis() as u64,
            "answered"
        );
    }
}
