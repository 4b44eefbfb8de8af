//! Digests that stay the same however a client spells what it sends back.
//!
//! An answer is its text, less the space around it, and its calls' names and the values of their arguments. Its reasoning
//! and its calls' ids, which clients may drop or replace, only tell such answers apart.

use std::ops::Range;

use ahash::AHashMap;
use blake3::Hasher;
use serde::{Deserialize, Serialize};
use tokenweir_core::{Output, Status};
use tokenweir_model::{Message, Model, Role};

use super::HistoryRequest;
use super::arguments::{ToolSchemas, are_usable};
use super::feed::Feed;
use crate::turn_log::digest_vocabulary;

pub(super) type Digest = [u8; 16];

/// The length of the ids that this server gives calls, `call_` included.
const OWN_CALL_ID_BYTES: usize = 29;

fn finish(hasher: &Hasher) -> Digest {
    *hasher
        .finalize()
        .as_bytes()
        .first_chunk()
        .expect("it has 32 bytes")
}

pub(super) fn finish_short(hasher: &Hasher) -> u64 {
    u64::from_le_bytes(*finish(hasher).first_chunk().expect("it has 16 bytes"))
}

pub(super) fn short_digest(text: &str) -> u64 {
    finish_short(Hasher::new().update(text.as_bytes()))
}

pub(super) fn digest_of(feed: impl FnOnce(&mut Hasher)) -> Digest {
    let mut hasher = Hasher::new();
    feed(&mut hasher);
    finish(&hasher)
}

/// Stored ids are of use only to a model with the same vocabulary and template.
pub(super) fn model_digest(model: &Model, trusts_control_text: bool) -> Digest {
    digest_of(|hasher| {
        hasher.text(model.template().source());
        hasher.text(&digest_vocabulary(model.lexicon().vocabulary()));
        // Its ids may hold turns that a request has forged.
        if trusts_control_text {
            hasher.text("trusts control text");
        }
    })
}

/// The place of one of the assistant's messages, and the digest of its reasoning.
pub(super) type RenderedReasoning = (usize, Option<u64>);

/// What an answer is known by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct AnswerDigest {
    text: Option<u64>,
    calls: Vec<CallDigest>,
    reasoning: Option<u64>,
    /// That of its first call, if this server may have made it.
    call_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct CallDigest {
    name: u64,
    /// There is none for a call that was cut off or malformed, which each API and client passes on in its own way.
    arguments: Option<u64>,
    /// Other forms in which the arguments may come back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_forms: Vec<u64>,
    /// Of a call that came back: whether it has arguments that a tool could take.
    #[serde(skip)]
    is_usable: bool,
}

impl AnswerDigest {
    /// The digest of what a client was sent, after the `prefill` that it had asked to be continued.
    pub(super) fn of_output(
        prefill: Option<&Message>,
        output: &Output,
        first_call_id: Option<&str>,
        schemas: &ToolSchemas<'_>,
    ) -> Self {
        let before = prefill.map(std::slice::from_ref).unwrap_or_default();
        let calls = output.calls.iter().map(|call| CallDigest {
            name: short_digest(&call.name),
            arguments: (call.status == Status::Complete)
                .then(|| schemas.digest(&call.name, &call.arguments)),
            other_forms: schemas.digest_other_forms(call),
            is_usable: false,
        });
        Self {
            text: digest_joined(texts(before).chain([&output.content])),
            calls: calls.collect(),
            reasoning: digest_joined(reasonings(before).chain([&output.reasoning])),
            call_id: first_call_id.map(short_digest),
        }
    }

    /// The digest of the assistant's messages that a client sent back as one answer.
    pub(super) fn of_messages(messages: &[Message], schemas: &ToolSchemas<'_>) -> Self {
        let calls = || messages.iter().flat_map(|message| &message.calls);
        let digests = calls().map(|call| CallDigest {
            name: short_digest(&call.name),
            arguments: Some(schemas.digest(&call.name, &call.arguments)),
            other_forms: Vec::new(),
            is_usable: are_usable(&call.arguments),
        });
        let first_id = calls().next().map(|call| call.id.as_str());
        let is_own = |id: &&str| id.len() == OWN_CALL_ID_BYTES && id.starts_with("call_");
        Self {
            text: digest_joined(texts(messages)),
            calls: digests.collect(),
            reasoning: digest_joined(reasonings(messages)),
            call_id: first_id.filter(is_own).map(short_digest),
        }
    }

    /// Whether a client could have made `replayed` of this answer without meaning to change it.
    pub(super) fn is_replayed_as(&self, replayed: &Self) -> bool {
        let Some((sent_back, left_out)) = self.calls.split_at_checked(replayed.calls.len()) else {
            return false;
        };
        let is_same_call = |(own, replayed): (&CallDigest, &CallDigest)| {
            let mut forms = own.arguments.iter().chain(&own.other_forms);
            let is_same = forms.any(|&form| Some(form) == replayed.arguments)
                || own.arguments.is_none() && !replayed.is_usable;
            own.name == replayed.name && is_same
        };
        let lost_text_beside_calls = replayed.text.is_none() && !sent_back.is_empty();
        (self.text == replayed.text || lost_text_beside_calls)
            && sent_back.iter().zip(&replayed.calls).all(is_same_call)
            && left_out.iter().all(|call| call.arguments.is_none())
    }

    pub(super) fn signs(&self) -> AnswerSigns {
        AnswerSigns {
            reasoning: self.reasoning,
            call_id: self.call_id,
        }
    }

    pub(super) fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let other_forms = self
            .calls
            .iter()
            .map(|call| size_of_val(&*call.other_forms));
        size_of_val(&*self.calls) + other_forms.sum::<usize>()
    }
}

/// What tells apart answers that read the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct AnswerSigns {
    reasoning: Option<u64>,
    call_id: Option<u64>,
}

impl AnswerSigns {
    /// How many signs `replayed` has that it is this very answer. There is no count if it has a sign that it is another.
    pub(super) fn evidence_in(self, replayed: Self) -> Option<usize> {
        let weigh = |own: Option<u64>, replayed: Option<u64>| match replayed {
            None => Some(0),
            Some(_) => (own == replayed).then_some(1),
        };
        Some(weigh(self.reasoning, replayed.reasoning)? + weigh(self.call_id, replayed.call_id)?)
    }
}

fn texts(messages: &[Message]) -> impl Iterator<Item = &String> {
    messages.iter().flat_map(|message| &message.content)
}

fn reasonings(messages: &[Message]) -> impl Iterator<Item = &String> {
    messages.iter().flat_map(|message| &message.reasoning)
}

fn digest_joined<'a>(pieces: impl Iterator<Item = &'a String>) -> Option<u64> {
    let joined: String = pieces.map(String::as_str).collect();
    let text = joined.trim();
    (!text.is_empty()).then(|| short_digest(text))
}

/// The digests of a request's conversation, for each place where an answer may have been generated.
#[derive(Debug, PartialEq)]
pub(super) struct ConversationDigests {
    messages: Vec<MessageDigest>,
    whole: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct MessageDigest {
    /// All that came before the message. Each is made from the last, so a longer conversation can go on from any.
    before: Digest,
    /// Those of the assistant's message.
    signs: Option<AnswerSigns>,
}

/// An earlier request's digests, which hold for this many messages of the next.
#[derive(Clone, Copy)]
pub(super) struct KnownDigests<'a> {
    pub(super) digests: &'a ConversationDigests,
    pub(super) messages: usize,
}

impl ConversationDigests {
    pub(super) fn new(
        model: &Digest,
        request: &HistoryRequest<'_>,
        schemas: &ToolSchemas<'_>,
        known: Option<KnownDigests<'_>>,
    ) -> Self {
        let conversation = request.conversation;
        let mut messages = Vec::with_capacity(conversation.messages.len());
        let mut so_far = match known {
            Some(known) => {
                messages.extend_from_slice(&known.digests.messages[..known.messages]);
                known.digests.before(known.messages)
            }
            None => digest_of(|hasher| {
                hasher.raw(model);
                hasher.text(request.cache_salt.unwrap_or_default());
                hasher.settings(conversation);
                hasher.list(&conversation.tools);
            }),
        };
        let mut call_numbers = AHashMap::with_capacity(conversation.messages.len() / 2);
        let mut numbers = 1..;
        for (position, message) in conversation.messages.iter().enumerate() {
            if position == messages.len() {
                let answered = message.call_id.as_ref().and_then(|id| call_numbers.get(id));
                let answered = answered.copied().unwrap_or(0);
                let (before, mut signs) = (so_far, None);
                so_far = digest_of(|hasher| {
                    hasher.raw(&before);
                    signs = feed_message(hasher, message, answered, schemas);
                });
                messages.push(MessageDigest { before, signs });
            }
            call_numbers.extend(message.calls.iter().map(|call| &call.id).zip(&mut numbers));
        }
        Self {
            messages,
            whole: so_far,
        }
    }

    /// The digest of all before a message, or before the end.
    pub(super) fn before(&self, position: usize) -> Digest {
        let message = self.messages.get(position);
        message.map_or(self.whole, |message| message.before)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.messages)
    }

    pub(super) fn reasonings(&self, positions: Range<usize>) -> Vec<RenderedReasoning> {
        let reasoning = |position| Some((position, self.signs(position)?.reasoning));
        positions.filter_map(reasoning).collect()
    }

    /// Whether each of these messages has the reasoning that it had, or has lost it.
    pub(super) fn has_reasonings(&self, rendered: &[RenderedReasoning]) -> bool {
        rendered.iter().all(|&(position, earlier)| {
            let now = self.signs(position).and_then(|signs| signs.reasoning);
            now.is_none() || now == earlier
        })
    }

    /// Those of the assistant's message at this position.
    pub(super) fn signs(&self, position: usize) -> Option<AnswerSigns> {
        self.messages.get(position)?.signs
    }
}

/// `answered` is the number of the call that it answers, or 0. The assistant's message gives its signs.
fn feed_message(
    hasher: &mut Hasher,
    message: &Message,
    answered: usize,
    schemas: &ToolSchemas<'_>,
) -> Option<AnswerSigns> {
    if message.role != Role::Assistant {
        hasher.said(message);
        hasher.number(answered);
        return None;
    }
    let answer = AnswerDigest::of_messages(std::slice::from_ref(message), schemas);
    feed_answer(hasher, &answer);
    Some(answer.signs())
}

fn feed_answer(hasher: &mut Hasher, answer: &AnswerDigest) {
    hasher.text(Role::Assistant.as_str());
    hasher.number(answer.calls.len());
    let calls = answer.calls.iter();
    let calls = calls.flat_map(|call| [Some(call.name), call.arguments]);
    for digest in calls.chain([answer.text]) {
        hasher.raw(&digest.unwrap_or(0).to_le_bytes());
    }
}
