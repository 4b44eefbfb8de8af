//! What one answer adds to the metrics and the log.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_api::{Api, ApiError, ErrorKind, Reply, Request};
use tokenweir_model::Token;

use super::Server;
use super::admission::Caller;

pub(super) struct Meter {
    server: Arc<Server>,
    caller: Caller,
    /// Until then, the request can only end in a refusal.
    has_started: bool,
    first_token: Option<Duration>,
    /// Each choice's raw output, if that is to be logged.
    outputs: Vec<Vec<u8>>,
}

impl Meter {
    pub(super) fn new(
        server: &Arc<Server>,
        caller: Caller,
        request: &Request,
        prompt: &str,
    ) -> Self {
        let mut outputs = Vec::new();
        if server.config.log_content {
            tracing::info!(text = prompt, "prompt");
            outputs.resize(request.choices, Vec::new());
        }
        Self {
            server: server.clone(),
            caller,
            has_started: false,
            first_token: None,
            outputs,
        }
    }

    pub(super) fn start(&mut self) {
        self.has_started = true;
    }

    pub(super) fn note_tokens(&mut self, choice: usize, tokens: &[Token]) {
        if self.first_token.is_none() && !tokens.is_empty() {
            let waited = *self.first_token.insert(self.caller.arrived.elapsed());
            self.server
                .metrics
                .time_to_first_token
                .observe(waited.as_secs_f64());
        }
        if let Some(output) = self.outputs.get_mut(choice) {
            for token in tokens {
                output.extend(token.lost.iter().flat_map(|lost| &lost.bytes));
                output.extend(self.server.model.lexicon().vocabulary().bytes(token.id));
            }
        }
    }

    /// An answer without a result was left by its client.
    pub(super) fn end<A: Api>(&self, reply: &Reply<A>, result: Option<&Result<(), ApiError>>) {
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
        let (usage, elapsed) = (reply.usage(), self.caller.arrived.elapsed());
        self.server.metrics.count_answer(outcome, usage, elapsed);
        reply
            .tallies()
            .for_each(|tally| self.server.metrics.count_decoding(tally));
        for (choice, output) in self.outputs.iter().enumerate() {
            tracing::info!(choice, text = &*String::from_utf8_lossy(output), "output");
        }
        tracing::info!(
            outcome,
            // The message may quote the prompt or the output.
            cause = error
                .filter(|_| self.server.config.log_content)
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
