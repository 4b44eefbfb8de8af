//! What the images of one request may take in all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::problem::MediaProblem;
use crate::server::http::MemoryShare;

const MAX_BYTES: usize = 256 << 20;
/// A few bytes of WebP can be seconds of work.
const MAX_CONVERTED_PIXELS: u64 = 256_000_000;

/// Several downloads draw on it at once.
pub(super) struct ImageBudget {
    memory: Mutex<MemoryShare>,
    converted_pixels: AtomicU64,
}

impl ImageBudget {
    pub(super) fn new(memory: MemoryShare) -> Self {
        Self {
            memory: memory.into(),
            converted_pixels: 0.into(),
        }
    }

    pub(super) fn take_bytes(&self, bytes: usize) -> Result<(), MediaProblem> {
        let mut memory = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        if memory.bytes() + bytes > MAX_BYTES {
            return Err(MediaProblem::TooLargeInAll(MAX_BYTES));
        }
        Ok(memory.grow(bytes)?)
    }

    pub(super) fn take_pixels(&self, pixels: u64) -> Result<(), MediaProblem> {
        if self.converted_pixels.fetch_add(pixels, Relaxed) + pixels > MAX_CONVERTED_PIXELS {
            return Err(MediaProblem::TooMuchToConvert(MAX_CONVERTED_PIXELS));
        }
        Ok(())
    }

    /// Gives back all but the memory for the images that are left.
    pub(super) fn keep(self, bytes: usize) -> MemoryShare {
        let memory = self.memory.into_inner();
        memory
            .unwrap_or_else(PoisonError::into_inner)
            .split_off(bytes)
    }
}
