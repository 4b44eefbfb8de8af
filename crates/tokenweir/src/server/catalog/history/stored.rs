//! Spans as the response store keeps them: for each response, a JSON object with those that its chain did not have yet.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokenweir_store::STANDALONE_IDS;

use super::span::{IdSpan, ImageDigest, RememberedAnswer, SpanId};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredSpans<Ids> {
    version: u32,
    /// The first last.
    spans: Vec<StoredSpan<Ids>>,
}

#[derive(Serialize, Deserialize)]
struct StoredSpan<Ids> {
    id: SpanId,
    parent: Option<SpanId>,
    ids: Ids,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    images: Box<[ImageDigest]>,
    answer: Option<RememberedAnswer>,
}

/// `spans` go from an answer back.
pub(super) fn encode<'a>(spans: impl Iterator<Item = &'a Arc<IdSpan>>) -> Vec<u8> {
    let spans = spans.map(|span| StoredSpan {
        id: span.id,
        parent: span.parent.as_ref().map(|parent| parent.id),
        ids: &span.ids,
        images: span.images.clone(),
        answer: span.answer.clone(),
    });
    let stored = StoredSpans {
        version: VERSION,
        spans: spans.collect(),
    };
    let has_root = stored
        .spans
        .last()
        .is_some_and(|span| span.parent.is_none());
    let mut encoded = Vec::from_iter(has_root.then_some(STANDALONE_IDS));
    serde_json::to_writer(&mut encoded, &stored).expect("it is JSON");
    encoded
}

/// The spans of a chain's responses, the first first. Those that are `held` already are not read again, and those that
/// cannot be read are as good as forgotten.
pub(super) fn restore(
    responses: &[Arc<[u8]>],
    held: impl Fn(SpanId) -> Option<Arc<IdSpan>>,
) -> Vec<Arc<IdSpan>> {
    let responses = responses.iter().rev();
    let responses = responses.map(|json| json.strip_prefix(&[STANDALONE_IDS]).unwrap_or(json));
    let responses = responses.filter_map(|json| serde_json::from_slice(json).ok());
    let readable = responses.filter(|stored: &StoredSpans<&RawValue>| stored.version == VERSION);
    let mut latest_first = readable.flat_map(|stored| stored.spans).peekable();

    // A held span has its ancestors. Those are all that the store has before it, unless the chain branches there.
    let (mut restored, mut later) = (Vec::new(), Vec::new());
    while let Some(stored) = latest_first.next() {
        let follows_on = stored.parent == latest_first.peek().map(|before| before.id);
        let is_prompt = stored.answer.is_none();
        if let Some(span) = held(stored.id).filter(|_| is_prompt && follows_on) {
            restored.extend(span.ancestry().cloned());
            restored.reverse();
            break;
        }
        later.push(stored);
    }
    let mut by_id = HashMap::<_, Arc<IdSpan>>::new();
    for stored in later.into_iter().rev() {
        let span = held(stored.id).or_else(|| {
            let parent = match stored.parent {
                Some(id) => Some(by_id.get(&id).cloned().or_else(|| held(id))?),
                None => None,
            };
            let ids = serde_json::from_str(stored.ids.get()).ok()?;
            let span = IdSpan::new(stored.id, parent, ids, stored.answer);
            Some(Arc::new(span.with_images(stored.images)))
        });
        if let Some(span) = span {
            by_id.insert(span.id, span.clone());
            restored.push(span);
        }
    }
    restored
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_reads_back_and_a_later_one_is_passed_over() {
        let answer = r#"{"context":[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1],"position":1,"digest":{"text":7,"calls":[{"name":8,"arguments":null}],"reasoning":null,"call_id":9},"rollout":null}"#;
        let first = format!(
            r#"!{{"version":1,"spans":[{{"id":2,"parent":1,"ids":[30],"answer":{answer}}},{{"id":1,"parent":null,"ids":[10,20],"answer":null}}]}}"#
        );
        let later = r#"{"version":2,"spans":[{"id":3,"parent":2,"ids":[40],"answer":null}]}"#;
        let spans = restore(&[first.as_bytes().into(), later.as_bytes().into()], |_| {
            None
        });
        let last = spans.last().unwrap();
        assert_eq!(last.sequence(), [10, 20, 30]);
        assert_eq!(encode(last.ancestry()), first.as_bytes());
    }

    #[test]
    fn a_held_span_hides_no_branch_beside_it() {
        let span = |id, parent| Arc::new(IdSpan::new(SpanId(id), parent, [7].into(), None));
        let root = span(1, None);
        let [first, second] = [2, 3].map(|id| span(id, Some(root.clone())));
        let responses = [&root, &first, &second].map(|span| encode([span].into_iter()).into());
        let held = |id| second.ancestry().find(|span| span.id == id).cloned();
        let restored = restore(&responses, held);
        assert!(restored.iter().map(|span| span.id.0).eq([1, 2, 3]));
    }
}
