//! Downloads of which no error page stays in the cache.
//!
//! On its way into the cache, the library saves whatever a GET returns, whatever its status.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fs, process};

use hf_hub::{HFError, HFResult};

use crate::progress::DownloadProgress;
use crate::remote::Repository;

/// Anything larger is the file, even from a mirror that misstates its size.
const MAX_ERROR_PAGE_BYTES: u64 = 1 << 20;

pub(crate) struct Download<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) commit: String,
    pub(crate) name: String,
    pub(crate) received_bytes: Arc<AtomicU64>,
}

impl Download<'_> {
    /// It is `None` if the commit has no such file.
    pub(crate) fn to_cache(&self) -> HFResult<Option<PathBuf>> {
        let (path, stated) = match self.fetch(None) {
            Err(HFError::EntryNotFound { .. }) => return Ok(None),
            fetched => fetched?,
        };
        let size = fs::metadata(&path)?.len();
        let is_in_doubt = stated.is_some_and(|stated| stated != size || stated == 0);
        if is_in_doubt && size <= MAX_ERROR_PAGE_BYTES {
            self.replace(&path)?;
        }
        Ok(Some(path))
    }

    /// Takes a file out of the cache and fetches it into a folder, for which the library does check the status.
    fn replace(&self, path: &Path) -> HFResult<()> {
        let blob = fs::canonicalize(path)?;
        fs::remove_file(path)?;
        let _may_be_the_same_file = fs::remove_file(&blob);
        let folder = blob.with_file_name(format!(".download-{}", process::id()));
        let replaced = self.fetch(Some(folder.clone())).and_then(|(file, stated)| {
            let size = fs::metadata(&file)?.len();
            match stated {
                Some(stated @ 1..) if stated != size => {
                    let problem = format!("{size} bytes came for a file of {stated}");
                    Err(HFError::malformed_response(problem))
                }
                _ => Ok(fs::rename(file, path)?),
            }
        });
        let _may_not_exist = fs::remove_dir_all(folder);
        replaced
    }

    /// Where the file is, in the cache or else in this folder, and the size that the hub stated.
    fn fetch(&self, folder: Option<PathBuf>) -> HFResult<(PathBuf, Option<u64>)> {
        let progress = DownloadProgress::new(&self.name, self.received_bytes.clone());
        let stated_bytes = progress.stated_bytes.clone();
        let request = self.repository.download_file().filename(&self.name);
        let request = request.revision(&self.commit).maybe_local_dir(folder);
        let path = request.progress(progress).send()?;
        Ok((path, stated_bytes.get().copied()))
    }
}
