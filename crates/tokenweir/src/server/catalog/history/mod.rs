//! Exact history: a conversation's next prompt is its last one, the ids that were generated, and then only what is new.
//!
//! Each prompt and each answer is an [`IdSpan`] in a tree. A request is recognised by the `digest` of its conversation, since
//! clients have no session id and send an answer back in their own spelling. In every mode, an `outline` of each prompt
//! tells why the next one does not begin with it.

mod arguments;
mod digest;
mod feed;
mod lineage;
mod memory;
mod outline;
mod place;
mod recognise;
mod span;
mod stored;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tokenweir_core::Tool;
use tokenweir_engine::{Capability, Engine};
use tokenweir_model::{
    Conversation, Extender, Message, Model, PlacedImage, Prompt, PromptError, Role, SampledTurn,
};

use self::arguments::ToolSchemas;
use self::digest::{ConversationDigests, Digest, model_digest, short_digest};
use self::lineage::PendingAnswer;
pub(crate) use self::lineage::{FinishedAnswer, Lineage};
use self::memory::SpanMemory;
use self::outline::{OutlineDraft, Outlines};
pub(super) use self::place::place_of;
use self::recognise::{RecognisedTurn, Recogniser};
pub(crate) use self::span::IdSpan;
use super::{ModelConfig, PromptUse};
use crate::server::http::{HistoryMode, Owner, RequestLabels};
use crate::server::telemetry::Fallback;

/// Outlines take one part in this many of the memory, and spans the rest.
const OUTLINE_SHARE: u64 = 16;

/// The memory for conversations that all models share. A span is found only by a model with the same template,
/// vocabulary and trust in control text.
pub(super) struct HistoryCache {
    memory: Arc<SpanMemory>,
    outlines: Outlines,
}

impl HistoryCache {
    pub(super) fn new(max_bytes: u64) -> Self {
        let for_outlines = max_bytes / OUTLINE_SHARE;
        Self {
            memory: Arc::new(SpanMemory::new((max_bytes - for_outlines) as usize)),
            outlines: Outlines::new(for_outlines),
        }
    }
}

/// One model's memory of conversations.
pub(crate) struct ModelHistory {
    default_mode: HistoryMode,
    trusts_control_text: bool,
    memory: Arc<SpanMemory>,
    outlines: Outlines,
    /// Made for the first request that needs them.
    extender: OnceLock<Extender>,
    model_digest: OnceLock<Digest>,
}

/// All of a request that its history depends on.
pub(super) struct HistoryRequest<'a> {
    pub(super) model: &'a Model,
    pub(super) engine: &'a dyn Engine,
    pub(super) owner: &'a Owner,
    pub(super) labels: &'a RequestLabels,
    pub(super) cache_salt: Option<&'a str>,
    pub(super) conversation: &'a Conversation,
    pub(super) tools: &'a [Tool],
    /// What the store has of the chain that it continues.
    pub(super) stored_ids: Vec<Arc<[u8]>>,
    /// A longer sequence is given up for the template's prompt, which may be shorter.
    pub(super) max_tokens: usize,
    /// A longer one crowds the answer, and is given up if the template's prompt is shorter.
    pub(super) roomy_tokens: usize,
    pub(super) purpose: PromptUse,
}

impl HistoryRequest<'_> {
    /// Whether the engine will make ids of its own from the prompt's text.
    fn is_tokenized_anew(&self) -> bool {
        self.conversation.has_images()
            && !self
                .engine
                .capabilities()
                .contains(Capability::IdsBesideImages)
    }

    /// The images of a sequence and then those of its new part, placed among all the ids. There are none unless each has one
    /// placeholder, and the model may have generated another.
    fn place_images(
        &self,
        span: &Arc<IdSpan>,
        new: &[PlacedImage],
        ids: &[u32],
    ) -> Option<Vec<PlacedImage>> {
        let sent = self.conversation.messages.iter().flat_map(Message::images);
        let sent: HashMap<_, _> = sent.map(|(_, image)| (image.digest(), image)).collect();
        let earlier = span
            .sequence_images()
            .into_iter()
            .map(|digest| sent.get(digest).copied());
        let all = earlier.chain(new.iter().map(|placed| Some(&placed.image)));
        let all = all.map(|image| image.cloned()).collect::<Option<_>>()?;
        self.model.place_images(ids, all)
    }
}

impl ModelHistory {
    pub(super) fn new(config: &ModelConfig, cache: &HistoryCache) -> Self {
        Self {
            default_mode: config.history,
            trusts_control_text: config.trust_control_text,
            memory: cache.memory.clone(),
            outlines: cache.outlines.for_another_model(),
            extender: OnceLock::new(),
            model_digest: OnceLock::new(),
        }
    }

    pub(crate) fn mode(&self, labels: &RequestLabels) -> HistoryMode {
        labels.history.unwrap_or(self.default_mode)
    }

    /// The memory that remembered turns take.
    pub(crate) fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// A request's prompt: a remembered sequence with its new part, or else what `by_template` makes.
    pub(super) fn prompt(
        &self,
        request: &HistoryRequest<'_>,
        by_template: impl Fn() -> Result<Prompt, PromptError>,
    ) -> Result<(Prompt, Lineage), PromptError> {
        let mode = self.mode(request.labels);
        let mut lineage = Lineage::new(mode);
        let mut outline = self.outlines.draft(request);
        let prompt = match mode {
            HistoryMode::Template => by_template()?,
            _ if request.is_tokenized_anew() => {
                lineage.note_parent(None, Some(Fallback::Images));
                by_template()?
            }
            _ => self.prompt_from_memory(request, &mut outline, &mut lineage, by_template)?,
        };
        if request.purpose == PromptUse::Answering {
            let last = outline.finish(&prompt.ids, lineage.turn_id(0));
            lineage.note_last_prompt(last);
        }
        Ok((prompt, lineage))
    }

    fn prompt_from_memory(
        &self,
        request: &HistoryRequest<'_>,
        outline: &mut OutlineDraft<'_>,
        lineage: &mut Lineage,
        by_template: impl Fn() -> Result<Prompt, PromptError>,
    ) -> Result<Prompt, PromptError> {
        let (model, conversation) = (request.model, request.conversation);
        let model_digest = self
            .model_digest
            .get_or_init(|| model_digest(model, self.trusts_control_text));
        let schemas = ToolSchemas::new(request.tools);
        let digests = outline.digests(request, |known| {
            ConversationDigests::new(model_digest, request, &schemas, known)
        });
        let stored = stored::restore(&request.stored_ids, |id| self.memory.get(request.owner, id));
        let recogniser = Recogniser::new(request, digests, &schemas, &self.memory, &stored);
        let (mut extended, mut fallback) = self.extend_latest(request, &recogniser);
        let mut rendered = None;
        if let Some((long, _)) = &extended
            && long.ids.len() > request.roomy_tokens
        {
            rendered = by_template()
                .ok()
                .filter(|rendered| rendered.ids.len() < long.ids.len());
        }
        if rendered.is_some() {
            (extended, fallback) = (None, Some(Fallback::TooLong));
        }
        let (prompt, parent, first_rendered) = match (extended, rendered) {
            (Some((prompt, turn)), _) => (prompt, Some(turn.span), turn.messages.end),
            (None, Some(rendered)) => (rendered, None, 0),
            (None, None) => (by_template()?, None, 0),
        };
        lineage.note_parent(parent.as_deref(), fallback);

        let prefill = conversation.messages.last();
        let prefill = prefill.filter(|_| conversation.continue_last);
        let position = conversation.messages.len() - usize::from(prefill.is_some());
        let context = digests.before(position);
        lineage.pending = Some(Box::new(PendingAnswer {
            owner: request.owner.clone(),
            prompt: Arc::new(IdSpan::of_prompt(parent, &context, &prompt)),
            context,
            position,
            prefill: prefill.cloned(),
            rendered: digests.reasonings(first_rendered..position),
            ends_at_user: self.mode(request.labels) == HistoryMode::ToolLoop,
            rollout: request.labels.rollout.as_deref().map(short_digest),
            stored: stored.iter().map(|span| span.id).collect(),
        }));
        Ok(prompt)
    }

    /// The prompt that extends the latest turn that is known, with that turn, and why the template has to render more.
    fn extend_latest(
        &self,
        request: &HistoryRequest<'_>,
        recogniser: &Recogniser<'_>,
    ) -> (Option<(Prompt, RecognisedTurn)>, Option<Fallback>) {
        let conversation = request.conversation;
        let mut among = self.first_usable_message(request)..conversation.messages.len();
        loop {
            let (turn, fallback) = recogniser.find(among.clone());
            let Some(turn) = turn else {
                return (None, fallback);
            };
            let is_prefill =
                conversation.continue_last && turn.messages.end == conversation.messages.len();
            match self.extend(request, &turn) {
                Ok(prompt) => return (Some((prompt, turn)), fallback),
                // It only resembles an answer, and is the client's own text.
                Err(Fallback::Template) if is_prefill => among.end = turn.messages.start,
                Err(cause) => return (None, Some(cause)),
            }
        }
    }

    /// No turn before this message is extended.
    fn first_usable_message(&self, request: &HistoryRequest<'_>) -> usize {
        if self.mode(request.labels) == HistoryMode::Exact {
            return 0;
        }
        let mut messages = request.conversation.messages.iter();
        let last_of_user = messages.rposition(|message| message.role == Role::User);
        last_of_user.unwrap_or(0)
    }

    /// The whole prompt that goes on from a turn, with the text of only its end.
    fn extend(
        &self,
        request: &HistoryRequest<'_>,
        turn: &RecognisedTurn,
    ) -> Result<Prompt, Fallback> {
        let (model, conversation) = (request.model, request.conversation);
        let mut ids = turn.span.sequence();
        let (earlier_prompt, output) = ids.split_at(turn.span.start);
        let sampled = SampledTurn::new(turn.messages.clone(), earlier_prompt, output);
        let extender = self.extender.get_or_init(|| Extender::new(model));
        let owner = request.owner.id();
        let new_part = extender.new_part(model, owner, conversation, &sampled, request.max_tokens);
        let mut prompt = match new_part {
            Ok(Some(new_part)) => new_part,
            Err(PromptError::TooLong { .. }) => return Err(Fallback::TooLong),
            // If the request is at fault, the template's own prompt fails too, and says why.
            Ok(None) | Err(_) => return Err(Fallback::Template),
        };
        ids.append(&mut prompt.ids);
        if ids.len() > request.max_tokens {
            return Err(Fallback::TooLong);
        }
        let images = request.place_images(&turn.span, &prompt.images, &ids);
        prompt.images = images.ok_or(Fallback::Images)?;
        prompt.ids = ids;
        Ok(prompt)
    }
}
