//! Stores what a response repeats only once, and gives the response back byte for byte.
//!
//! JSON never holds a raw control byte other than whitespace, so such a byte can stand for a piece that is kept
//! elsewhere.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use memchr::memmem;
use serde_json::value::RawValue;

use crate::{Error, Result};

const OUTPUT_MARK: u8 = 0x01;
const ECHO_MARKS: RangeInclusive<u8> = 0x10..=0x1F;
/// A smaller value takes less room in place than its rows would.
const SMALLEST_ECHO: usize = 512;

/// Pieces of JSON, each with the byte that stands for it.
#[derive(Clone, Default)]
pub(crate) struct Pieces(pub(crate) Vec<(u8, Vec<u8>)>);

impl Pieces {
    /// The large members of a first `Response` object. It has no output yet, so they come from its request.
    pub(crate) fn echoes_in(body: &[u8]) -> Result<Self> {
        let large = members(body)?
            .into_values()
            .map(RawValue::get)
            .filter(|value| value.len() >= SMALLEST_ECHO);
        Ok(Self(ECHO_MARKS.zip(large.map(Vec::from)).collect()))
    }

    /// These pieces and a response's output, which comes first since an echo could be found inside it.
    pub(crate) fn with_output(mut self, output: Vec<u8>) -> Self {
        self.0.insert(0, (OUTPUT_MARK, output));
        self
    }

    pub(crate) fn pack(&self, json: &[u8]) -> Vec<u8> {
        self.0.iter().fold(json.to_vec(), |json, (mark, piece)| {
            replace(json, piece, &[*mark])
        })
    }

    pub(crate) fn unpack(&self, packed: Vec<u8>) -> Vec<u8> {
        self.0.iter().fold(packed, |packed, (mark, piece)| {
            replace(packed, &[*mark], piece)
        })
    }
}

/// The `output` of a `Response` object, as it is written there.
pub(crate) fn output_of(body: &[u8]) -> Result<&str> {
    let output = members(body)?.remove("output");
    output
        .map(RawValue::get)
        .ok_or_else(|| Error::Failed("the response has no `output`".into()))
}

/// Each item of a list, as its id and its JSON.
pub(crate) fn items_in(list: &[u8]) -> Result<Vec<(Option<String>, &str)>> {
    let items: Vec<&RawValue> = serde_json::from_slice(list).map_err(Error::json)?;
    let id_of = |item: &str| {
        let id = members(item.as_bytes()).ok()?.remove("id")?;
        serde_json::from_str(id.get()).ok()
    };
    let items = items.into_iter().map(RawValue::get);
    Ok(items.map(|item| (id_of(item), item)).collect())
}

/// Those that have an id.
pub(crate) fn items_with_ids(list: &[u8]) -> Result<impl Iterator<Item = (String, &str)>> {
    let items = items_in(list)?.into_iter();
    Ok(items.filter_map(|(id, item)| Some((id?, item))))
}

/// A JSON list of values that are JSON already.
pub(crate) fn list_of(values: Vec<impl AsRef<[u8]>>) -> Vec<u8> {
    let with_commas: usize = values.iter().map(|value| value.as_ref().len() + 1).sum();
    let mut list = Vec::with_capacity(with_commas + 2);
    list.push(b'[');
    for value in values {
        if list.len() > 1 {
            list.push(b',');
        }
        list.extend_from_slice(value.as_ref());
    }
    list.push(b']');
    list
}

/// Names a value that is kept once. It covers the owner, so that timing tells nobody what others have sent.
pub(crate) fn owned_digest(owner: &str, value: &[u8]) -> String {
    let key = blake3::hash(owner.as_bytes());
    blake3::keyed_hash(key.as_bytes(), value).to_string()
}

fn members(object: &[u8]) -> Result<BTreeMap<String, &RawValue>> {
    serde_json::from_slice(object).map_err(Error::json)
}

fn replace(text: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    if text.len() < old.len() {
        return text;
    }
    let (mut replaced, mut copied) = (Vec::new(), 0);
    for start in memmem::find_iter(&text, old) {
        replaced.extend_from_slice(&text[copied..start]);
        replaced.extend_from_slice(new);
        copied = start + old.len();
    }
    replaced.extend_from_slice(&text[copied..]);
    replaced
}
