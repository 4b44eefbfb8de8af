//! An output as ids that can go in a prompt, each with what is known of how it was drawn.

use std::sync::Arc;

use tokenweir_core::Vocabulary;
use tokenweir_engine::{Continuation, Request, Step};
use tokenweir_model::{Sampling, Token};

#[derive(Default)]
pub(super) struct SampledIds {
    pub(super) ids: Vec<u32>,
    pub(super) logprobs: Vec<Option<f32>>,
    /// The places of the ids that no engine reported.
    pub(super) made_up: Vec<usize>,
}

impl SampledIds {
    /// There are none if an engine lost the ids of bytes that the vocabulary cannot spell.
    pub(super) fn of(tokens: &[Token], vocabulary: &Arc<Vocabulary>) -> Option<Self> {
        let mut sampled = Self {
            ids: spell(tokens, vocabulary)?,
            ..Self::default()
        };
        for token in tokens {
            let mut lost_bytes = token.lost.as_ref().map_or(0, |lost| lost.bytes.len());
            while lost_bytes > 0 {
                lost_bytes -= vocabulary.bytes(sampled.ids[sampled.logprobs.len()]).len();
                sampled.note_made_up();
            }
            if token.is_made_up {
                sampled.note_made_up();
            } else {
                let logprobs = token.logprobs.as_ref();
                sampled
                    .logprobs
                    .push(logprobs.map(|logprobs| logprobs.logprob));
            }
        }
        Some(sampled)
    }

    fn note_made_up(&mut self) {
        self.made_up.push(self.logprobs.len());
        self.logprobs.push(None);
    }
}

/// The ids with which a generation would go on from these tokens, which has some for their lost bytes too.
fn spell(tokens: &[Token], vocabulary: &Arc<Vocabulary>) -> Option<Vec<u32>> {
    if tokens.iter().all(|token| token.lost.is_none()) {
        return Some(tokens.iter().map(|token| token.id).collect());
    }
    let empty = Request::new(Arc::default(), u32::MAX, Sampling::default());
    let (mut output, mut step) = (
        Continuation::new(empty, vocabulary.clone()),
        Step::default(),
    );
    step.tokens = tokens.to_vec();
    output.record(&mut step);
    Some(output.next_request().ok()?.prompt.to_vec())
}
