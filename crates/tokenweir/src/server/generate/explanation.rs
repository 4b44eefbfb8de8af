//! Watches an answer for the page: its prompt, and what became of each token.
//!
//! It decodes the answer's tokens with the answer's options, so it sees the same events, and other answers pay nothing.

use std::mem;

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use tokenweir_api::Request;
use tokenweir_core::Finish;
use tokenweir_model::{Sampling, Token, Tokenizer};

use crate::explain::{Explainer, prompt_parts};
use crate::server::catalog::ServedPrompt;

pub(crate) struct LiveExplanation {
    explainer: Explainer,
    stop_token_ids: Vec<u32>,
    finish: Option<Finish>,
    /// Server-sent events that wait to go out.
    events: Vec<u8>,
    told_tokens: usize,
    prompt_bytes: usize,
}

impl LiveExplanation {
    pub(super) fn new(request: &Request, prompt: &ServedPrompt<'_>, tokenizer: &Tokenizer) -> Self {
        let mut events = Vec::new();
        let mends = Vec::from_iter(prompt.mends.iter().map(|mend| mend.as_str()));
        let parts = prompt_parts(&prompt.ids, tokenizer);
        // With the format, the page can make a case of an output whose explanation never comes.
        let format_toml = prompt.format.lexicon.format().source();
        write_event(
            &mut events,
            "prompt",
            &json!({"tokens": prompt.ids.len(), "parts": parts, "mends": mends, "format_toml": format_toml}),
        );
        Self {
            explainer: Explainer::new(&prompt.format.lexicon, &request.options, &prompt.text),
            stop_token_ids: request.sampling(&Sampling::default(), 0).stop_token_ids,
            finish: None,
            events,
            told_tokens: 0,
            prompt_bytes: prompt.text.len(),
        }
    }

    pub(super) fn note(&mut self, tokens: &[Token], finish: Option<Finish>) {
        self.finish = finish;
        for token in tokens {
            if self.explainer.is_done() || self.stop_token_ids.contains(&token.id) {
                self.finish = Some(Finish::Stop);
                break;
            }
            self.explainer.push_token(token);
        }
    }

    /// The events since the last call: first the prompt, and then each token once it is decided.
    pub(super) fn take_events(&mut self) -> Vec<u8> {
        let decided = self.explainer.decided();
        for token in &decided[mem::replace(&mut self.told_tokens, decided.len())..] {
            write_event(&mut self.events, "token", token);
        }
        mem::take(&mut self.events)
    }

    /// About how many bytes [`conclude`](Self::conclude) has to work through.
    pub(crate) fn size(&self) -> usize {
        self.prompt_bytes + 4 * self.explainer.decided().len()
    }

    /// The last event, with the whole explanation. An output that broke off counts as cut off.
    pub(crate) fn conclude(mut self) -> Bytes {
        write_event(
            &mut self.events,
            "explanation",
            &self.explainer.finish(self.finish.unwrap_or(Finish::Length)),
        );
        self.events.into()
    }
}

fn write_event(out: &mut Vec<u8>, name: &str, data: &impl Serialize) {
    out.extend(["event: ", name, "\ndata: "].concat().bytes());
    serde_json::to_writer(&mut *out, data).expect("it is JSON");
    out.extend(b"\n\n");
}
