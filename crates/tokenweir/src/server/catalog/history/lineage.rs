//! A prompt's place in its conversation, and how its answers are remembered there.

use std::sync::Arc;

use ahash::AHashSet;
use tokenweir_core::{Output, Tool};
use tokenweir_model::Message;

use super::arguments::ToolSchemas;
use super::digest::{AnswerDigest, Digest, RenderedReasoning};
use super::outline::LastPrompt;
use super::span::{IdSpan, RememberedAnswer, SpanId};
use super::{ModelHistory, stored};
use crate::server::http::{HistoryMode, Owner};
use crate::server::telemetry::{Fallback, HistoryReport};

pub(crate) struct Lineage {
    /// That of the first choice's answer.
    first_id: SpanId,
    pub(crate) report: HistoryReport,
    /// The answer that the prompt extends, or else the one to the conversation's last prompt, and how many ids they share.
    pub(crate) parent: Option<(SpanId, usize)>,
    /// There is none if the answers are not to be remembered.
    pub(super) pending: Option<Box<PendingAnswer>>,
}

/// All that is known of an answer before it is generated.
pub(super) struct PendingAnswer {
    pub(super) owner: Owner,
    pub(super) prompt: Arc<IdSpan>,
    pub(super) context: Digest,
    pub(super) position: usize,
    /// The start of the answer, if the client gave one.
    pub(super) prefill: Option<Message>,
    pub(super) rendered: Vec<RenderedReasoning>,
    /// Whether a user's message after the answer has the conversation rendered afresh.
    pub(super) ends_at_user: bool,
    pub(super) rollout: Option<u64>,
    /// The spans that the store has in the chain that the request continues.
    pub(super) stored: AHashSet<SpanId>,
}

/// An answer as it was generated, and as its client was sent it.
pub(crate) struct FinishedAnswer<'a> {
    pub(crate) choice: usize,
    pub(crate) ids: Vec<u32>,
    pub(crate) output: &'a Output,
    pub(crate) first_call_id: Option<&'a str>,
    pub(crate) tools: &'a [Tool],
}

impl Lineage {
    pub(super) fn new(mode: HistoryMode) -> Self {
        Self {
            first_id: SpanId::fresh(),
            report: HistoryReport::new(mode.as_str()),
            parent: None,
            pending: None,
        }
    }

    /// That of a prompt that is no conversation.
    pub(crate) fn without_history() -> Self {
        Self::new(HistoryMode::Template)
    }

    pub(crate) fn turn_id(&self, choice: usize) -> SpanId {
        self.first_id.of_choice(choice)
    }

    pub(crate) fn is_remembered(&self) -> bool {
        self.pending.is_some()
    }

    pub(super) fn note_parent(&mut self, parent: Option<&IdSpan>, fallback: Option<Fallback>) {
        self.parent = parent.map(|span| (span.id, span.end()));
        self.report.kept_tokens = Some(parent.map_or(0, IdSpan::end));
        self.report.fallback = fallback;
    }

    /// The prompt has lost some of its ids, so it neither extends a turn nor stands for its conversation.
    pub(crate) fn note_cut(&mut self) {
        if self.pending.take().is_some() {
            self.note_parent(None, Some(Fallback::TooLong));
        }
    }

    pub(super) fn note_last_prompt(&mut self, last: Option<LastPrompt>) {
        let Some(LastPrompt { turn_id, prefix }) = last else {
            return;
        };
        self.parent.get_or_insert((turn_id, prefix.shared_tokens));
        // No turn of a conversation that has changed is found, though none was forgotten.
        if self.report.fallback == Some(Fallback::Forgotten) && prefix.was_changed_by_client() {
            self.report.fallback = Some(Fallback::Changed);
        }
        self.report.prefix = Some(prefix);
    }

    /// Remembers an answer, so that a later request can extend it.
    pub(crate) fn remember(
        &self,
        history: &ModelHistory,
        finished: FinishedAnswer<'_>,
    ) -> Option<Arc<IdSpan>> {
        let pending = self.pending.as_ref()?;
        let digest = AnswerDigest::of_output(
            pending.prefill.as_ref(),
            finished.output,
            finished.first_call_id,
            &ToolSchemas::new(finished.tools),
        );
        let answer = RememberedAnswer {
            context: pending.context,
            position: pending.position,
            digest,
            rollout: pending.rollout,
            rendered: pending.rendered.clone(),
        };
        let (id, prompt) = (self.turn_id(finished.choice), pending.prompt.clone());
        let span = IdSpan::new(id, Some(prompt), finished.ids.into(), Some(answer));
        let span = Arc::new(span);
        history.memory.insert(&pending.owner, &span);
        Some(span)
    }

    /// What a store needs, beside the chain that it has, to restore the sequence that ends with an answer. It needs
    /// nothing of one that ends a tool loop.
    pub(crate) fn to_stored(&self, answer: &Arc<IdSpan>) -> Option<Vec<u8>> {
        let pending = self.pending.as_ref()?;
        if pending.ends_at_user && !answer.answer.as_ref()?.digest.has_calls() {
            return None;
        }
        let is_new = |span: &&Arc<IdSpan>| !pending.stored.contains(&span.id);
        Some(stored::encode(answer.ancestry().take_while(is_new)))
    }
}
