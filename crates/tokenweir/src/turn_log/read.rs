//! Reads recorded files back, and puts together what their lines leave out.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{RecordedTurn, VERSION, WholeTurn, files_in};

/// Turns in the order of their files and lines. Each has its decoding setup, and its base comes before it.
#[derive(Default)]
pub(crate) struct TurnLog {
    pub(super) turns: Vec<RecordedTurn>,
    places: HashMap<String, usize>,
    /// One for each line that was skipped.
    pub(crate) warnings: Vec<String>,
}

#[derive(Deserialize)]
struct LineVersion {
    version: u32,
}

impl TurnLog {
    /// Reads all the files of these folders.
    pub(crate) fn read(folders: &[PathBuf]) -> Result<Self> {
        let mut log = Self::default();
        for folder in folders {
            for path in list(folder)? {
                log.add_file(&path, &contents(&path)?)?;
            }
        }
        Ok(log)
    }

    /// The turns of the latest request that has this id and is one that `may_show` allows. A turn's own id will do too.
    pub(crate) fn find_request(
        folder: &Path,
        request_id: &str,
        may_show: impl Fn(&RecordedTurn) -> bool,
    ) -> Result<Vec<WholeTurn>> {
        let mut found: Vec<WholeTurn> = Vec::new();
        for path in list(folder)?.iter().rev() {
            let contents = contents(path)?;
            if !String::from_utf8_lossy(&contents).contains(request_id) {
                continue;
            }
            let mut log = Self::default();
            log.add_file(path, &contents)?;
            let is_sought = |turn: &&RecordedTurn| {
                [&turn.request_id, &turn.id]
                    .iter()
                    .any(|id| *id == request_id)
                    && may_show(turn)
            };
            for turn in log.turns.iter().rev().filter(is_sought) {
                // A client may give several requests one id, but the choices of one request have one time.
                if found.iter().all(|later| later.line.time == turn.time) {
                    found.insert(0, log.whole(turn));
                }
            }
            if found.first().is_some_and(|first| first.line.choice == 0) {
                break;
            }
        }
        Ok(found)
    }

    fn add_file(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let contents = contents
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(contents);
        let lines = contents.split_inclusive(|&byte| byte == b'\n').zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.trim_ascii().is_empty()) {
            let turn = serde_json::from_slice::<RecordedTurn>(line);
            let version = match &turn {
                Ok(turn) => turn.version,
                Err(_) => {
                    serde_json::from_slice(line).map_or(VERSION, |LineVersion { version }| version)
                }
            };
            let place = || format!("{}, line {number}", path.display());
            ensure!(
                version <= VERSION,
                "{} is of version {version}, which a later tokenweir wrote",
                place()
            );
            let problem = match turn {
                Ok(turn) => self.add_turn(turn).err(),
                Err(_) if !line.ends_with(b"\n") => Some("it is torn"),
                Err(_) => Some("it is no recorded turn"),
            };
            self.warnings
                .extend(problem.map(|problem| format!("skipped {}: {problem}", place())));
        }
        Ok(())
    }

    fn add_turn(&mut self, mut turn: RecordedTurn) -> Result<(), &'static str> {
        if self.places.contains_key(&turn.id) {
            return Err("it was read before");
        }
        if let Some(base) = &turn.base {
            let earlier = self
                .get(&base.turn)
                .filter(|earlier| base.tokens <= earlier.end());
            let earlier = earlier.ok_or("the line that its prompt begins in is missing")?;
            turn.decoding = turn.decoding.or(earlier.decoding.clone());
        }
        let outputs = turn.output_ids.len();
        let is_whole = turn.decoding.is_some()
            && turn.logprobs.len() == outputs
            && turn.made_up.iter().all(|&place| place < outputs);
        if !is_whole {
            return Err("its parts do not fit together");
        }
        self.places.insert(turn.id.clone(), self.turns.len());
        self.turns.push(turn);
        Ok(())
    }

    pub(super) fn get(&self, id: &str) -> Option<&RecordedTurn> {
        Some(&self.turns[*self.places.get(id)?])
    }

    /// A turn's prompt and output.
    pub(super) fn sequence(&self, turn: &RecordedTurn) -> Vec<u32> {
        let mut ids = vec![0; turn.end()];
        let (mut next, mut unfilled) = (Some(turn), turn.end());
        while let Some(turn) = next {
            let start = turn.shared_tokens().min(unfilled);
            let own = turn.prompt_ids.iter().chain(&turn.output_ids);
            ids[start..unfilled]
                .iter_mut()
                .zip(own)
                .for_each(|(id, own)| *id = *own);
            unfilled = start;
            next = turn.base.as_ref().and_then(|base| self.get(&base.turn));
        }
        ids
    }

    fn whole(&self, turn: &RecordedTurn) -> WholeTurn {
        WholeTurn {
            line: turn.clone(),
            prompt: self.sequence(turn)[..turn.output_start()].into(),
            decoding: turn.decoding.clone().unwrap_or_default(),
            bases: Vec::new(),
        }
    }
}

impl RecordedTurn {
    pub(crate) fn shared_tokens(&self) -> usize {
        self.base.as_ref().map_or(0, |base| base.tokens)
    }

    /// The length of its prompt.
    pub(super) fn output_start(&self) -> usize {
        self.shared_tokens() + self.prompt_ids.len()
    }

    /// The length of its prompt and output.
    pub(super) fn end(&self) -> usize {
        self.output_start() + self.output_ids.len()
    }
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    files_in(folder).with_context(|| format!("cannot read {}", folder.display()))
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        // A server has made room since the folder was listed.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        contents => contents.with_context(|| format!("cannot read {}", path.display())),
    }
}
