//! The flags of the store.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use jiff::{Span, SpanRelativeTo};
use tokenweir_store::{Location, Settings, Store};

use crate::server::http::parse_seconds;

#[derive(clap::Args)]
#[command(next_help_heading = "Stored responses")]
pub(crate) struct StoreConfig {
    /// Where responses are kept: sqlite:PATH, postgres://USER:PASSWORD@HOST/DATABASE, or none [default:
    /// tokenweir/responses.db in the user's data folder]
    // Text, since clap would quote a value that it refused, password and all.
    #[arg(
        long,
        env = "TOKENWEIR_STORE",
        value_name = "URL",
        hide_env_values = true
    )]
    store: Option<String>,

    /// How long a response is kept after it ends, and a conversation after its last change: seconds, or a time such as 12h or 7d
    #[arg(long, env = "TOKENWEIR_STORE_TTL", value_name = "TIME", default_value = "30d", value_parser = parse_time)]
    store_ttl: Duration,

    /// The size past which the oldest responses and conversations are removed before their time
    #[arg(long, env = "TOKENWEIR_STORE_MAX_BYTES", value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u64).range(1 << 20..))]
    store_max_bytes: Option<u64>,
}

impl StoreConfig {
    pub(crate) async fn open(&self) -> Result<Option<Store>> {
        let location = match self.store.as_deref() {
            Some("none") => return Ok(None),
            Some(url) => url.parse(),
            None => Location::in_data_folder(),
        };
        let location = location.context("cannot tell where the store is (see --store)")?;
        let mut settings = Settings::default();
        settings.retention = self.store_ttl;
        settings.max_bytes = self.store_max_bytes;
        let store = Store::open(&location, settings).await;
        let store =
            store.with_context(|| format!("cannot open the store {location} (see --store)"))?;
        tracing::info!(%location, "storing responses");
        Ok(Some(store))
    }
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || {
        text.parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()
    };
    let time = parse_seconds(text)
        .ok()
        .or_else(with_unit)
        .filter(|time| !time.is_zero());
    time.ok_or("expected a number of seconds, or a time such as 90m, 12h or 30d")
}
