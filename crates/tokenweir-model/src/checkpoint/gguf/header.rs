//! A GGUF's header, read within bounds.
//!
//! The library reads each value. Its reader of whole headers is stricter than llama.cpp: it refuses version 2, keys such
//! as `gpt-oss.context_length`, and types of tensor that are newer than it.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Take};
use std::path::Path;

use gguf_rs_lib::error::GGUFError;
use gguf_rs_lib::format::endian::{read_u32, read_u64};
use gguf_rs_lib::format::{GGUFTensorType, GGUFValueType, MetadataValue};

use crate::LoadError;

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
/// Those that llama.cpp reads. They have the same layout.
const VERSIONS: [u32; 2] = [2, 3];
const DEFAULT_ALIGNMENT: u32 = 32;

// A vocabulary of 262,144 tokens with twice as many merges takes a quarter to a third of the first two.
const MAX_BYTES: u64 = 64 << 20;
const MAX_LIST_ITEMS: u64 = 1 << 22;
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 20;
const MAX_DIMENSIONS: u64 = 4;

/// The keys and their values. One of another type than is asked for counts as absent.
#[derive(Default)]
pub(crate) struct GgufHeader {
    scalars: HashMap<String, MetadataValue>,
    lists: HashMap<String, Vec<MetadataValue>>,
}

#[derive(Debug, thiserror::Error)]
enum HeaderError {
    #[error("it is no GGUF, and a model is a folder, a GGUF file or a name on the hub")]
    Foreign,
    #[error(
        "it is a GGUF of version {0}, and only little-endian ones of versions 2 and 3 can be read"
    )]
    Version(u32),
    #[error("the GGUF is cut off inside its header; download it again")]
    HeaderCutOff,
    #[error("the GGUF is cut off: it has {has} bytes of {needs}; download it again")]
    WeightsCutOff { has: u64, needs: u64 },
    #[error("the GGUF is damaged, or past a limit: its header has more than {limit} {unit}")]
    Limit { limit: u64, unit: &'static str },
    #[error("the GGUF is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<GGUFError> for HeaderError {
    fn from(error: GGUFError) -> Self {
        match error {
            GGUFError::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => Self::Io(error),
            GGUFError::Io(_) | GGUFError::UnexpectedEof => Self::HeaderCutOff,
            error => Self::Damaged(error.to_string()),
        }
    }
}

impl GgufHeader {
    /// Also checks that the file is long enough for its weights, none of which are read.
    pub(super) fn read(path: &Path) -> Result<Self, LoadError> {
        let read = || {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            let mut input = BufReader::new(file).take(MAX_BYTES);
            let (header, needs) = read_header(&mut input).map_err(|error| match error {
                HeaderError::HeaderCutOff if input.limit() == 0 => HeaderError::Limit {
                    limit: MAX_BYTES,
                    unit: "bytes",
                },
                error => error,
            })?;
            if size < needs {
                return Err(HeaderError::WeightsCutOff { has: size, needs });
            }
            Ok(header)
        };
        read().map_err(|error| LoadError::file(path, error))
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.scalars.get(key)?.as_str()
    }

    pub(crate) fn flag(&self, key: &str) -> Option<bool> {
        self.scalars.get(key)?.as_bool()
    }

    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        number(self.scalars.get(key)?)
    }

    pub(crate) fn count(&self, key: &str) -> Option<u32> {
        let number = self.number(key)?;
        let is_count = (0.0..=f64::from(u32::MAX)).contains(&number);
        is_count.then_some(number as u32)
    }

    /// A list of strings, which is empty if it is absent.
    pub(crate) fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.list(key).iter().filter_map(MetadataValue::as_str)
    }

    /// A list of numbers, which is empty if it is absent.
    pub(crate) fn numbers(&self, key: &str) -> impl Iterator<Item = f64> {
        self.list(key).iter().filter_map(number)
    }

    /// The id and the text of the token that has a role, such as `bos`.
    pub(crate) fn token(&self, role: &str) -> Option<(u32, &str)> {
        let with_text = |id: u32| {
            let text = self.list("tokenizer.ggml.tokens").get(id as usize)?;
            Some((id, text.as_str()?))
        };
        let stated = self.count(&format!("tokenizer.ggml.{role}_token_id"));
        stated
            .and_then(with_text)
            .or_else(|| with_text(self.default_id(role)?))
    }

    /// llama.cpp's defaults for SentencePiece. Its 11 for byte-level vocabularies is a comma in most of them.
    fn default_id(&self, role: &str) -> Option<u32> {
        match (self.text("tokenizer.ggml.model")?, role) {
            ("llama", "unknown") => Some(0),
            ("llama", "bos") => Some(1),
            ("llama", "eos") => Some(2),
            _ => None,
        }
    }

    fn list(&self, key: &str) -> &[MetadataValue] {
        self.lists.get(key).map_or(&[], Vec::as_slice)
    }
}

impl fmt::Debug for GgufHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GgufHeader")
            .field("architecture", &self.text("general.architecture"))
            .finish_non_exhaustive()
    }
}

fn number(value: &MetadataValue) -> Option<f64> {
    let unsigned = || value.as_u64().map(|number| number as f64);
    let signed = || value.as_i64().map(|number| number as f64);
    value.as_f64().or_else(unsigned).or_else(signed)
}

type HeaderInput = Take<BufReader<File>>;

/// The header, and the size that the file must have.
fn read_header(input: &mut HeaderInput) -> Result<(GgufHeader, u64), HeaderError> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    if !MAGIC.starts_with(&magic) {
        return Err(HeaderError::Foreign);
    }
    let version = read_u32(input)?;
    if !VERSIONS.contains(&version) {
        return Err(HeaderError::Version(version));
    }
    let tensors = within(read_u64(input)?, MAX_TENSORS, "tensors")?;
    let keys = within(read_u64(input)?, MAX_KEYS, "keys")?;
    let header = read_keys(input, keys)?;

    let mut weights_bytes = 0;
    for _ in 0..tensors {
        weights_bytes = weights_bytes.max(read_tensor_end(input)?);
    }
    if tensors == 0 {
        return Ok((header, 0));
    }
    let alignment = header.count("general.alignment");
    let alignment = alignment.unwrap_or(DEFAULT_ALIGNMENT).max(1);
    let weights_start = (MAX_BYTES - input.limit()).next_multiple_of(alignment.into());
    Ok((header, weights_start.saturating_add(weights_bytes)))
}

fn read_keys(input: &mut HeaderInput, count: u64) -> Result<GgufHeader, HeaderError> {
    let mut header = GgufHeader::default();
    let mut all_items = 0_u64;
    for _ in 0..count {
        let key = read_string(input)?;
        let value_type = GGUFValueType::from_u32(read_u32(input)?)?;
        if value_type != GGUFValueType::Array {
            let value = MetadataValue::read_from(input, value_type)?;
            header.scalars.insert(key, value);
            continue;
        }
        let item_type = GGUFValueType::from_u32(read_u32(input)?)?;
        if item_type == GGUFValueType::Array {
            return Err(HeaderError::Damaged("it has a list of lists".to_owned()));
        }
        let length = read_u64(input)?;
        all_items = within(all_items.saturating_add(length), MAX_LIST_ITEMS, "items")?;
        let items = (0..length).map(|_| MetadataValue::read_from(input, item_type));
        header.lists.insert(key, items.collect::<Result<_, _>>()?);
    }
    Ok(header)
}

/// Where a tensor ends among the weights. One of an unknown type counts as empty.
fn read_tensor_end(input: &mut HeaderInput) -> Result<u64, HeaderError> {
    let _name = read_string(input)?;
    let dimensions = within(read_u32(input)?.into(), MAX_DIMENSIONS, "dimensions")?;
    let mut elements = 1_u64;
    for _ in 0..dimensions {
        elements = elements.saturating_mul(read_u64(input)?);
    }
    let tensor_type = GGUFTensorType::from_u32(read_u32(input)?).ok();
    let bytes = tensor_type.and_then(|known| known.checked_calculate_size(elements));
    Ok(read_u64(input)?.saturating_add(bytes.unwrap_or(0)))
}

fn read_string(input: &mut HeaderInput) -> Result<String, HeaderError> {
    let value = MetadataValue::read_from(input, GGUFValueType::String)?;
    Ok(value.as_str().unwrap_or_default().to_owned())
}

fn within(count: u64, limit: u64, unit: &'static str) -> Result<u64, HeaderError> {
    if count > limit {
        return Err(HeaderError::Limit { limit, unit });
    }
    Ok(count)
}
