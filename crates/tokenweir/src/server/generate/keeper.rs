//! Keeps an answer's ids: in its model's memory for the conversation's next turn, and in the files of `--record`.

use std::sync::Arc;

use jiff::Timestamp;
use tokenweir_api::{Api, Reply, Request, Tally};
use tokenweir_core::{DropReason, FinishReason, Status};
use tokenweir_model::Sampling;

use super::sampled::SampledIds;
use crate::server::catalog::{FinishedAnswer, IdSpan, Lineage, ServedModel, ServedPrompt};
use crate::server::http::Caller;
use crate::server::telemetry::{AnswerOutcome, RecordedTurns, Telemetry, describe_call};
use crate::turn_log::{DecodingSetup, RecordedTurn, SharedStart, WholeTurn};

pub(super) struct TurnKeeper {
    model: Arc<ServedModel>,
    telemetry: Arc<Telemetry>,
    /// Each has as many choices as the others.
    prompts: Vec<KeptPrompt>,
    decoding: Arc<DecodingSetup>,
    /// For each choice, its span once it is remembered.
    spans: Vec<Option<Arc<IdSpan>>>,
}

struct KeptPrompt {
    ids: Arc<[u32]>,
    images: usize,
    lineage: Lineage,
}

impl TurnKeeper {
    /// There is none if nothing is to be kept.
    pub(super) fn new(
        model: &Arc<ServedModel>,
        telemetry: &Arc<Telemetry>,
        request: Request,
        prompts: Vec<ServedPrompt<'_>>,
    ) -> Option<Self> {
        let is_remembered = prompts[0]
            .lineage
            .as_ref()
            .is_some_and(Lineage::is_remembered);
        if !is_remembered && telemetry.recorder.is_none() {
            return None;
        }
        let decoding = DecodingSetup {
            checkpoint: model.source().to_owned(),
            vocabulary: model.vocabulary_digest().to_owned(),
            format: prompts[0].format.lexicon.format().source().to_owned(),
            stop_token_ids: request.sampling(&Sampling::default(), 0).stop_token_ids,
            options: request.options,
        };
        let prompts = prompts.into_iter().map(|prompt| KeptPrompt {
            ids: prompt.ids,
            images: prompt.images.len(),
            lineage: prompt.lineage.unwrap_or_else(Lineage::without_history),
        });
        Some(Self {
            model: model.clone(),
            telemetry: telemetry.clone(),
            prompts: prompts.collect(),
            decoding: Arc::new(decoding),
            spans: vec![None; request.choices],
        })
    }

    /// Has a reply keep what this will ask it for.
    pub(super) fn prepare<A: Api>(&self, reply: &mut Reply<A>) {
        reply.keep_tokens();
        if self.prompts[0].lineage.is_remembered() {
            reply.keep_outputs();
        }
    }

    /// Remembers a choice as far as it has got. That must be before its client learns that it has ended.
    pub(super) fn remember<A: Api>(&mut self, choice: usize, reply: &Reply<A>) {
        let (lineage, tokens) = (&self.prompt_of(choice).lineage, reply.tokens(choice));
        let is_new = !tokens.is_empty() && self.spans[choice].is_none();
        let Some((output, call_ids)) = reply.output(choice).filter(|_| is_new) else {
            return;
        };
        // The model would see a call that no result answers. The template shows only those that the client got.
        if reply.tallies().nth(choice).is_some_and(has_withheld_call) {
            return;
        }
        let Some(sampled) = SampledIds::of(tokens, self.model.model().lexicon().vocabulary())
        else {
            return;
        };
        let finished = FinishedAnswer {
            choice,
            ids: sampled.ids,
            output,
            first_call_id: call_ids.first().map(String::as_str),
            tools: &self.decoding.options.tools,
        };
        let history = self.model.history();
        self.spans[choice] = lineage.remember(history, finished);
        self.telemetry
            .metrics
            .history_bytes
            .set(history.bytes() as i64);
    }

    /// Remembers the choices that have broken off, since a client may go on from what it got of them.
    pub(super) fn remember_all<A: Api>(&mut self, reply: &Reply<A>) {
        (0..self.spans.len()).for_each(|choice| self.remember(choice, reply));
    }

    /// What a store needs to extend the first choice later, on any replica.
    pub(super) fn ids_to_store(&self) -> Option<Vec<u8>> {
        self.prompts[0].lineage.to_stored(self.spans[0].as_ref()?)
    }

    pub(super) fn record<A: Api>(&self, caller: &Caller, reply: &Reply<A>, outcome: AnswerOutcome) {
        let Some(recorder) = &self.telemetry.recorder else {
            return;
        };
        let (time, labels) = (Timestamp::now().to_string(), caller.labels());
        let vocabulary = self.model.model().lexicon().vocabulary();
        for (choice, tally) in reply.tallies().enumerate() {
            if recorder.turns == RecordedTurns::Odd && !is_odd(tally, outcome) {
                continue;
            }
            let KeptPrompt {
                ids,
                images,
                lineage,
            } = self.prompt_of(choice);
            let sampled = SampledIds::of(reply.tokens(choice), vocabulary).unwrap_or_default();
            let line = RecordedTurn {
                id: lineage.turn_id(choice).to_string(),
                request_id: labels.id.0.clone(),
                choice,
                time: time.clone(),
                model: self.model.name().to_owned(),
                owner: caller.owner().id().to_owned(),
                rollout: labels.rollout.clone(),
                history: lineage.report.mode.to_owned(),
                parent: lineage.parent.map(|(id, _)| id.to_string()),
                fallback: lineage
                    .report
                    .fallback
                    .map(|cause| cause.as_str().to_owned()),
                outcome: outcome.as_str().to_owned(),
                finish: tally.finish.map(|finish| finish.as_str().to_owned()),
                calls: tally.each_call.iter().map(describe_call).collect(),
                images: *images,
                output_ids: sampled.ids,
                logprobs: sampled.logprobs,
                made_up: sampled.made_up,
                ..RecordedTurn::default()
            };
            let sibling = choice
                .checked_sub(1)
                .map(|earlier| (lineage.turn_id(earlier), ids.len()));
            let bases = sibling.into_iter().chain(lineage.parent);
            let base = |(id, tokens)| SharedStart {
                turn: format!("{id}"),
                tokens,
            };
            recorder.record(WholeTurn {
                line,
                prompt: ids.clone(),
                decoding: self.decoding.clone(),
                bases: bases.map(base).collect(),
            });
        }
    }

    fn prompt_of(&self, choice: usize) -> &KeptPrompt {
        &self.prompts[choice * self.prompts.len() / self.spans.len()]
    }
}

fn has_withheld_call(tally: &Tally) -> bool {
    let mut reasons = tally.dropped_bytes.iter();
    reasons.any(|&(reason, _)| reason == DropReason::SuppressedCall)
}

/// Whether a choice was mended, malformed, cut off or failed.
fn is_odd(tally: &Tally, outcome: AnswerOutcome) -> bool {
    outcome != AnswerOutcome::Completed
        || tally.finish == Some(FinishReason::Length)
        || !tally.mends.is_empty()
        || tally
            .calls
            .iter()
            .any(|&(status, _)| status != Status::Complete)
}
