//! Removing the oldest responses and conversations: those that have expired, and those that a bound on the size has no room for.

use std::sync::atomic::Ordering::Relaxed;

use crate::database::{UPKEEP, sql};
use crate::remove::Removal;
use crate::{Error, Result, SharedStore, now};

/// A removal is this small, so that other writes get their turn.
const BATCH_RESPONSES: i64 = 50;
const BATCH_BYTES: u64 = 8 << 20;
/// With more damaged responses than this, the fault is not theirs.
const MOST_SKIPPED: i64 = 1000;

/// Some of the responses that have ended and of the conversations, in the order of their expiry.
#[derive(Clone, Copy)]
struct Oldest {
    expiring_by: i64,
    skipped: i64,
    count: i64,
    /// No more are taken once they add up to this.
    bytes: u64,
}

impl SharedStore {
    pub(crate) async fn remove_expired(&self) -> Result<()> {
        self.remove_oldest(now(), u64::MAX).await.map(drop)
    }

    /// Has the size looked at whenever a twentieth of its bound has been written.
    pub(crate) fn note_growth(&self, bytes: usize) {
        let Some(max_bytes) = self.settings.max_bytes else {
            return;
        };
        let growth = self.growth.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        if growth >= max_bytes / 20 {
            self.growth.store(0, Relaxed);
            self.has_grown.notify_one();
        }
    }

    /// Aims at nine tenths of the bound, so that the next response does not pass it again.
    pub(crate) async fn keep_within_bound(&self) -> Result<()> {
        let Some(max_bytes) = self.settings.max_bytes else {
            return Ok(());
        };
        loop {
            let size = self.database.size().await?;
            if size <= max_bytes {
                return Ok(());
            }
            let excess = size - max_bytes / 10 * 9;
            if self.remove_oldest(i64::MAX, excess).await? == 0 {
                return Ok(());
            }
        }
    }

    /// Removes about `most_bytes`, and tells how many. A damaged response is passed over, and its error comes last.
    async fn remove_oldest(&self, expiring_by: i64, most_bytes: u64) -> Result<u64> {
        let mut next = Oldest {
            expiring_by,
            skipped: 0,
            count: BATCH_RESPONSES,
            bytes: 0,
        };
        let (mut removed, mut damage) = (0, None);
        while removed < most_bytes {
            next.bytes = BATCH_BYTES.min(most_bytes - removed);
            match self.remove_batch(next).await {
                Ok(0) => break,
                Ok(bytes) => {
                    removed += bytes;
                    next.count = BATCH_RESPONSES.min(next.count * 2);
                }
                Err(Error::Failed(_)) if next.count > 1 => next.count = 1,
                Err(Error::Failed(cause)) if next.skipped < MOST_SKIPPED => {
                    next.skipped += 1;
                    damage = Some(cause);
                }
                Err(error) => return Err(error),
            }
        }
        match damage {
            None => Ok(removed),
            Some(cause) => Err(Error::Failed(format!(
                "{} damaged responses were passed over: {cause}",
                next.skipped
            ))),
        }
    }

    async fn remove_batch(&self, oldest: Oldest) -> Result<u64> {
        // An attachment counts for each of its holders. That errs towards removing too little, which the next look mends.
        let query = sql!(
            "SELECT id, is_conversation, CAST(1
                 + coalesce((SELECT length(body) FROM responses WHERE id = oldest.id), 0)
                 + coalesce((SELECT length(input) + length(output) + coalesce(length(token_ids), 0)
                             FROM turns WHERE id = oldest.id), 0)
                 + coalesce((SELECT sum(length(frames)) FROM events WHERE response = oldest.id), 0)
                 + coalesce((SELECT sum(length(value)) FROM response_echoes AS own JOIN echoes USING (digest)
                             WHERE own.response = oldest.id AND NOT EXISTS
                                 (SELECT 1 FROM response_echoes WHERE digest = own.digest AND response <> oldest.id)), 0)
                 + coalesce((SELECT sum(bytes) FROM attachment_uses WHERE holder = oldest.id), 0)
                 + coalesce((SELECT length(metadata) FROM conversations WHERE id = oldest.id), 0)
                 + coalesce((SELECT sum(length(item) + length(token_ids))
                             FROM conversation_items WHERE conversation = oldest.id), 0)
                 + coalesce((SELECT sum(bytes) FROM conversation_items JOIN attachment_uses ON holder = id
                             WHERE conversation = oldest.id), 0)
                 AS BIGINT)
             FROM (SELECT id, expires_at, CAST(0 AS BIGINT) AS is_conversation FROM responses WHERE expires_at <= $1
                   UNION ALL
                   SELECT id, expires_at, CAST(1 AS BIGINT) FROM conversations WHERE expires_at <= $1
                   ORDER BY expires_at, id LIMIT $2 OFFSET $3) AS oldest
             ORDER BY expires_at, id",
            oldest.expiring_by,
            oldest.count,
            oldest.skipped,
        );
        let rows: Vec<(String, i64, i64)> = self.database.rows(UPKEEP, query).await?;
        let (mut removals, mut bytes) = (Vec::new(), 0);
        for (id, is_conversation, size) in rows {
            if bytes < oldest.bytes {
                removals.push(match is_conversation {
                    0 => Removal::Response(id),
                    _ => Removal::Conversation(id),
                });
                bytes += size.cast_unsigned();
            }
        }
        if !removals.is_empty() {
            self.remove(UPKEEP, &removals).await?;
        }
        Ok(bytes)
    }
}
