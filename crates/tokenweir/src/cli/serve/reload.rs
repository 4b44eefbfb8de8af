//! Applies the file of `--config` to a running server.

use anyhow::{Error, Result};
use clap::ArgMatches;

use super::fleet::Fleet;
use super::watch::FileWatch;
use crate::cli::config::{Config, FixedSettings};
use crate::server::ServerControls;

pub(super) struct Reloader<'a> {
    pub(super) file: FileWatch,
    pub(super) flags: &'a ArgMatches,
    /// What the server was started with.
    pub(super) fixed: FixedSettings,
}

impl Reloader<'_> {
    /// Follows the file, and the models as they load and fail.
    pub(super) async fn run(mut self, fleet: &mut Fleet, controls: &mut ServerControls) -> ! {
        loop {
            tokio::select! {
                change = fleet.next_change() => change.log(),
                text = self.file.next() => {
                    let result = self.apply(text, fleet, controls).await;
                    controls.count_reload(result.is_ok());
                    if let Err(error) = result {
                        tracing::error!(error = format!("{error:#}"), "keeping the configuration as it is");
                    }
                }
            }
            controls.forget_departed();
        }
    }

    async fn apply(
        &self,
        text: Result<String, String>,
        fleet: &mut Fleet,
        controls: &mut ServerControls,
    ) -> Result<()> {
        let text = text.map_err(Error::msg)?;
        let config = Config::for_serving(self.file.path(), &text, self.flags)?;
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        let unapplied = config.fixed.keys_that_differ(&self.fixed);
        if !unapplied.is_empty() {
            let keys = unapplied.join(",");
            tracing::warn!(keys, "these settings change only with a restart");
        }
        let (models, keys) = (config.models.len(), config.keys.len());
        // The keys come first, so that no new model is served to a key that has been taken out.
        controls.set_keys(&config.server.config, &config.keys).await;
        fleet.want(config.models);
        tracing::info!(models, keys, "reloaded");
        Ok(())
    }
}
