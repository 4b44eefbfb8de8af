//! The data of server-sent events.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{Stream, StreamExt};

use super::{MAX_MESSAGE_BYTES, errors};
use crate::failure::WorkerFailure;

/// The `data:` lines of a body, each of which the engines fill with one message. A line is copied only if it is split
/// between chunks.
pub(crate) struct SseMessages<B> {
    body: B,
    chunk: Bytes,
    unfinished_line: BytesMut,
}

impl<B> SseMessages<B> {
    pub(crate) fn new(body: B) -> Self {
        Self {
            body,
            chunk: Bytes::new(),
            unfinished_line: BytesMut::new(),
        }
    }

    fn next_line(&mut self) -> Option<Bytes> {
        let Some(end) = memchr::memchr(b'\n', &self.chunk) else {
            self.unfinished_line
                .extend_from_slice(&std::mem::take(&mut self.chunk));
            return None;
        };
        let line = self.chunk.split_to(end);
        self.chunk.advance(1);
        if self.unfinished_line.is_empty() {
            return Some(line);
        }
        self.unfinished_line.extend_from_slice(&line);
        Some(std::mem::take(&mut self.unfinished_line).freeze())
    }
}

impl<B: Stream<Item = Result<Bytes, WorkerFailure>> + Unpin> Stream for SseMessages<B> {
    type Item = B::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            while let Some(mut line) = self.next_line() {
                if line
                    .strip_prefix(b"data:")
                    .is_some_and(|data| !matches!(data.trim_ascii(), b"" | b"[DONE]"))
                {
                    line.advance(b"data:".len());
                    return Poll::Ready(Some(Ok(line)));
                }
            }
            if self.unfinished_line.len() > MAX_MESSAGE_BYTES {
                return Poll::Ready(Some(Err(errors::oversized())));
            }
            match ready!(self.body.poll_next_unpin(context)) {
                Some(Ok(chunk)) => self.chunk = chunk,
                end_or_error => return Poll::Ready(end_or_error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{TryStreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn cuts_do_not_matter() {
        let body =
            b": ping\n\ndata: 1\n\nevent: x\r\ndata:22\r\n\r\ndata:\n\ndata: [DONE]\n\ndata: cut o";
        for size in 1..=body.len() {
            let chunks = stream::iter(body.chunks(size).map(|chunk| Ok(Bytes::from_static(chunk))));
            let data: Vec<_> = SseMessages::new(chunks).try_collect().await.unwrap();
            assert_eq!(data, [" 1", "22\r"], "chunks of {size}");
        }
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let chunks = stream::repeat(Ok(Bytes::from(vec![b'x'; 1 << 20])));
        assert_eq!(
            SseMessages::new(chunks).next().await,
            Some(Err(errors::oversized()))
        );
    }
}
