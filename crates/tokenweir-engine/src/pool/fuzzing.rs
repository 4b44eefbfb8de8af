//! What must hold of any bytes that an engine sends. The fuzz target `engine` runs it.

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokenweir_types::Sampling;

use super::collector::StepCollector;
use crate::protocol::{self, WorkerReport};
use crate::transport::sse::SseMessages;
use crate::{EngineKind, Request, Step};

const PROMPT: [u32; 3] = [1, 2, 3];
const END_ID: u32 = 9;
const TOP_LOGPROBS: u32 = 2;

/// Reads a reply, and panics if what it gives breaks a promise of [`Step`]. Three bytes choose the engine, the token
/// limit and the size of the chunks, and the rest is the reply's body.
#[cfg_attr(not(fuzzing), expect(unreachable_pub))]
pub fn check_reply(input: &[u8]) -> Option<Step> {
    let (&[kind, max_tokens, chunk_size], body) = input.split_first_chunk()?;
    let kind = EngineKind::ALL[usize::from(kind) % EngineKind::ALL.len()];
    let messages = if kind == EngineKind::Trtllm {
        frames(body)
    } else {
        events(body, usize::MAX)
    };
    if kind != EngineKind::Trtllm {
        assert_eq!(
            events(body, usize::from(chunk_size) + 1),
            messages,
            "the cuts matter"
        );
    }
    let step = read(kind, &messages, max_tokens.into())?;

    assert!(
        step.tokens
            .iter()
            .rev()
            .skip(1)
            .all(|token| token.id != END_ID),
        "tokens after the end"
    );
    assert!(step.cached_tokens <= Some(PROMPT.len() as u32));
    let lost = step
        .tokens
        .iter()
        .filter_map(|token| token.lost.as_ref())
        .map(|lost| u64::from(lost.count));
    assert!(
        lost.sum::<u64>() + step.tokens.len() as u64 <= max_tokens.into(),
        "more tokens than were asked for"
    );
    for logprobs in step
        .tokens
        .iter()
        .filter_map(|token| token.logprobs.as_ref())
    {
        let top: Vec<_> = logprobs.top.iter().map(|&(_, logprob)| logprob).collect();
        assert!(top.len() <= TOP_LOGPROBS as usize && top.is_sorted_by(|a, b| a >= b));
        assert!(
            top.iter()
                .chain([&logprobs.logprob])
                .all(|logprob| logprob.is_finite()),
            "JSON has no infinity"
        );
    }
    Some(step)
}

fn events(body: &[u8], chunk_size: usize) -> Vec<Bytes> {
    let chunks = stream::iter(
        body.chunks(chunk_size)
            .map(|chunk| Ok(Bytes::copy_from_slice(chunk))),
    );
    SseMessages::new(chunks)
        .map(Result::unwrap)
        .collect()
        .now_or_never()
        .expect("all chunks are there")
}

/// Messages that each follow their length, as one byte.
fn frames(mut body: &[u8]) -> Vec<Bytes> {
    let next = || {
        body.split_off_first()
            .and_then(|&length| body.split_off(..usize::from(length)))
    };
    std::iter::from_fn(next)
        .map(Bytes::copy_from_slice)
        .collect()
}

fn read(kind: EngineKind, messages: &[Bytes], max_tokens: u32) -> Option<Step> {
    let mut sampling = Sampling::default();
    sampling.logprobs = Some(TOP_LOGPROBS);
    let request = Request::new(PROMPT.into(), max_tokens, sampling);
    let mut collector = StepCollector::new(request, Default::default(), &[END_ID]);
    let (mut reader, mut report) = (protocol::reader(kind), WorkerReport::default());
    for message in messages {
        let read = reader.read(message, &mut report);
        collector.accept(&mut report);
        if let Err(failure) = read {
            report.end = report.end.or(reader.excuse(&failure.error));
            break;
        }
    }
    if let Some(end) = report.end {
        collector.end(end);
    } else if let Ok(rest) = collector.output.next_request() {
        assert!(rest.max_tokens <= max_tokens);
    }
    collector.take_step()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logprob_is_finite_whatever_the_engine_says() {
        for logprob in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
            // TensorRT-LLM's chunk with the id 5 and its logprob.
            let input = [
                &[2, 10, 0, 11, 0x12, 9, 0x08, 5, 0x32, 5, 0x15][..],
                &logprob.to_le_bytes(),
            ]
            .concat();
            assert!(check_reply(&input).unwrap().tokens[0].logprobs.is_some());
        }
    }

    #[test]
    fn an_engine_cannot_claim_more_tokens_than_the_limit() {
        let input = b"\x03\x0a\x00data: {\"tokens\": [5], \"tokens_predicted\": 4000000000}\n";
        assert_eq!(
            check_reply(input).unwrap().tokens[0]
                .lost
                .as_ref()
                .unwrap()
                .count,
            9
        );
    }
}
