//! The files that `--record` writes: a JSON line for each answer. `docs/reference/recording.md` describes their format.
//!
//! A line leaves out what an earlier line of its file has, and never depends on another file. So any file can be deleted.

mod options;
mod read;
mod trajectories;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokenweir_core::{Options, Vocabulary};

pub(crate) use self::read::TurnLog;
pub(crate) use self::trajectories::trajectories;
pub(crate) use self::write::TurnLogWriter;

/// A later release that changes what a key means writes a higher one, and still reads this.
const VERSION: u32 = 1;

const FILE_PREFIX: &str = "turns-";
const FILE_SUFFIX: &str = ".jsonl";

/// About what a line takes in memory beyond its ids.
const TURN_OVERHEAD: usize = 1024;

/// A line of a file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RecordedTurn {
    pub(crate) version: u32,
    pub(crate) id: String,
    pub(crate) request_id: String,
    pub(crate) choice: usize,
    pub(crate) time: String,
    pub(crate) model: String,
    /// A digest of the API key.
    pub(crate) owner: String,
    pub(crate) rollout: Option<String>,
    pub(crate) history: String,
    /// The conversation's turn before it.
    pub(crate) parent: Option<String>,
    pub(crate) fallback: Option<String>,
    pub(crate) outcome: String,
    pub(crate) finish: Option<String>,
    /// Each call's status, and then its mends.
    pub(crate) calls: Vec<String>,
    /// How many images the prompt has placeholders for.
    pub(crate) images: usize,
    /// How the prompt begins, before `prompt_ids`.
    pub(crate) base: Option<SharedStart>,
    pub(crate) prompt_ids: Vec<u32>,
    pub(crate) output_ids: Vec<u32>,
    pub(crate) logprobs: Vec<Option<f32>>,
    /// The places in `output_ids` of those that no engine reported.
    pub(crate) made_up: Vec<usize>,
    /// There is none if it is the base's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) decoding: Option<Arc<DecodingSetup>>,
}

/// The first ids of another turn's prompt and output.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharedStart {
    pub(crate) turn: String,
    pub(crate) tokens: usize,
}

/// A turn with all that its line may leave out.
#[derive(Default)]
pub(crate) struct WholeTurn {
    pub(crate) line: RecordedTurn,
    pub(crate) prompt: Arc<[u32]>,
    pub(crate) decoding: Arc<DecodingSetup>,
    /// Other turns that the prompt begins as, the best first.
    pub(crate) bases: Vec<SharedStart>,
}

impl WholeTurn {
    pub(crate) fn bytes(&self) -> usize {
        TURN_OVERHEAD + size_of_val(&*self.prompt) + 3 * size_of_val(&*self.line.output_ids)
    }
}

/// All that it takes to read an output again as it was read.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct DecodingSetup {
    /// The model's name on the hub, or its folder.
    pub(crate) checkpoint: String,
    /// From [`digest_vocabulary`].
    pub(crate) vocabulary: String,
    /// The text of a format file.
    pub(crate) format: String,
    pub(crate) stop_token_ids: Vec<u32>,
    #[serde(with = "options")]
    pub(crate) options: Options,
}

/// Tells whether ids mean to one tokenizer what they did to another.
pub(crate) fn digest_vocabulary(vocabulary: &Vocabulary) -> String {
    let mut hasher = blake3::Hasher::new();
    for bytes in (0..vocabulary.len() as u32).map(|id| vocabulary.bytes(id)) {
        hasher
            .update(&(bytes.len() as u32).to_le_bytes())
            .update(bytes);
    }
    hasher.finalize().to_hex()[..16].to_owned()
}

/// The recorded files of a folder, the oldest first.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if name.starts_with(FILE_PREFIX) && name.ends_with(FILE_SUFFIX) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
