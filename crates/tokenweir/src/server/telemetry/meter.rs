//! What one answer adds to the metrics and the log.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tokenweir_api::{Api, ApiError, ErrorKind, Reply, Tally};
use tokenweir_core::{FinishReason, Mend, Status, Vocabulary};
use tokenweir_engine::EngineAddress;
use tokenweir_model::Token;
use tokio::time::Instant;

use super::{HistoryReport, ModelSpan, PrefixReport, Telemetry, UsageSeries};

/// A model that loops can make any number of calls.
const MOST_LOGGED_CALLS: usize = 64;

/// How an answer ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AnswerOutcome {
    Completed,
    Failed,
    Cancelled,
    Disconnected,
}

impl AnswerOutcome {
    /// An answer without a result was left by its client.
    pub(crate) fn of(result: Option<&Result<(), ApiError>>) -> Self {
        match result {
            Some(Ok(())) => Self::Completed,
            Some(Err(error)) if error.kind() == ErrorKind::Cancelled => Self::Cancelled,
            Some(Err(_)) => Self::Failed,
            None => Self::Disconnected,
        }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Disconnected => "disconnected",
        }
    }
}

pub(crate) struct Meter {
    telemetry: Arc<Telemetry>,
    series: Arc<UsageSeries>,
    arrived: Instant,
    /// Until then, the request can only end in a refusal.
    has_started: bool,
    first_token: Option<Duration>,
    last_token: Option<Duration>,
    /// Those that made its tokens, in the order of their first.
    workers: Vec<Arc<EngineAddress>>,
    /// Each choice's raw output, if that is to be logged.
    outputs: Vec<Vec<u8>>,
    /// A prompt that is no conversation has none.
    history: Option<HistoryReport>,
    span: Option<Box<ModelSpan>>,
}

impl Meter {
    pub(crate) fn new(
        telemetry: &Arc<Telemetry>,
        series: Arc<UsageSeries>,
        arrived: Instant,
        choices: usize,
        prompt: &str,
    ) -> Self {
        let mut outputs = Vec::new();
        if telemetry.logs_content {
            tracing::info!(text = prompt, "prompt");
            outputs.resize(choices, Vec::new());
        }
        Self {
            telemetry: telemetry.clone(),
            series,
            arrived,
            has_started: false,
            first_token: None,
            last_token: None,
            workers: Vec::new(),
            outputs,
            history: None,
            span: None,
        }
    }

    pub(crate) fn start(&mut self) {
        self.has_started = true;
    }

    pub(crate) fn has_started(&self) -> bool {
        self.has_started
    }

    pub(crate) fn note_last_token(&mut self) {
        self.last_token = Some(self.arrived.elapsed());
    }

    pub(crate) fn note_history(&mut self, report: HistoryReport) {
        self.history = Some(report);
    }

    /// The span ends with the answer.
    pub(crate) fn fill_span(&mut self, span: ModelSpan) {
        self.span = Some(Box::new(span));
    }

    pub(crate) fn note_refusal(&mut self, error: &ApiError) {
        if let Some(span) = &mut self.span {
            span.note_error(error);
        }
    }

    pub(crate) fn note_worker(&mut self, worker: Arc<EngineAddress>) {
        if !self.workers.contains(&worker) {
            self.workers.push(worker);
        }
    }

    pub(crate) fn note_tokens(&mut self, choice: usize, tokens: &[Token], vocabulary: &Vocabulary) {
        if self.first_token.is_none() && !tokens.is_empty() {
            let waited = *self.first_token.insert(self.arrived.elapsed());
            self.telemetry
                .metrics
                .time_to_first_token
                .observe(waited.as_secs_f64());
            (self.series.time_to_first_token).observe(waited.as_secs_f64());
        }
        if let Some(output) = self.outputs.get_mut(choice) {
            for token in tokens {
                output.extend(token.lost.iter().flat_map(|lost| &lost.bytes));
                output.extend(vocabulary.bytes(token.id));
            }
        }
    }

    pub(crate) fn end<A: Api>(&mut self, reply: &Reply<A>, result: Option<&Result<(), ApiError>>) {
        if !self.has_started {
            return;
        }
        let error = result.and_then(|result| result.as_ref().err());
        let outcome = AnswerOutcome::of(result).as_str();
        let (usage, elapsed) = (reply.usage(), self.arrived.elapsed());
        self.telemetry.metrics.count_answer(outcome, usage, elapsed);
        self.series.count(AnswerOutcome::of(result), usage);
        let choices = reply.tallies().count().max(1);
        let between_tokens = self.seconds_between_tokens(usage.output_tokens / choices);
        between_tokens.inspect(|&seconds| self.series.time_between_tokens.observe(seconds));
        reply
            .tallies()
            .for_each(|tally| self.telemetry.metrics.count_decoding(tally));
        if let Some(mut span) = self.span.take() {
            let finishes = reply.tallies().filter_map(|tally| tally.finish);
            span.note_answer(outcome, usage, finishes.map(FinishReason::as_str));
            span.note_workers(&self.workers);
            self.first_token
                .inspect(|&waited| span.note_first_token(waited));
            error.inspect(|error| span.note_error(error));
        }
        let history = self.history.as_ref();
        history.inspect(|report| self.telemetry.metrics.count_history(report));
        let prefix = history.and_then(|report| report.prefix.as_ref());
        for (choice, output) in self.outputs.iter().enumerate() {
            tracing::info!(choice, text = &*String::from_utf8_lossy(output), "output");
        }
        tracing::info!(
            outcome,
            model = self.series.model,
            finish = list(
                reply
                    .tallies()
                    .filter_map(|tally| tally.finish)
                    .map(FinishReason::as_str)
            ),
            calls = describe_calls(reply.tallies()),
            worker = list(self.workers.iter()),
            kind = error.map(|error| tracing::field::debug(error.kind())),
            field = error.and_then(ApiError::field),
            // The message may quote the prompt or the output.
            cause = error
                .filter(|_| self.telemetry.logs_content)
                .map(ApiError::to_string),
            prompt_tokens = usage.prompt_tokens,
            cached_tokens = usage.cached_tokens,
            kept_tokens = history.and_then(|report| report.kept_tokens),
            fallback = history.and_then(|report| Some(report.fallback?.as_str())),
            last_prompt_tokens = prefix.map(|prefix| prefix.last_tokens),
            shared_tokens = prefix.map(|prefix| prefix.shared_tokens),
            changed =
                prefix.and_then(|prefix| list(prefix.changes.iter().map(|change| change.as_str()))),
            changed_message = prefix.and_then(PrefixReport::changed_message),
            output_tokens = usage.output_tokens,
            first_token_ms = self.first_token.map(|waited| waited.as_millis() as u64),
            between_tokens_ms = between_tokens.map(|seconds| (seconds * 1e4).round() / 10.0),
            total_ms = elapsed.as_millis() as u64,
            "answered"
        );
    }

    /// The mean of an answer that ran to its end, so that no token has to be timed.
    fn seconds_between_tokens(&self, tokens: usize) -> Option<f64> {
        let time = self.last_token?.saturating_sub(self.first_token?);
        (tokens > 1).then(|| time.as_secs_f64() / (tokens - 1) as f64)
    }
}

/// Each call's status and mends, such as `complete+trailing_comma,truncated`.
fn describe_calls<'a>(tallies: impl Iterator<Item = &'a Tally>) -> Option<String> {
    let mut calls = tallies.flat_map(|tally| &tally.each_call);
    let mut described = Vec::from_iter(calls.by_ref().take(MOST_LOGGED_CALLS).map(describe_call));
    described.extend(calls.next().map(|_| "...".to_owned()));
    list(described.iter())
}

pub(crate) fn describe_call((status, mends): &(Status, Vec<Mend>)) -> String {
    let mends = mends.iter().map(|mend| mend.as_str());
    Vec::from_iter(iter::once(status.as_str()).chain(mends)).join("+")
}

fn list(entries: impl Iterator<Item = impl ToString>) -> Option<String> {
    let entries = Vec::from_iter(entries.map(|entry| entry.to_string()));
    (!entries.is_empty()).then(|| entries.join(","))
}
