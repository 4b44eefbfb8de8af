//! Keeps the data of an image or a file once, however many turns and items have it, and gives it back byte for byte.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use memchr::{memchr, memchr2, memmem};

use crate::database::{Statement, Transaction, sql};
use crate::packing::owned_digest;
use crate::{Error, Result, Store};

/// What comes before the data in a data URL.
const DATA_START: &[u8] = b";base64,";
/// JSON never holds this byte. A digest follows it.
const ATTACHMENT_MARK: u8 = 0x02;
const DIGEST_LENGTH: usize = 2 * blake3::OUT_LEN;
/// Less data takes less room in place than its rows would.
const SMALLEST_ATTACHMENT: usize = 1024;
/// Each takes two statements, so further ones stay in place.
const MOST_IN_A_WRITE: usize = 1024;

/// The attachments of one write.
pub(crate) struct Attachments<'a> {
    owner: &'a str,
    uses: BTreeMap<(String, String), AttachmentUse>,
}

struct AttachmentUse {
    data: Bytes,
    count: usize,
}

impl<'a> Attachments<'a> {
    pub(crate) fn of(owner: &'a str) -> Self {
        Self {
            owner,
            uses: BTreeMap::new(),
        }
    }

    /// The JSON of a turn's input or of an item, with a mark in the place of each attachment.
    pub(crate) fn detach(&mut self, holder: &str, whole: &Bytes) -> Vec<u8> {
        let mut json = &whole[..];
        let mut detached = Vec::new();
        while self.uses.len() < MOST_IN_A_WRITE
            && let Some(found) = memmem::find(json, DATA_START)
        {
            let (before, rest) = json.split_at(found + DATA_START.len());
            let length = memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            let (data, after) = rest.split_at(length);
            detached.extend_from_slice(before);
            if data.len() < SMALLEST_ATTACHMENT {
                detached.extend_from_slice(data);
            } else {
                let digest = owned_digest(self.owner, data);
                detached.push(ATTACHMENT_MARK);
                detached.extend_from_slice(digest.as_bytes());
                let entry = self.uses.entry((holder.to_owned(), digest));
                let data = whole.slice_ref(data);
                entry.or_insert(AttachmentUse { data, count: 0 }).count += 1;
            }
            json = after;
        }
        detached.extend_from_slice(json);
        detached
    }

    /// They follow the statements that write the holders, and do nothing for one that was not written.
    pub(crate) fn into_statements(self) -> impl Iterator<Item = Statement> {
        self.uses.into_iter().flat_map(|((holder, digest), used)| {
            [
                sql!(
                    "INSERT INTO attachments (digest, value) SELECT $2, $3
                     WHERE EXISTS (SELECT 1 FROM attachment_holders WHERE id = $1) ON CONFLICT DO NOTHING",
                    &holder,
                    &digest,
                    used.data.clone(),
                ),
                sql!(
                    "INSERT INTO attachment_uses (holder, digest, bytes) SELECT $1, $2, $3
                     WHERE EXISTS (SELECT 1 FROM attachment_holders WHERE id = $1) ON CONFLICT DO NOTHING",
                    &holder,
                    &digest,
                    (used.data.len() * used.count) as i64,
                ),
            ]
        })
    }
}

impl Store {
    /// Undoes [`Attachments::detach`].
    pub(crate) async fn attach(&self, owner: &str, holder: &str, json: Vec<u8>) -> Result<Vec<u8>> {
        if memchr(ATTACHMENT_MARK, &json).is_none() {
            return Ok(json);
        }
        let query = sql!(
            "SELECT digest, value FROM attachment_uses JOIN attachments USING (digest) WHERE holder = $1",
            holder
        );
        let rows: Vec<(String, Vec<u8>)> = self.shared.database.rows(owner, query).await?;
        let by_digest: HashMap<_, _> = rows
            .iter()
            .map(|(digest, data)| (digest.as_bytes(), data.as_slice()))
            .collect();
        let mut pieces = json.split(|&byte| byte == ATTACHMENT_MARK);
        let mut whole = Vec::from_iter(pieces.next());
        for piece in pieces {
            let (digest, after) = piece.split_at(DIGEST_LENGTH.min(piece.len()));
            // Its holder was removed a moment ago.
            let data = by_digest.get(digest).ok_or(Error::NotFound)?;
            whole.extend([data, after]);
        }
        Ok(whole.concat())
    }
}

/// Runs a statement that deletes holders, and returns each one's id and how many attachments it has. Then it removes the
/// attachments that only they had.
pub(crate) async fn delete_holders(delete: Statement, transaction: &mut Transaction) -> Result<()> {
    let holders: Vec<(String, i64)> = transaction.rows(&delete).await?;
    let mut digests: BTreeSet<(String,)> = BTreeSet::new();
    for (holder, _) in holders.iter().filter(|(_, attachments)| *attachments > 0) {
        let uses = sql!(
            "DELETE FROM attachment_uses WHERE holder = $1 RETURNING digest",
            holder
        );
        digests.extend(transaction.rows::<(String,)>(&uses).await?);
    }
    for (digest,) in &digests {
        let unused = sql!(
            "DELETE FROM attachments WHERE digest = $1 AND NOT EXISTS (SELECT 1 FROM attachment_uses WHERE digest = $1)",
            digest
        );
        transaction.run(&unused).await?;
    }
    Ok(())
}
