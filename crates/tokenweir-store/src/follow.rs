//! Replaying a response's events, and following those still to come.

use std::time::Duration;

use async_stream::try_stream;
use futures_util::{Stream, TryStreamExt};
use memchr::memmem;
use tokenweir_api::responses::unfinished;
use tokio::time::{Instant, sleep};

use crate::database::sql;
use crate::packing::Pieces;
use crate::read::{ResponseState, abandonment};
use crate::{Error, Result, Store};

const POLL: Duration = Duration::from_millis(100);

/// Some of a response's server-sent events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NumberedEvents {
    /// One or more whole events.
    pub frames: Vec<u8>,
    /// The number of the event that follows them.
    pub next_number: u64,
}

struct Follower {
    store: Store,
    owner: String,
    id: String,
    echoes: Pieces,
    /// The number of the next event to send.
    next: i64,
    has_ended: bool,
}

impl Store {
    /// The response's server-sent events from the one numbered `first`, until its terminal event. Each item of the
    /// stream is one or more whole events.
    pub async fn follow(
        &self,
        owner: &str,
        id: &str,
        first: u64,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + Send + use<>> {
        let events = self.follow_numbered(owner, id, first).await?;
        Ok(events.map_ok(|events| events.frames))
    }

    /// The same as [`follow`](Self::follow), and tells how far the events have come.
    #[doc(hidden)]
    pub async fn follow_numbered(
        &self,
        owner: &str,
        id: &str,
        first: u64,
    ) -> Result<impl Stream<Item = Result<NumberedEvents>> + Send + use<>> {
        if !self.standing(owner, id).await?.keeps_events {
            return Err(Error::NoEvents);
        }
        let (echoes, next) = (
            self.echoes(owner, id).await?,
            first.try_into().unwrap_or(i64::MAX),
        );
        let mut follower = Follower {
            store: self.clone(),
            owner: owner.into(),
            id: id.into(),
            echoes,
            next,
            has_ended: false,
        };
        Ok(try_stream! {
            while !follower.has_ended {
                let frames = follower.read_patiently().await?;
                if !frames.is_empty() {
                    yield NumberedEvents { frames, next_number: follower.next.cast_unsigned() };
                } else if !follower.has_ended {
                    sleep(POLL).await;
                }
            }
        })
    }
}

impl Follower {
    async fn read_patiently(&mut self) -> Result<Vec<u8>> {
        let deadline = Instant::now() + self.store.shared.settings.patience;
        loop {
            match self.read().await {
                Err(error) if error.is_transient() && Instant::now() < deadline => {
                    sleep(POLL).await
                }
                result => return result,
            }
        }
    }

    async fn read(&mut self) -> Result<Vec<u8>> {
        // Read first: a response that had ended by then has all its events saved.
        let state = self.store.standing(&self.owner, &self.id).await?.state;
        let query = sql!(
            "SELECT first_number, frames FROM events WHERE response = $1 AND last_number >= $2
             ORDER BY last_number LIMIT 32",
            &self.id,
            self.next,
        );
        let runs: Vec<(i64, Vec<u8>)> = self.store.shared.database.rows(&self.owner, query).await?;
        if !runs.is_empty() {
            let packed = runs
                .iter()
                .flat_map(|(first, frames)| self.unsent(*first, frames))
                .copied()
                .collect();
            return Ok(self.echoes.unpack(packed));
        }
        let ending = match state {
            ResponseState::Abandoned { cancel_asked } => {
                self.ending_of_abandoned(cancel_asked).await?
            }
            // A removal just now would also leave no events, and must not pass for the end.
            ResponseState::Ended => self
                .store
                .standing(&self.owner, &self.id)
                .await
                .map(|_| Vec::new())?,
            ResponseState::Running => Vec::new(),
        };
        self.has_ended = state != ResponseState::Running;
        Ok(ending)
    }

    /// The end of a run of events, from the next one to send.
    fn unsent<'a>(&mut self, first: i64, frames: &'a [u8]) -> &'a [u8] {
        let mut start = 0;
        for (number, end) in (first..).zip(memmem::find_iter(frames, b"\n\n")) {
            if number < self.next {
                start = end + 2;
            } else {
                self.next = number + 1;
            }
        }
        &frames[start..]
    }

    /// It takes the next number that this client expects, since the client may have seen events that were never saved.
    async fn ending_of_abandoned(&mut self, cancel_asked: bool) -> Result<Vec<u8>> {
        let number = self.next.cast_unsigned();
        let event = if cancel_asked {
            unfinished::error_event(&abandonment(cancel_asked), number)
        } else {
            let failed = self.store.get(&self.owner, &self.id).await?;
            unfinished::failed_event(&failed, number).map_err(Error::json)?
        };
        self.next = self.next.saturating_add(1);
        Ok(event)
    }
}
