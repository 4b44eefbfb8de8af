//! A running `tokenweir serve`, and the way to it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::process::Process;
use crate::sample::{FORMAT, MODEL};
use crate::workers::MockWorkers;

/// Only a run that fails waits this long.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) struct ServerProcess {
    pub(crate) process: Process,
    url: String,
    client: Client,
}

impl ServerProcess {
    pub(crate) async fn start(
        binary: &Path,
        workers: &MockWorkers,
        flags: &[&str],
    ) -> Result<Self> {
        let mut command = Command::new(binary);
        command.args([
            "serve",
            MODEL,
            "--format",
            FORMAT,
            "--host",
            "127.0.0.1",
            "--port",
            "0",
        ]);
        command.args(["--engine", &workers.addresses()]).args(flags);
        Self::launch(command, HeaderMap::new()).await
    }

    /// Requests are sent with this secret, unless they have another.
    pub(crate) async fn start_with_file(binary: &Path, file: &Path, secret: &str) -> Result<Self> {
        let mut command = Command::new(binary);
        command.args(["serve", "--host", "127.0.0.1", "--port", "0"]);
        command.arg("--config").arg(file);
        let authorization = format!("Bearer {secret}").parse()?;
        Self::launch(
            command,
            HeaderMap::from_iter([(AUTHORIZATION, authorization)]),
        )
        .await
    }

    /// It logs to our standard error, but nothing unless `TOKENWEIR_LOG` says otherwise.
    async fn launch(mut command: Command, headers: HeaderMap) -> Result<Self> {
        command.env(
            "TOKENWEIR_LOG",
            std::env::var("TOKENWEIR_LOG").as_deref().unwrap_or("off"),
        );
        let mut process = Process::spawn(&mut command)?;
        let greeting = process.read_line().await?;
        let url = greeting.rsplit(' ').next().unwrap_or_default().to_owned();
        let client = Client::builder()
            .no_proxy()
            .default_headers(headers)
            .pool_idle_timeout(Duration::from_secs(2))
            .build()?;
        let server = Self {
            process,
            url,
            client,
        };
        eventually(async || Ok(server.get("/health").send().await?.error_for_status()?)).await?;
        Ok(server)
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    pub(crate) fn delete(&self, path: &str) -> RequestBuilder {
        self.client.delete(format!("{}{path}", self.url))
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.url))
    }

    /// Unlike `RequestBuilder::json`, this runs code that is optimised in every profile.
    pub(crate) fn post_json(&self, path: &str, body: &Value) -> RequestBuilder {
        self.post(path)
            .header("content-type", "application/json")
            .body(body.to_string())
    }

    /// The sum of the series that start with this name, and perhaps labels.
    pub(crate) async fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.get("/metrics").send().await?.text().await?;
        let series = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("tokenweir_")?.strip_prefix(name));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values
            .reduce(|sum, value| sum + value)
            .with_context(|| format!("the server has no metric {name}"))
    }

    pub(crate) async fn has_ejected_a_worker(&self) -> Result<bool> {
        let metrics = self.get("/metrics").send().await?.text().await?;
        Ok(metrics.contains(r#"state="ejected""#))
    }

    pub(crate) async fn check_idle(&self) -> Result<()> {
        for name in ["open_requests", "worker_running"] {
            let count = self.metric(name).await?;
            ensure!(count == 0.0, "the server is not idle: {name} is {count}");
        }
        Ok(())
    }
}

/// Tries until it works, or gives the last error.
pub(crate) async fn eventually<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + REQUEST_TIMEOUT / 2;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(250)).await,
            result => return result,
        }
    }
}
