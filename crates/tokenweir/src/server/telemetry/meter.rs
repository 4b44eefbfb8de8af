//! What one answer adds to the metrics and the log.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_api::{Api, ApiError, ErrorKind, Reply};
use tokenweir_core::Vocabulary;
use tokenweir_model::Token;
use tokio::time::Instant;

use super::Telemetry;

pub(crate) struct Meter {
    telemetry: Arc<Telemetry>,
    arrived: Instant,
    /// Until then, the request can only end in a refusal.
    has_started: bool,
    first_token: Option<Duration>,
    /// Each choice's raw output, if that is to be logged.
    outputs: Vec<Vec<u8>>,
}

impl Meter {
    pub(crate) fn new(
        telemetry: &Arc<Telemetry>,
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
            arrived,
            has_started: false,
            first_token: None,
            outputs,
        }
    }

    pub(crate) fn start(&mut self) {
        self.has_started = true;
    }

    pub(crate) fn note_tokens(&mut self, choice: usize, tokens: &[Token], vocabulary: &Vocabulary) {
        if self.first_token.is_none() && !tokens.is_empty() {
            let waited = *self.first_token.insert(self.arrived.elapsed());
            self.telemetry
                .metrics
                .time_to_first_token
                .observe(waited.as_secs_f64());
        }
        if let Some(output) = self.outputs.get_mut(choice) {
            for token in tokens {
                output.extend(token.lost.iter().flat_map(|lost| &lost.bytes));
                output.extend(vocabulary.bytes(token.id));
            }
        }
    }

    /// An answer without a result was left by its client.
    pub(crate) fn end<A: Api>(&self, reply: &Reply<A>, result: Option<&Result<(), ApiError>>) {
        if !self.has_started {
            return;
        }
        let error = result.and_then(|result| result.as_ref().err());
        let outcome = match error.map(ApiError::kind) {
            Some(ErrorKind::Cancelled) => "cancelled",
            Some(_) => "failed",
            None if result.is_some() => "completed",
            None => "disconnected",
        };
        let (usage, elapsed) = (reply.usage(), self.arrived.elapsed());
        self.telemetry.metrics.count_answer(outcome, usage, elapsed);
        reply
            .tallies()
            .for_each(|tally| self.telemetry.metrics.count_decoding(tally));
        for (choice, output) in self.outputs.iter().enumerate() {
            tracing::info!(choice, text = &*String::from_utf8_lossy(output), "output");
        }
        tracing::info!(
            outcome,
            // The message may quote the prompt or the output.
            cause = error
                .filter(|_| self.telemetry.logs_content)
                .map(ApiError::to_string),
            prompt_tokens = usage.prompt_tokens,
            cached_tokens = usage.cached_tokens,
            output_tokens = usage.output_tokens,
            first_token_ms = self.first_token.map(|waited| waited.as_millis() as u64),
            total_ms = elapsed.as_millis() as u64,
            "answered"
        );
    }
}
