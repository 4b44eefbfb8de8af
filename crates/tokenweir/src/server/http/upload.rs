//! Receiving a request's body, within the limits on its size, its time and the memory for all bodies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use futures_util::TryStreamExt;
use tokenweir_api::{ApiError, ErrorKind};
use tokio::time::timeout;

use super::access::Owner;
use super::admission::{Admission, SHORT_INPUT_BYTES};
use super::encoding::ContentEncoding;
use super::memory::MemoryShare;

const GROWTH_FACTOR: usize = 8;
const MAX_STRIDE_BYTES: usize = 1 << 20;

/// Memory is taken as bytes arrive, so that announcing a large body reserves none.
pub(super) struct BodyBuffer {
    pub(super) bytes: Vec<u8>,
    pub(super) memory: MemoryShare,
    max_bytes: usize,
}

/// Waits for a whole body, and decodes it if it is compressed.
pub(super) async fn receive(
    admission: &Admission,
    owner: &Owner,
    headers: &HeaderMap,
    body: Body,
) -> Result<BodyBuffer, ApiError> {
    let encoding = ContentEncoding::of(headers)?;
    let mut sent = BodyBuffer::new(admission, owner);
    let arrival = timeout(admission.body_timeout, sent.collect(body));
    let arrived = arrival.await;
    arrived.map_err(|_| too_slow("the body", admission.body_timeout))??;
    let Some(encoding) = encoding.filter(|_| !sent.bytes.is_empty()) else {
        return Ok(sent);
    };
    // However short it is, it may decode to the largest body.
    let work_bytes = sent.bytes.len().max(SHORT_INPUT_BYTES + 1);
    let mut decoded = BodyBuffer::new(admission, owner);
    let decode = || encoding.decode(&sent.bytes, &mut decoded);
    admission.compute(owner, work_bytes, decode).await?;
    Ok(decoded)
}

impl BodyBuffer {
    fn new(admission: &Admission, owner: &Owner) -> Self {
        Self {
            bytes: Vec::new(),
            memory: admission.memory.empty_share(owner),
            max_bytes: admission.max_body_bytes,
        }
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    async fn collect(&mut self, body: Body) -> Result<(), ApiError> {
        let announced = body.size_hint().lower();
        self.check_size(announced)?;
        let mut chunks = body
            .into_data_stream()
            .map_err(|_| ApiError::invalid("the body broke off"));
        while let Some(chunk) = chunks.try_next().await? {
            self.make_room(chunk.len(), announced as usize);
            self.extend(&chunk)?;
        }
        Ok(())
    }

    /// Grows in strides towards the announced size, since doubling would move an agent's history six times.
    fn make_room(&mut self, more: usize, announced: usize) {
        let needed = self.bytes.len() + more;
        if needed > self.bytes.capacity() {
            let stride = (GROWTH_FACTOR * needed).min(MAX_STRIDE_BYTES);
            let room = stride.min(announced).saturating_sub(self.bytes.len());
            self.bytes.reserve(room);
        }
    }

    pub(super) fn extend(&mut self, chunk: &[u8]) -> Result<(), ApiError> {
        self.check_size((self.bytes.len() + chunk.len()) as u64)?;
        self.memory.grow(chunk.len())?;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    fn check_size(&self, bytes: u64) -> Result<(), ApiError> {
        if bytes > self.max_bytes as u64 {
            return Err(too_large("the body", self.max_bytes));
        }
        Ok(())
    }
}

pub(super) fn too_slow(what: &str, time: Duration) -> ApiError {
    let problem = format!("{what} did not arrive within {time:?}");
    ApiError::new(ErrorKind::RequestTimeout, problem)
}

pub(super) fn too_large(what: &str, max_bytes: usize) -> ApiError {
    let problem = format!("{what} is over the limit of {max_bytes} bytes");
    ApiError::new(ErrorKind::TooLarge, problem)
}
