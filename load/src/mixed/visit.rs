//! One request of one client, and whether it ended as it should.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rand::seq::IndexedRandom;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{CLIENT_TIMEOUT, MixedRun};
use crate::api::{ClientApi, Heard, HeardEnding, SseReader, text};
use crate::sample::{OutputKind, ScriptedOutput};
use crate::server::{REQUEST_TIMEOUT, eventually};

/// No more may get one request.
const MAX_WORKERS: usize = 3;

/// How a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Manner {
    Streamed,
    Whole,
    /// Every worker sends garbage halfway through.
    Doomed,
    /// Every worker that gets it dies.
    Poisonous,
    /// The client disconnects in the middle of the stream.
    LeftStreamed,
    /// The client disconnects while it waits for the body.
    LeftWhole,
    /// In the background, and read until it has ended.
    Polled,
    /// In the background, left in the middle of the stream, and followed from there.
    Resumed,
    /// In the background, and cancelled in the middle of the stream.
    Cancelled,
    /// The client stops reading a flood for less than the server's timeout.
    Paused,
    /// The client stops reading a flood for longer than that.
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum VisitOutcome {
    /// It completed, with exactly the model's text.
    Exact,
    /// The start of that text, and then the API's error.
    Error,
    /// The start of that text, and then one side closed the connection as it should.
    Cut,
    /// An error, while something that it needed was down.
    Outage,
    /// An error, after it had been to as many workers as a request may.
    Exhausted,
    Broken,
}

impl Manner {
    pub(super) const COMMON: [Self; 13] = {
        use Manner::*;
        [
            Streamed,
            Whole,
            Streamed,
            LeftStreamed,
            Streamed,
            Polled,
            Doomed,
            Streamed,
            Resumed,
            Whole,
            LeftWhole,
            Streamed,
            Cancelled,
        ]
    };
    pub(super) const FLOODED: [Self; 2] = [Self::Paused, Self::Stalled];

    /// How it should end outside an outage.
    pub(super) fn due(self) -> VisitOutcome {
        match self {
            Self::Streamed | Self::Whole | Self::Polled | Self::Resumed | Self::Paused => {
                VisitOutcome::Exact
            }
            Self::Doomed | Self::Poisonous | Self::Cancelled => VisitOutcome::Error,
            Self::LeftStreamed | Self::LeftWhole | Self::Stalled => VisitOutcome::Cut,
        }
    }

    fn kind(self) -> OutputKind {
        match self {
            Self::Streamed | Self::Whole | Self::Polled | Self::Resumed => OutputKind::Short,
            Self::Doomed => OutputKind::Doomed,
            Self::Poisonous => OutputKind::Poison,
            Self::LeftStreamed | Self::LeftWhole | Self::Cancelled => OutputKind::Endless,
            Self::Paused | Self::Stalled => OutputKind::Flood,
        }
    }

    fn is_in_background(self) -> bool {
        matches!(self, Self::Polled | Self::Resumed | Self::Cancelled)
    }

    fn is_streamed(self) -> bool {
        !matches!(self, Self::Whole | Self::LeftWhole | Self::Polled)
    }
}

pub(super) struct Visit<'a> {
    run: &'a MixedRun,
    manner: Manner,
    api: ClientApi,
    is_stored: bool,
    sample: ScriptedOutput,
    heard: Heard,
    start: Instant,
}

impl<'a> Visit<'a> {
    pub(super) fn new(run: &'a MixedRun, manner: Manner) -> Self {
        let apis = if manner.is_in_background() {
            &[ClientApi::Responses][..]
        } else {
            &ClientApi::ALL
        };
        let api = *apis.choose(&mut rand::rng()).expect("there are some");
        let is_stored =
            manner.is_in_background() || api == ClientApi::Responses && rand::random_bool(0.8);
        let sample = ScriptedOutput::nth(run.visits.fetch_add(1, Relaxed), manner.kind());
        Self {
            run,
            manner,
            api,
            is_stored,
            sample,
            heard: Heard::default(),
            start: Instant::now(),
        }
    }

    /// `previous` is the stored response that the client may continue.
    pub(super) async fn make(mut self, previous: &mut Option<String>) -> Result<VisitOutcome> {
        let mut more = json!({"stream": self.manner.is_streamed()});
        if self.is_stored {
            more["store"] = true.into();
            more["background"] = self.manner.is_in_background().into();
            more["previous_response_id"] = previous.take().into();
        }
        let request = self
            .run
            .any_replica()
            .post_json(self.api.path(), &self.api.request(self.sample, more));
        let result = timeout(REQUEST_TIMEOUT, self.converse(request))
            .await
            .unwrap_or_else(|_| Err(anyhow!("it hung")));
        if let Some(response) = self.heard.response.as_ref().filter(|_| self.is_stored) {
            self.run.receipts.keep(self.sample, response);
            *previous = (response["status"] == "completed"
                && self.sample.kind == OutputKind::Short)
                .then(|| self.id().into());
        }
        result
            .and_then(|()| self.judge())
            .with_context(|| format!("{:?} {}", self.api, self.id()))
    }

    fn judge(&self) -> Result<VisitOutcome> {
        self.heard.check_text(self.sample)?;
        let ports = self.run.workers.take_deliveries(self.sample);
        let has_repeats = HashSet::<&u16>::from_iter(&ports).len() < ports.len();
        ensure!(
            ports.len() <= MAX_WORKERS && !has_repeats,
            "it went to the workers at {ports:?}"
        );
        let outcome = match &self.heard.ending {
            Some(HeardEnding::Completed) => VisitOutcome::Exact,
            Some(HeardEnding::Failed(_)) => VisitOutcome::Error,
            None => VisitOutcome::Cut,
        };
        let failed_by_itself = self.manner == Manner::Cancelled && self.status() == "failed";
        // On a busy machine a flood may come too slowly to fill the socket in time.
        if outcome == self.manner.due() && !failed_by_itself
            || self.manner == Manner::Stalled && outcome == VisitOutcome::Exact
        {
            Ok(outcome)
        } else if outcome == VisitOutcome::Error && self.is_excused() {
            Ok(VisitOutcome::Outage)
        } else if outcome == VisitOutcome::Error && self.may_have_reached(&ports) >= MAX_WORKERS {
            Ok(VisitOutcome::Exhausted)
        } else {
            bail!(
                "it ended as {:?} after {} events, and went to the workers at {ports:?}",
                self.heard.ending,
                self.heard.events
            )
        }
    }

    /// How many workers the server must take to have had the request, given those that read it.
    fn may_have_reached(&self, readers: &[u16]) -> usize {
        let deaths = self.run.workers.deaths_since(self.start);
        readers.len() + deaths.filter(|port| !readers.contains(port)).count()
    }

    fn is_excused(&self) -> bool {
        self.run.workers_outage.excuses(self.start)
            || self.is_stored && self.run.store_outage.excuses(self.start)
    }

    async fn converse(&mut self, request: RequestBuilder) -> Result<()> {
        let wait = if self.manner == Manner::LeftWhole {
            random_time(2000)
        } else {
            REQUEST_TIMEOUT
        };
        let Ok(response) = timeout(wait, request.send()).await else {
            return Ok(());
        };
        let response = response?;
        if !self.manner.is_streamed() || !response.status().is_success() {
            self.heard.read_body(self.api, response).await?;
            return self.poll().await;
        }
        let (mut events, some) = (SseReader::new(response), rand::random_range(1..20));
        match self.manner {
            Manner::LeftStreamed => return self.read(&mut events, some).await,
            Manner::Resumed => {
                self.read(&mut events, some).await?;
                drop(events);
                return self.resume().await;
            }
            Manner::Cancelled => {
                self.read(&mut events, some).await?;
                return self.cancel(events).await;
            }
            Manner::Paused => sleep(CLIENT_TIMEOUT / 2).await,
            Manner::Stalled => {
                sleep(CLIENT_TIMEOUT * 2).await;
                let read = self.read(&mut events, u64::MAX).await;
                return read.or_else(|error| error.downcast::<reqwest::Error>().map(drop));
            }
            _ => {}
        }
        self.read(&mut events, u64::MAX).await
    }

    async fn read(&mut self, events: &mut SseReader, most: u64) -> Result<()> {
        self.heard.read_stream(self.api, events, most).await
    }

    async fn poll(&mut self) -> Result<()> {
        while self.heard.ending.is_none() {
            sleep(random_time(2000)).await;
            let response = self
                .retry(|| self.run.any_replica().get(&self.path("")))
                .await?;
            self.heard.read_body(self.api, response).await?;
        }
        Ok(())
    }

    async fn resume(&mut self) -> Result<()> {
        if self.heard.ending.is_some() {
            return Ok(());
        }
        let path = self.path(&format!(
            "?stream=true&starting_after={}",
            self.heard.events - 1
        ));
        let mut events = SseReader::new(self.retry(|| self.run.any_replica().get(&path)).await?);
        self.read(&mut events, u64::MAX).await
    }

    async fn cancel(&mut self, mut events: SseReader) -> Result<()> {
        let cancelled = self
            .retry(|| self.run.any_replica().post(&self.path("/cancel")))
            .await?;
        let cancelled: Value = cancelled.text().await?.parse()?;
        self.read(&mut events, u64::MAX).await?;
        let status = &cancelled["status"];
        ensure!(
            status == "cancelled" || status == "failed",
            "it is {status} after a cancel"
        );
        self.heard.response = Some(cancelled);
        Ok(())
    }

    /// Asks again while the store is down.
    async fn retry(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let attempt = async || {
            let start = Instant::now();
            let response = request().send().await?;
            ensure!(
                response.status() != 503 || !self.run.store_outage.excuses(start),
                "the store stays down"
            );
            Ok(response)
        };
        Ok(eventually(attempt).await?.error_for_status()?)
    }

    fn id(&self) -> &str {
        self.heard
            .response
            .as_ref()
            .map_or("", |response| text(&response["id"]))
    }

    fn status(&self) -> &str {
        let response = self.heard.response.as_ref();
        response.map_or("", |response| text(&response["status"]))
    }

    fn path(&self, end: &str) -> String {
        format!("/v1/responses/{}{end}", self.id())
    }
}

fn random_time(most_milliseconds: u64) -> Duration {
    Duration::from_millis(rand::random_range(0..most_milliseconds))
}
