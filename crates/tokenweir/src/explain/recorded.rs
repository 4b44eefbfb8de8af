//! A turn of `--record`, decoded again with all that it was decoded with.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokenweir_core::{Finish, FinishReason, Format, Lexicon};
use tokenweir_model::{Logprobs, Token, Tokenizer};

use super::prompt::{PromptPart, prompt_parts, spell};
use super::{Explainer, Explanation, harmless};
use crate::turn_log::{WholeTurn, digest_vocabulary};

#[derive(Serialize)]
pub(crate) struct RecordedExplanation {
    request_id: String,
    choice: usize,
    time: String,
    model: String,
    outcome: String,
    history: String,
    fallback: Option<String>,
    prompt: RecordedPrompt,
    explanation: Explanation,
    /// The prompt from where it differs from the turn's before it.
    #[serde(skip)]
    new_part: String,
}

#[derive(Serialize)]
struct RecordedPrompt {
    tokens: usize,
    parts: Vec<PromptPart>,
}

impl RecordedExplanation {
    pub(crate) fn new(turn: WholeTurn, tokenizer: &Tokenizer) -> Result<Self> {
        let vocabulary = tokenizer.vocabulary();
        let WholeTurn {
            line,
            prompt,
            decoding,
            ..
        } = turn;
        let (own, recorded) = (digest_vocabulary(vocabulary), &decoding.vocabulary);
        ensure!(
            own == *recorded,
            "the turn has the vocabulary {recorded}, not {own}; name the model and tokenizer that `{}` was served with",
            decoding.checkpoint
        );
        let format = Format::parse(&decoding.format).context("its format is not valid")?;
        let lexicon = Lexicon::new(format, vocabulary.clone());

        let mut explainer =
            Explainer::new(&lexicon, &decoding.options, &spell(&prompt, vocabulary));
        let outputs = line.output_ids.iter().zip(&line.logprobs);
        for (&id, logprob) in outputs.take_while(|(id, _)| !decoding.stop_token_ids.contains(id)) {
            let top = Vec::new();
            explainer.push_token(&Token::new(
                id,
                logprob.map(|logprob| Logprobs { logprob, top }),
            ));
        }
        let finish = line.finish.as_deref();
        let is_cut_off = finish.is_none_or(|finish| finish == FinishReason::Length.as_str());
        Ok(Self {
            explanation: explainer.finish(if is_cut_off {
                Finish::Length
            } else {
                Finish::Stop
            }),
            new_part: spell(&prompt[line.shared_tokens()..], vocabulary),
            prompt: RecordedPrompt {
                tokens: prompt.len(),
                parts: prompt_parts(&prompt, tokenizer),
            },
            request_id: line.request_id,
            choice: line.choice,
            time: line.time,
            model: line.model,
            outcome: line.outcome,
            history: line.history,
            fallback: line.fallback,
        })
    }

    pub(crate) fn write_table(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let Self {
            request_id,
            choice,
            time,
            model,
            outcome,
            history,
            ..
        } = self;
        let fallback = self
            .fallback
            .as_ref()
            .map(|cause| format!(", which fell back ({cause})"));
        let heading = [
            format!("Request {request_id}, choice {choice}: {outcome} at {time}"),
            format!(
                "Model {model}, history {history}{}",
                fallback.unwrap_or_default()
            ),
            format!("The prompt has {} tokens. New in it:", self.prompt.tokens),
        ];
        let new_part = self.new_part.lines().map(|line| format!("  {line}"));
        for line in heading.into_iter().chain(new_part) {
            writeln!(out, "{}", harmless(&line))?;
        }
        writeln!(out)?;
        self.explanation.write_table(out)
    }
}
