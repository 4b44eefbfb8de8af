//! A decoder that keeps a record.

use tokenweir_core::{Decoder, Finish, Lexicon, Options};

use super::record::Record;
use super::unoffered::unoffered_tools;
use super::{ExplainedAlternative, ExplainedCall, ExplainedToken, Explanation, HeldUntil, report};
use crate::case::Case;

/// Takes an output as a [`Decoder`] does, and gives its [`Explanation`].
pub(crate) struct Explainer {
    lexicon: Lexicon,
    decoder: Decoder,
    record: Record,
    options: Options,
    prompt: String,
    /// How much of the output a case is to hold: not an id that ends the turn, which as text would end nothing.
    case_len: usize,
}

impl Explainer {
    pub(crate) fn new(lexicon: &Lexicon, options: &Options, prompt: &str) -> Self {
        Self {
            lexicon: lexicon.clone(),
            decoder: Decoder::new(lexicon, options, prompt),
            record: Record::default(),
            options: options.clone(),
            prompt: prompt.to_owned(),
            case_len: 0,
        }
    }

    pub(super) fn push_text(&mut self, text: &str) {
        self.record.push(ExplainedToken::default(), text.as_bytes());
        self.decoder.push_text(text, &mut self.record);
        self.case_len = self.record.len();
    }

    pub(crate) fn push_token(&mut self, token: &tokenweir_model::Token) {
        let was_done = self.decoder.is_done();
        if let Some(lost) = &token.lost {
            self.record.push(ExplainedToken::default(), &lost.bytes);
            self.decoder.push_lost(&lost.bytes, &mut self.record);
        }
        let start = self.record.len();
        self.record.push(
            self.describe(token),
            self.lexicon.vocabulary().bytes(token.id),
        );
        self.decoder.push_token(token.id, &mut self.record);
        if !was_done {
            let is_end = self.decoder.is_done() && self.lexicon.end_ids().contains(&token.id);
            self.case_len = if is_end { start } else { self.record.len() };
        }
        if self.decoder.is_done() {
            self.record.note_last_token();
        }
    }

    fn describe(&self, token: &tokenweir_model::Token) -> ExplainedToken {
        let text = |id| String::from_utf8_lossy(self.lexicon.vocabulary().bytes(id)).into_owned();
        let top = token.logprobs.iter().flat_map(|logprobs| &logprobs.top);
        ExplainedToken {
            id: Some(token.id),
            logprob: token.logprobs.as_ref().map(|logprobs| logprobs.logprob),
            top_logprobs: top
                .map(|&(id, logprob)| ExplainedAlternative {
                    id,
                    text: text(id),
                    logprob,
                })
                .collect(),
            ..ExplainedToken::default()
        }
    }

    /// Whether the output has ended of itself.
    pub(crate) fn is_done(&self) -> bool {
        self.decoder.is_done()
    }

    /// The first tokens, as far as all their bytes are decided.
    pub(crate) fn decided(&self) -> &[ExplainedToken] {
        self.record.decided()
    }

    pub(crate) fn finish(mut self, finish: Finish) -> Explanation {
        let finish = if self.case_len < self.record.len() {
            Finish::Stop
        } else {
            finish
        };
        self.record.last_release.get_or_insert(HeldUntil::End);
        let outcome = self.decoder.finish(finish, &mut self.record);
        self.record.drop_unread();

        let chunks = self.record.chunks(self.case_len);
        let case = Case {
            options: self.options,
            prompt: self.prompt,
            chunks,
            finish,
        };
        let Record {
            tokens,
            output,
            mends,
            ..
        } = self.record;
        let format = self.lexicon.format();
        let (line, case_passes) = report::case_line(format, &case, &output, &outcome);
        let calls = output
            .calls
            .iter()
            .zip(mends)
            .map(|(call, mends)| ExplainedCall {
                name: call.name.clone(),
                arguments: call.arguments.clone(),
                status: call.status.as_str(),
                mends,
            });
        Explanation {
            format: format.name().to_owned(),
            tokens,
            calls: calls.collect(),
            unoffered_tools: unoffered_tools(&self.lexicon, &case, &output),
            case_passes,
            case: line,
            reasoning: output.reasoning,
            content: output.content,
            finish_reason: outcome.reason.as_str(),
            matched_stop: outcome.matched_stop,
        }
    }
}
