//! The tree of ids: each prompt adds a span to the answer that it extends, and each answer one to its prompt.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, iter};

use serde::{Deserialize, Serialize};
use tokenweir_model::Prompt;

use super::digest::{AnswerDigest, Digest, RenderedReasoning, digest_of};
use super::feed::Feed;

pub(super) type ImageDigest = [u8; 32];

/// What a span takes beyond its ids, in the tree and in the indexes to it.
const SPAN_OVERHEAD: usize = 512;

/// Most turns add fewer, so their prompt is not moved to take them.
const ROOM_FOR_NEW_IDS: usize = 4096;

/// An answer's is made of the time and of random bits, so that later ones sort last. A prompt's is a digest, so that
/// retries share one span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SpanId(pub(super) u128);

impl SpanId {
    pub(crate) fn fresh() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let micros = now.unwrap_or_default().as_micros();
        Self(micros << 64 | u128::from(rand::random::<u64>()))
    }

    /// The id of a later choice of the same request.
    pub(crate) fn of_choice(self, choice: usize) -> Self {
        Self(self.0 + choice as u128)
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

pub(crate) struct IdSpan {
    pub(super) id: SpanId,
    pub(super) parent: Option<Arc<Self>>,
    /// How many ids come before its own.
    pub(super) start: usize,
    pub(super) ids: Box<[u32]>,
    /// The digests of the images that its ids have placeholders for, in their order.
    pub(super) images: Box<[ImageDigest]>,
    /// A prompt's span has none.
    pub(super) answer: Option<RememberedAnswer>,
}

/// What a request must hold to go on from an answer.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RememberedAnswer {
    /// The conversation before it.
    pub(super) context: Digest,
    /// How many messages that conversation has.
    pub(super) position: usize,
    pub(super) digest: AnswerDigest,
    pub(super) rollout: Option<u64>,
    /// The assistant's messages that the template rendered into its prompt's span.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rendered: Vec<RenderedReasoning>,
}

impl IdSpan {
    pub(super) fn new(
        id: SpanId,
        parent: Option<Arc<Self>>,
        ids: Box<[u32]>,
        answer: Option<RememberedAnswer>,
    ) -> Self {
        Self {
            id,
            start: parent.as_deref().map_or(0, Self::end),
            parent,
            ids,
            images: Box::default(),
            answer,
        }
    }

    pub(super) fn with_images(mut self, images: Box<[ImageDigest]>) -> Self {
        self.images = images;
        self
    }

    /// What a prompt adds to the answer that it extends, if any.
    pub(super) fn of_prompt(parent: Option<Arc<Self>>, context: &Digest, prompt: &Prompt) -> Self {
        let start = parent.as_deref().map_or(0, Self::end);
        let added = &prompt.ids[start..];
        let images = prompt
            .images
            .iter()
            .filter(|placed| placed.placeholder.start >= start);
        let images = images.map(|placed| *placed.image.digest()).collect();
        let digest = digest_of(|hasher| {
            hasher.raw(context);
            hasher.raw(&parent.as_ref().map_or(0, |span| span.id.0).to_le_bytes());
            hasher.raw(&Vec::from_iter(
                added.iter().flat_map(|id| id.to_le_bytes()),
            ));
        });
        Self::new(
            SpanId(u128::from_le_bytes(digest)),
            parent,
            added.into(),
            None,
        )
        .with_images(images)
    }

    /// A copy that hangs from another copy of its parent.
    pub(super) fn with_parent(&self, parent: Arc<Self>) -> Self {
        Self::new(self.id, Some(parent), self.ids.clone(), self.answer.clone())
            .with_images(self.images.clone())
    }

    /// The length of the sequence that ends with it.
    pub(super) fn end(&self) -> usize {
        self.start + self.ids.len()
    }

    /// This span and those before it, the first last.
    pub(super) fn ancestry(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(self), |span| span.parent.as_ref())
    }

    /// The sequence that ends with it.
    pub(super) fn sequence(self: &Arc<Self>) -> Vec<u32> {
        let spans = Vec::from_iter(self.ancestry());
        let mut ids = Vec::with_capacity(self.end() + ROOM_FOR_NEW_IDS);
        for span in spans.into_iter().rev() {
            ids.extend_from_slice(&span.ids);
        }
        ids
    }

    /// The images of that sequence, in their order.
    pub(super) fn sequence_images(self: &Arc<Self>) -> Vec<&ImageDigest> {
        let mut images = Vec::from_iter(self.ancestry().flat_map(|span| span.images.iter().rev()));
        images.reverse();
        images
    }

    pub(super) fn bytes(&self) -> usize {
        let answer = self.answer.as_ref();
        let digests = answer.map_or(0, |answer| {
            answer.digest.heap_bytes() + size_of_val(&*answer.rendered)
        });
        SPAN_OVERHEAD + size_of_val(&*self.ids) + size_of_val(&*self.images) + digests
    }
}

impl Drop for IdSpan {
    /// Left to itself, a long chain would be dropped by recursion, and overflow the stack.
    fn drop(&mut self) {
        let mut parent = self.parent.take();
        while let Some(mut span) = parent.and_then(Arc::into_inner) {
            parent = span.parent.take();
        }
    }
}
