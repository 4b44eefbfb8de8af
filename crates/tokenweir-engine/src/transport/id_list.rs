//! A prompt's ids as JSON. Written one by one through serde, they are a quarter of all the work on a long conversation.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// With its comma. Any vocabulary's ids are below a million.
const BYTES_FOR_AN_ID: usize = 7;

/// The digits of 0 to 999, the first in the lowest byte.
const THREE_DIGITS: [u32; 1000] = {
    let (mut digits, mut number) = ([0; 1000], 0);
    while number < 1000 {
        digits[number as usize] = (number / 100) | (number / 10 % 10) << 8 | (number % 10) << 16;
        number += 1;
    }
    digits
};

/// The JSON of a request that has about so many ids. It is the only writer for one that uses [`as_id_list`].
pub(super) fn request_json(request: &impl Serialize, ids: usize) -> Vec<u8> {
    let mut json = Vec::with_capacity(BYTES_FOR_AN_ID * ids + 1024);
    let mut serializer = serde_json::Serializer::with_formatter(&mut json, BytesAreJson);
    let written = request.serialize(&mut serializer);
    written.expect("a request is plain data");
    json
}

/// For serde's `serialize_with`.
pub(crate) fn as_id_list<S: Serializer>(ids: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    match ids.iter().copied().max() {
        Some(..1_000_000) => serializer.serialize_bytes(&spell(ids)),
        _ => ids.serialize(serializer),
    }
}

/// A list of at least one id, with no branch on the length of each.
fn spell(ids: &[u32]) -> Vec<u8> {
    let (mut json, mut end) = (vec![0; BYTES_FOR_AN_ID * ids.len() + 2], 1);
    json[0] = b'[';
    for &id in ids {
        let [high, low] = [id / 1000, id % 1000].map(|part| u64::from(THREE_DIGITS[part as usize]));
        let digits = high | low << 24;
        // The last digit stays, even if it is 0.
        let leading_zeros = (digits | 1 << 40).trailing_zeros() / 8;
        let text = (digits | u64::from_le_bytes(*b"000000,\0")) >> (8 * leading_zeros);
        json[end..end + 8].copy_from_slice(&text.to_le_bytes());
        end += BYTES_FOR_AN_ID - leading_zeros as usize;
    }
    json.truncate(end);
    json[end - 1] = b']';
    json
}

/// serde_json would parse a `RawValue` to check it. No request has bytes of another kind.
struct BytesAreJson;

impl Formatter for BytesAreJson {
    fn write_byte_array<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        json: &[u8],
    ) -> io::Result<()> {
        out.write_all(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Serialize)]
    struct Prompt<'a>(#[serde(serialize_with = "as_id_list")] &'a [u32]);

    #[test]
    fn ids_are_written_as_serde_would() {
        let all = Vec::from_iter(0..1_000_000);
        for ids in [
            &all[..],
            &[],
            &[0],
            &[999_999],
            &[7, 1_000_000],
            &[u32::MAX],
        ] {
            assert!(request_json(&Prompt(ids), 0) == serde_json::to_vec(ids).unwrap());
        }
    }
}
