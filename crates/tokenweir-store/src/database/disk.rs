//! An SQLite file and its disk.
//!
//! SQLite writes each change to its log, and copies it into the file later. So even a removal needs free space, and a
//! log that there is no room to copy only grows. Hence new data is refused before the disk is full, and a reserve is
//! kept for when something else fills it.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fs4::FileExt;
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr, SqlitePool};

use crate::{Error, Result};

const LARGEST_RESERVE: u64 = 8 << 20;
const EMPTY_THE_LOG: &str = "PRAGMA wal_checkpoint(TRUNCATE)";
/// The `auto_vacuum` of a file that can shrink step by step.
const INCREMENTAL: i64 = 2;

pub(crate) struct Disk {
    path: PathBuf,
    reserve: PathBuf,
    reserve_bytes: u64,
    writer: SqlitePool,
}

/// The free space that writes need. What they write is in the log and in the file at once.
#[derive(Clone, Copy)]
pub(super) struct Room {
    bytes: u64,
    /// A new response leaves more free, so that those under way can still end.
    is_for_new_response: bool,
}

impl Room {
    pub(super) fn to_write(bytes: u64) -> Self {
        Self::to_end(bytes, 0)
    }

    /// Enough to end the response too.
    pub(super) fn to_begin(bytes: u64) -> Self {
        Self {
            bytes: 4 * bytes,
            is_for_new_response: true,
        }
    }

    /// An ending writes its turn's row anew, and overwrites the old one through the log.
    pub(super) fn to_end(bytes: u64, input_bytes: u64) -> Self {
        Self {
            bytes: 2 * bytes + 3 * input_bytes,
            is_for_new_response: false,
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            is_for_new_response: self.is_for_new_response || other.is_for_new_response,
        }
    }
}

struct PageUsage {
    page_bytes: u64,
    used_pages: u64,
    free_pages: u64,
    can_shrink: bool,
}

/// SQLite would let every user of the machine read the conversations.
pub(super) fn create_private(path: &Path) -> Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(Error::file(folder))?;
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::file(path)(error)),
        _ => Ok(()),
    }
}

impl Disk {
    pub(super) fn new(path: &Path, writer: SqlitePool) -> Result<Self> {
        let path = fs::canonicalize(path).map_err(Error::file(path))?;
        let total = fs4::total_space(&path).map_err(Error::file(&path))?;
        let mut reserve = path.clone();
        reserve.as_mut_os_string().push("-reserve");
        Ok(Self {
            path,
            reserve,
            reserve_bytes: LARGEST_RESERVE.min(total / 8),
            writer,
        })
    }

    /// Refuses writes that would leave too little room for removals. A mere change of state is always tried.
    pub(super) async fn check_room(&self, room: Room) -> Result<()> {
        let headroom = u64::from(room.is_for_new_response) * self.reserve_bytes / 2;
        let needed = room.bytes + self.reserve_bytes + headroom;
        if room.bytes == 0 || self.has_room(needed) {
            return Ok(());
        }
        self.execute(EMPTY_THE_LOG).await?;
        let usage = self.usage().await?;
        if self.has_room(needed.saturating_sub(usage.free_pages * usage.page_bytes)) {
            Ok(())
        } else {
            Err(Error::Full)
        }
    }

    /// Whether removals should give their space back without delay.
    pub(crate) fn is_nearly_full(&self) -> bool {
        !self.has_room(4 * self.reserve_bytes)
    }

    /// Whether so many bytes are free, beside the reserve's. A file system that tells no size is taken to have room.
    fn has_room(&self, bytes: u64) -> bool {
        let needed = bytes + self.missing_reserve();
        self.reserve_bytes == 0
            || !fs4::available_space(&self.path).is_ok_and(|available| available < needed)
    }

    fn missing_reserve(&self) -> u64 {
        let held = fs::metadata(&self.reserve).map_or(0, |reserve| reserve.len());
        self.reserve_bytes.saturating_sub(held)
    }

    pub(crate) fn release_reserve(&self) {
        let _may_be_gone_already = fs::remove_file(&self.reserve);
    }

    fn restore_reserve(&self) -> Result<()> {
        if self.missing_reserve() == 0 || !self.has_room(self.reserve_bytes) {
            return Ok(());
        }
        File::create(&self.reserve)
            .and_then(|reserve| reserve.allocate(self.reserve_bytes))
            .map_err(Error::file(&self.reserve))
    }

    /// Rewrites a file that cannot shrink yet, if it holds at most `most_bytes` and there is room for the copy. No
    /// other write is made meanwhile.
    pub(crate) async fn make_shrinkable(&self, most_bytes: u64) -> Result<()> {
        let usage = self.usage().await?;
        let bytes = usage.used_pages * usage.page_bytes;
        if usage.can_shrink || bytes > most_bytes || !self.has_room(2 * bytes) {
            return Ok(());
        }
        self.execute("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            .await?;
        self.checkpoint().await
    }

    /// Returns the file's unused pages to the file system, a few at a time so that other writes get their turn.
    pub(crate) async fn give_space_back(&self) -> Result<()> {
        const QUICKLY_REWRITTEN_BYTES: u64 = 128 << 20;
        let usage = self.usage().await?;
        if usage.can_shrink {
            // Each page that is moved goes through the log.
            let step = (self.reserve_bytes / 4 / usage.page_bytes).max(16);
            for _ in 0..usage.free_pages.div_ceil(step) {
                self.checkpoint().await?;
                self.execute(AssertSqlSafe(format!("PRAGMA incremental_vacuum({step})")))
                    .await?;
            }
        } else if usage.free_pages > 0 {
            self.make_shrinkable(QUICKLY_REWRITTEN_BYTES).await?;
        }
        self.checkpoint().await?;
        self.restore_reserve()
    }

    /// Copies the log into the file. Emptying the log too has to wait for readers, so that is only for a lack of space.
    async fn checkpoint(&self) -> Result<()> {
        self.execute(if self.is_nearly_full() {
            EMPTY_THE_LOG
        } else {
            "PRAGMA wal_checkpoint(PASSIVE)"
        })
        .await
    }

    async fn usage(&self) -> Result<PageUsage> {
        let query = sqlx::query_as(
            "SELECT page_size, page_count, freelist_count, auto_vacuum
             FROM pragma_page_size, pragma_page_count, pragma_freelist_count, pragma_auto_vacuum",
        );
        let row = query.fetch_one(&self.writer).await;
        let (page_bytes, pages, free_pages, auto_vacuum): (u64, u64, u64, i64) =
            row.map_err(Error::database)?;
        Ok(PageUsage {
            page_bytes,
            used_pages: pages.saturating_sub(free_pages),
            free_pages,
            can_shrink: auto_vacuum == INCREMENTAL,
        })
    }

    async fn execute(&self, script: impl SqlSafeStr) -> Result<()> {
        let result = self.writer.execute(script.into_sql_str()).await;
        result.map(drop).map_err(Error::database)
    }
}
