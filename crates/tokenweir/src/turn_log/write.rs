//! Appends turns to a folder's files, and keeps those within their size.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{FILE_PREFIX, FILE_SUFFIX, RecordedTurn, VERSION, WholeTurn, files_in};

/// Deleting a file loses about one part in this many of what is recorded.
const FILES_IN_FULL_FOLDER: u64 = 8;
/// A file is read whole to find a turn in it.
const MAX_FILE_BYTES: u64 = 64 << 20;

pub(crate) struct TurnLogWriter {
    folder: PathBuf,
    max_bytes: u64,
    /// There is none after a write that failed, whose torn line must stay the file's last.
    file: Option<OpenFile>,
}

struct OpenFile {
    file: File,
    bytes: u64,
    /// Its turns, each with a digest of its decoding setup.
    turns: HashMap<String, blake3::Hash>,
}

impl TurnLogWriter {
    /// Makes the folder and a first file, so that it shows at once if that cannot be done.
    pub(crate) fn open(folder: &Path, max_bytes: u64) -> io::Result<Self> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        builder.mode(0o700);
        builder.recursive(true).create(folder)?;
        let mut writer = Self {
            folder: folder.to_owned(),
            max_bytes,
            file: None,
        };
        writer.file = Some(writer.start_file(0)?);
        Ok(writer)
    }

    pub(crate) fn append(&mut self, turn: WholeTurn) -> io::Result<()> {
        let setup = blake3::hash(&serde_json::to_vec(&turn.decoding)?);
        let line_after = |known: &_| line_of(&turn, setup, known);
        let mut line = self.file.as_ref().map(|open| line_after(&open.turns));
        line.take_if(|line| !self.has_room(line.len() as u64));
        let (line, mut open) = match line.and_then(|line| Some((line, self.file.take()?))) {
            Some(fitting) => fitting,
            None => {
                let line = line_after(&HashMap::new());
                let open = self.start_file(line.len() as u64)?;
                (line, open)
            }
        };
        self.file = None;
        open.file.write_all(&line)?;
        open.bytes += line.len() as u64;
        open.turns.insert(turn.line.id, setup);
        self.file = Some(open);
        Ok(())
    }

    fn has_room(&self, bytes: u64) -> bool {
        let open = self.file.as_ref();
        open.is_some_and(|open| open.bytes + bytes <= self.max_file_bytes())
    }

    fn max_file_bytes(&self) -> u64 {
        MAX_FILE_BYTES.min(self.max_bytes / FILES_IN_FULL_FOLDER)
    }

    /// Starts a file whose first line has so many bytes, and deletes the oldest until all of it would fit.
    fn start_file(&self, line_bytes: u64) -> io::Result<OpenFile> {
        let needed = line_bytes.max(self.max_file_bytes());
        let Some(mut room) = self.max_bytes.checked_sub(needed) else {
            return Err(io::Error::other("it is larger than --record-bytes"));
        };
        let mut files = files_in(&self.folder)?;
        // A full disk leaves one for each turn, and a restart may leave one too.
        let is_empty = |file: &mut PathBuf| fs::metadata(file).is_ok_and(|file| file.len() == 0);
        files
            .extract_if(.., is_empty)
            .try_for_each(fs::remove_file)?;
        while let Some(newest) = files.last() {
            let Some(left) = room.checked_sub(fs::metadata(newest)?.len()) else {
                break;
            };
            room = left;
            files.pop();
        }
        files.iter().try_for_each(fs::remove_file)?;

        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        let name = format!(
            "{FILE_PREFIX}{time}-{:04x}{FILE_SUFFIX}",
            rand::random::<u16>()
        );
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        options.mode(0o600);
        Ok(OpenFile {
            file: options
                .append(true)
                .create_new(true)
                .open(self.folder.join(name))?,
            bytes: 0,
            turns: HashMap::new(),
        })
    }
}

/// A turn's line, in a file that has the `known` turns.
fn line_of(
    turn: &WholeTurn,
    setup: blake3::Hash,
    known: &HashMap<String, blake3::Hash>,
) -> Vec<u8> {
    let base = turn
        .bases
        .iter()
        .find(|base| known.contains_key(&base.turn));
    let has_setup_of_base = base.is_some_and(|base| known[&base.turn] == setup);
    let line = RecordedTurn {
        version: VERSION,
        prompt_ids: turn.prompt[base.map_or(0, |base| base.tokens)..].to_vec(),
        base: base.cloned(),
        decoding: (!has_setup_of_base).then(|| turn.decoding.clone()),
        ..turn.line.clone()
    };
    let mut line = serde_json::to_vec(&line).expect("it is JSON");
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_got_no_line_do_not_pile_up() {
        let folder = tempfile::tempdir().unwrap();
        let open = || TurnLogWriter::open(folder.path(), 1 << 20).unwrap();
        open().append(WholeTurn::default()).unwrap();
        (0..5).for_each(|_| drop(open()));
        assert_eq!(files_in(folder.path()).unwrap().len(), 2);
    }
}
