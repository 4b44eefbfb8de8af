//! Finds the latest turn of a request that was generated here, just as the request has it.

use std::ops::Range;
use std::sync::Arc;

use tokenweir_model::Role;

use super::HistoryRequest;
use super::arguments::ToolSchemas;
use super::digest::{AnswerDigest, ConversationDigests, short_digest};
use super::memory::SpanMemory;
use super::span::IdSpan;
use crate::server::telemetry::Fallback;

/// Some clients make a message of an answer's text and one of each call. No more than this many are taken for one answer.
const MAX_MESSAGES_IN_ANSWER: usize = 64;

pub(super) struct RecognisedTurn {
    /// The answer's.
    pub(super) span: Arc<IdSpan>,
    /// The request's messages that it became.
    pub(super) messages: Range<usize>,
}

pub(super) struct Recogniser<'a> {
    request: &'a HistoryRequest<'a>,
    digests: &'a ConversationDigests,
    schemas: &'a ToolSchemas<'a>,
    memory: &'a SpanMemory,
    /// The spans of the stored chain that the request names, which outrank all others.
    stored: &'a [Arc<IdSpan>],
    rollout: Option<u64>,
}

impl<'a> Recogniser<'a> {
    pub(super) fn new(
        request: &'a HistoryRequest<'a>,
        digests: &'a ConversationDigests,
        schemas: &'a ToolSchemas<'a>,
        memory: &'a SpanMemory,
        stored: &'a [Arc<IdSpan>],
    ) -> Self {
        Self {
            request,
            digests,
            schemas,
            memory,
            stored,
            rollout: request.labels.rollout.as_deref().map(short_digest),
        }
    }

    /// The latest turn among these messages, and why the template has to render the assistant's later messages, if it has.
    pub(super) fn find(&self, among: Range<usize>) -> (Option<RecognisedTurn>, Option<Fallback>) {
        let conversation = self.request.conversation;
        let messages = &conversation.messages;
        let is_assistants = |index: &usize| messages[*index].role == Role::Assistant;
        // What the client asks to be continued may well be its own text.
        let settled = messages.len() - usize::from(conversation.continue_last).min(messages.len());
        let last_answer = (0..settled).rfind(is_assistants);

        let mut cause = Fallback::Forgotten;
        let mut run_end = among.end;
        for start in among.clone().rev() {
            if !is_assistants(&start) {
                run_end = start;
                continue;
            }
            let candidates = self.candidates(start);
            if candidates.is_empty() || run_end - start > MAX_MESSAGES_IN_ANSWER {
                continue;
            }
            if let Some(turn) = self.best_match(candidates, start..run_end) {
                let is_last = last_answer.is_none_or(|last| last < run_end);
                return (Some(turn), (!is_last).then_some(cause));
            }
            cause = Fallback::Changed;
        }
        let cause_for = |last| {
            if last < among.start {
                Fallback::UserMessage
            } else {
                cause
            }
        };
        (None, last_answer.map(cause_for))
    }

    /// The answers that were generated for the conversation before a message.
    fn candidates(&self, position: usize) -> Vec<Arc<IdSpan>> {
        let context = self.digests.before(position);
        let is_answer = |span: &&Arc<IdSpan>| {
            let answer = span.answer.as_ref();
            answer.is_some_and(|answer| answer.context == context)
        };
        match self.stored.iter().rfind(is_answer) {
            Some(stored) => vec![stored.clone()],
            None => self.memory.answers_to(self.request.owner, context),
        }
    }

    /// Rollouts of one task often make the same calls, for different reasons. So the evidence of all their turns decides,
    /// then the rollout's tag, and then which is the latest.
    fn best_match(
        &self,
        candidates: Vec<Arc<IdSpan>>,
        messages: Range<usize>,
    ) -> Option<RecognisedTurn> {
        let replayed = &self.request.conversation.messages[messages.clone()];
        let replayed = AnswerDigest::of_messages(replayed, self.schemas);
        let rank = |span: &Arc<IdSpan>| {
            let answer = span.answer.as_ref()?;
            if !answer.digest.is_replayed_as(&replayed) {
                return None;
            }
            let earlier = self.evidence_before(span, messages.start)?;
            let evidence = answer.digest.signs().evidence_in(replayed.signs())? + earlier;
            Some((evidence, answer.rollout == self.rollout, span.id))
        };
        let ranked = candidates
            .into_iter()
            .filter_map(|span| Some((rank(&span)?, span)));
        let (_, span) = ranked.max_by_key(|(rank, _)| *rank)?;
        Some(RecognisedTurn { span, messages })
    }

    /// The evidence that the request's turns before `position` are those that a span follows.
    fn evidence_before(&self, span: &Arc<IdSpan>, mut position: usize) -> Option<usize> {
        let mut evidence = 0;
        for answer in span.ancestry().filter_map(|span| span.answer.as_ref()) {
            if !self.digests.has_reasonings(&answer.rendered) {
                return None;
            }
            // An answer that was cut off and continued has a span for each part, and the last stands for all.
            if answer.position < position {
                position = answer.position;
                let replayed = self.digests.signs(position)?;
                evidence += answer.digest.signs().evidence_in(replayed)?;
            }
        }
        Some(evidence)
    }
}
