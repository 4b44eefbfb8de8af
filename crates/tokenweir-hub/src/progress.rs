//! What shows that a download goes on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A progress bar, which appears on a terminal once there is something to fetch.
pub(crate) struct DownloadProgress {
    bar: ProgressBar,
    /// Read by whoever waits for the download.
    received_bytes: Arc<AtomicU64>,
    /// The size that the hub gave before the download, or 0 if it gave none. It is unset if nothing had to be asked.
    pub(crate) stated_bytes: Arc<OnceLock<u64>>,
}

impl DownloadProgress {
    pub(crate) fn new(file: &str, received_bytes: Arc<AtomicU64>) -> Self {
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::hidden().with_style(style);
        Self {
            bar: bar.with_message(file.to_owned()),
            received_bytes,
            stated_bytes: Arc::default(),
        }
    }

    fn advance_to(&self, bytes: u64) {
        self.bar.set_position(bytes);
        self.received_bytes.store(bytes, Ordering::Relaxed);
    }
}

impl ProgressHandler for DownloadProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else {
            return;
        };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                tracing::debug!(
                    file = self.bar.message(),
                    bytes = total_bytes,
                    "downloading"
                );
                self.stated_bytes.get_or_init(|| *total_bytes);
                self.bar.set_length(*total_bytes);
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            DownloadEvent::Progress { files } => files
                .iter()
                .for_each(|file| self.advance_to(file.bytes_completed)),
            DownloadEvent::AggregateProgress {
                bytes_completed, ..
            } => self.advance_to(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}
