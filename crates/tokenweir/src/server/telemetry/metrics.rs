//! The metrics, for Prometheus.

use std::time::Duration;

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokenweir_api::{IgnoreReason, Tally, Usage};
use tokenweir_engine::WorkerStatus;
use tokenweir_model::HistoryMend;
use tracing_appender::non_blocking::ErrorCounter;

use super::HistoryReport;
use super::usage::UsageMetrics;

const PREFIX: &str = "tokenweir";

pub(super) const TOKEN_KINDS: [&str; 4] = ["prompt", "cached", "output", "reasoning"];

type Counters = Family<[(&'static str, &'static str); 1], Counter>;
pub(super) type Labelled<const LABELS: usize, M> = Family<[(&'static str, String); LABELS], M>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Labelled<2, Counter>,
    answers: Counters,
    tokens: Counters,
    calls: Counters,
    mends: Counters,
    history_mends: Counters,
    history_fallbacks: Counters,
    pub(crate) history_bytes: Gauge,
    last_prompt_tokens: Counters,
    prefix_breaks: Counters,
    pub(super) unrecorded_turns: Counter,
    dropped_bytes: Counters,
    ignored_fields: Counters,
    pub(super) time_to_first_token: Histogram,
    answer_duration: Histogram,
    pub(crate) usage: UsageMetrics,
    reloads: Counters,
    dropped_log_lines: ErrorCounter,
}

impl Metrics {
    pub(super) fn new(dropped_log_lines: ErrorCounter) -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 21));
        let to = &mut registry;
        Self {
            requests: add(
                to,
                "requests",
                "HTTP requests, by route and status",
                Family::default(),
            ),
            answers: add(
                to,
                "answers",
                "Answers that were begun, by how they ended",
                Family::default(),
            ),
            tokens: add(
                to,
                "tokens",
                "Tokens of the answers that have ended, by kind",
                Family::default(),
            ),
            calls: add(
                to,
                "tool_calls",
                "Tool calls, by how they ended",
                Family::default(),
            ),
            mends: add(
                to,
                "mends",
                "Slips in arguments that were put right, by kind",
                Family::default(),
            ),
            history_mends: add(
                to,
                "history_mends",
                "Requests whose conversation was changed for the chat template, by kind",
                Family::default(),
            ),
            history_fallbacks: add(
                to,
                "history_fallbacks",
                "Requests for exact history that had an answer rendered by the template, by cause",
                Family::default(),
            ),
            history_bytes: add(
                to,
                "history_bytes",
                "Memory that remembered turns take",
                Gauge::default(),
            ),
            last_prompt_tokens: add(
                to,
                "last_prompt_tokens",
                "Tokens of conversations' last prompts, by whether the next prompt shared them",
                Family::default(),
            ),
            prefix_breaks: add(
                to,
                "prefix_breaks",
                "Prompts that did not begin with their conversation's last, by what had changed",
                Family::default(),
            ),
            unrecorded_turns: add(
                to,
                "unrecorded_turns",
                "Turns that --record could not write",
                Counter::default(),
            ),
            dropped_bytes: add(
                to,
                "dropped_bytes",
                "Output that reached no field, by reason",
                Family::default(),
            ),
            ignored_fields: add(
                to,
                "ignored_fields",
                "Fields of requests that had no effect, by reason",
                Family::default(),
            ),
            time_to_first_token: add(
                to,
                "time_to_first_token_seconds",
                "From request to first token",
                seconds(),
            ),
            answer_duration: add(
                to,
                "answer_duration_seconds",
                "From request to the end of its answer",
                seconds(),
            ),
            usage: UsageMetrics::new(to),
            reloads: add(
                to,
                "config_reloads",
                "Times that the file of --config was read again, by outcome",
                Family::default(),
            ),
            registry,
            dropped_log_lines,
        }
    }

    /// All the metrics as OpenMetrics text.
    pub(crate) fn encode(
        &self,
        open_requests: usize,
        workers: impl Iterator<Item = WorkerStatus>,
        readiness: impl Iterator<Item = (String, bool)>,
    ) -> String {
        let mut current = current(open_requests, workers);
        let ready: Labelled<1, Gauge> = add(
            &mut current,
            "model_ready",
            "1 for a model that is loaded and has an engine that is up",
            Family::default(),
        );
        for (model, is_ready) in readiness {
            let model = [("model", model)];
            ready.get_or_create(&model).set(is_ready.into());
        }
        current.register(
            "dropped_log_lines",
            "Lines that the log's reader was too slow for",
            ConstCounter::new(self.dropped_log_lines.dropped_lines() as u64),
        );
        let mut text = String::new();
        let written =
            encode_registry(&mut text, &self.registry).and_then(|()| encode(&mut text, &current));
        written.expect("a string takes any text");
        text
    }

    pub(crate) fn count_reload(&self, outcome: &'static str) {
        count(&self.reloads, ("outcome", outcome), 1);
    }

    pub(crate) fn count_request(&self, route: &str, status: u16) {
        self.requests
            .get_or_create(&[("route", route.to_owned()), ("status", status.to_string())])
            .inc();
    }

    pub(super) fn count_answer(&self, outcome: &'static str, usage: Usage, duration: Duration) {
        count(&self.answers, ("outcome", outcome), 1);
        self.answer_duration.observe(duration.as_secs_f64());
        for (kind, tokens) in TOKEN_KINDS.into_iter().zip(tokens_by_kind(usage)) {
            count(&self.tokens, ("kind", kind), tokens as u64);
        }
    }

    pub(crate) fn count_history_mends(&self, mends: &[HistoryMend]) {
        for mend in mends {
            count(&self.history_mends, ("kind", mend.as_str()), 1);
        }
    }

    pub(super) fn count_ignored_field(&self, reason: IgnoreReason) {
        count(&self.ignored_fields, ("reason", reason.as_str()), 1);
    }

    pub(super) fn count_history(&self, report: &HistoryReport) {
        if let Some(cause) = report.fallback {
            count(&self.history_fallbacks, ("cause", cause.as_str()), 1);
        }
        let Some(prefix) = &report.prefix else { return };
        let (shared, all) = (prefix.shared_tokens as u64, prefix.last_tokens as u64);
        count(&self.last_prompt_tokens, ("kind", "shared"), shared);
        count(&self.last_prompt_tokens, ("kind", "unshared"), all - shared);
        for change in &prefix.changes {
            count(&self.prefix_breaks, ("changed", change.as_str()), 1);
        }
    }

    pub(super) fn count_decoding(&self, tally: &Tally) {
        for &(status, calls) in &tally.calls {
            count(&self.calls, ("status", status.as_str()), calls);
        }
        for &(kind, mends) in &tally.mends {
            count(&self.mends, ("kind", kind.as_str()), mends);
        }
        for &(reason, bytes) in &tally.dropped_bytes {
            count(&self.dropped_bytes, ("reason", reason.as_str()), bytes);
        }
    }
}

/// In the order of [`TOKEN_KINDS`].
pub(super) fn tokens_by_kind(usage: Usage) -> [usize; 4] {
    [
        usage.prompt_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
    ]
}

fn count(counters: &Counters, label: (&'static str, &'static str), amount: u64) {
    counters.get_or_create(&[label]).inc_by(amount);
}

/// The figures that others keep, so a worker that is taken off the list leaves none behind.
fn current(open_requests: usize, workers: impl Iterator<Item = WorkerStatus>) -> Registry {
    let mut registry = Registry::with_prefix(PREFIX);
    let to = &mut registry;
    to.register(
        "open_requests",
        "Requests that are open",
        ConstGauge::new(open_requests as i64),
    );
    let states: Labelled<2, Gauge> = add(
        to,
        "worker_state",
        "1 for the state that a worker is in",
        Family::default(),
    );
    let running: Labelled<1, Gauge> = add(
        to,
        "worker_running",
        "Generations on a worker now",
        Family::default(),
    );
    let started: Labelled<1, Counter> = add(
        to,
        "worker_generations",
        "Generations sent to a worker",
        Family::default(),
    );
    let failed: Labelled<1, Counter> = add(
        to,
        "worker_failures",
        "Generations that a worker failed",
        Family::default(),
    );
    for status in workers {
        let worker = [("worker", status.address.to_string())];
        states
            .get_or_create(&[worker[0].clone(), ("state", status.state.name().to_owned())])
            .set(1);
        running.get_or_create(&worker).inc_by(status.running as i64);
        started.get_or_create(&worker).inc_by(status.started);
        failed.get_or_create(&worker).inc_by(status.failed);
    }
    registry
}

pub(super) fn add<M: Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}
