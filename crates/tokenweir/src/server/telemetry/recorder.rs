//! `--record`: hands each turn to a thread that writes it, so that no stream waits for a disk.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::oneshot;

use crate::turn_log::{TurnLogWriter, WholeTurn};

/// Turns that come while this much waits for the disk are not recorded.
const MAX_WAITING_BYTES: usize = 128 << 20;

/// A disk that hangs holds up a shutdown no longer than this.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub(super) struct RecorderConfig {
    /// Append each answer's prompt ids, output ids, logprobs and outcome to files in this folder
    #[arg(long, env = "TOKENWEIR_RECORD", value_name = "DIR")]
    record: Option<PathBuf>,

    /// The most that the recorded files take together. The oldest are deleted to make room
    #[arg(
        long,
        env = "TOKENWEIR_RECORD_BYTES",
        value_name = "BYTES",
        default_value = "1073741824"
    )]
    record_bytes: NonZero<u64>,

    /// Which turns to record
    #[arg(
        long,
        env = "TOKENWEIR_RECORD_TURNS",
        value_name = "WHICH",
        default_value = "all"
    )]
    record_turns: RecordedTurns,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum RecordedTurns {
    /// Every turn. The engine is asked for logprobs, even if the client is not sent them
    All,
    /// Those that were mended, malformed, cut off or failed
    Odd,
}

pub(crate) struct Recorder {
    pub(crate) turns: RecordedTurns,
    folder: PathBuf,
    jobs: mpsc::Sender<RecorderJob>,
    waiting_bytes: Arc<AtomicUsize>,
    unrecorded: Counter,
}

enum RecorderJob {
    Write(Box<WholeTurn>),
    /// Answered once all that came before it is written.
    Flush(oneshot::Sender<()>),
}

impl Recorder {
    /// There is none unless the config names a folder.
    pub(super) fn start(config: &RecorderConfig, unrecorded: Counter) -> Result<Option<Self>> {
        let Some(folder) = &config.record else {
            return Ok(None);
        };
        let writer = TurnLogWriter::open(folder, config.record_bytes.get());
        let writer = writer.with_context(|| format!("cannot record in {}", folder.display()))?;
        let (jobs, waiting_jobs) = mpsc::channel();
        let recorder = Self {
            turns: config.record_turns,
            folder: folder.clone(),
            jobs,
            waiting_bytes: Arc::default(),
            unrecorded,
        };
        let (waiting_bytes, unrecorded) =
            (recorder.waiting_bytes.clone(), recorder.unrecorded.clone());
        let work = move || write_turns(writer, waiting_jobs, &waiting_bytes, &unrecorded);
        thread::Builder::new().name("recorder".into()).spawn(work)?;
        Ok(Some(recorder))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn record(&self, turn: WholeTurn) {
        let has_room =
            |waiting| Some(waiting + turn.bytes()).filter(|&sum| sum <= MAX_WAITING_BYTES);
        let is_taken = self
            .waiting_bytes
            .fetch_update(Relaxed, Relaxed, has_room)
            .is_ok()
            && self.jobs.send(RecorderJob::Write(Box::new(turn))).is_ok();
        if !is_taken {
            self.unrecorded.inc();
        }
    }

    /// Waits until the turns so far are in their files.
    pub(crate) async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        _ = self.jobs.send(RecorderJob::Flush(done));
        _ = tokio::time::timeout(FLUSH_TIMEOUT, is_done).await;
    }
}

fn write_turns(
    mut writer: TurnLogWriter,
    jobs: mpsc::Receiver<RecorderJob>,
    waiting_bytes: &AtomicUsize,
    unrecorded: &Counter,
) {
    let mut is_failing = false;
    for job in jobs {
        let turn = match job {
            RecorderJob::Write(turn) => turn,
            RecorderJob::Flush(done) => {
                _ = done.send(());
                continue;
            }
        };
        waiting_bytes.fetch_sub(turn.bytes(), Relaxed);
        let written = writer.append(*turn);
        if let Err(error) = &written {
            unrecorded.inc();
            if !is_failing {
                tracing::error!(%error, "a turn could not be recorded");
            }
        }
        is_failing = written.is_err();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_takes_nothing_holds_up_no_turn_and_only_so_much_memory() {
        let (jobs, never_read) = mpsc::channel();
        let recorder = Recorder {
            turns: RecordedTurns::All,
            folder: PathBuf::new(),
            jobs,
            waiting_bytes: Arc::default(),
            unrecorded: Counter::default(),
        };
        let prompt: Arc<[u32]> = vec![0; MAX_WAITING_BYTES / 4 / 10].into();
        for _ in 0..20 {
            let prompt = prompt.clone();
            recorder.record(WholeTurn {
                prompt,
                ..WholeTurn::default()
            });
        }
        assert_eq!(
            (never_read.try_iter().count(), recorder.unrecorded.get()),
            (9, 11)
        );
    }
}
