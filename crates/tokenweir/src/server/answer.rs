//! The one loop from an engine's tokens to an API's events, streamed or not, with a connection or without.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokenweir_api::{Api, ApiError, Reply, Request};
use tokenweir_engine::Step;
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_util::sync::WaitForCancellationFutureOwned;
use tracing::Span;

use super::admission::{Caller, shutting_down};
use super::generations::Generations;
use super::meter::Meter;
use super::witness::Witness;
use super::{Server, constraint};

/// How much of the buffer for events is kept between writes.
const KEPT_BUFFER_BYTES: usize = 16 << 10;

/// A reply in the making. Dropping it aborts its generations.
///
/// [`prepare`](Self::prepare) it, [`open`](Self::open) it, take [`next_events`](Self::next_events) until there are
/// none, and [`close`](Self::close) it. A reply that is not streamed goes the same way and has no events.
pub(super) struct Answer<A: Api> {
    reply: Reply<A>,
    pub(super) witness: Option<Box<Witness>>,
    generations: Generations,
    phase: Phase,
    events: Vec<u8>,
    silence: Silence,
    cut_off: Pin<Box<WaitForCancellationFutureOwned>>,
    meter: Meter,
    span: Span,
}

enum Phase {
    Generating,
    /// Only the last events are left to write.
    Over(Result<(), ApiError>),
    /// The request was refused in a stream, which is written to its end.
    Refused,
}

impl<A: Api> Answer<A> {
    /// Checks a request and makes its prompt.
    pub(super) async fn prepare(
        server: &Arc<Server>,
        caller: Caller,
        request: Request,
        api: A,
    ) -> Result<Self, ApiError> {
        server
            .admission
            .compute(caller.input_bytes, || {
                Self::new(server, caller, request, api)
            })
            .await
    }

    fn new(
        server: &Arc<Server>,
        mut caller: Caller,
        mut request: Request,
        api: A,
    ) -> Result<Self, ApiError> {
        let prompt = server.prompt(&caller, &mut request)?;
        let steering = constraint::steer(&caller.owner, &mut request, &prompt)?;
        (caller.memory, caller.turn) = (None, None);
        let (trace, cache_salt) = (caller.trace.take(), caller.owner.cache_salt());
        let mut answer = Self {
            reply: Reply::new(
                api,
                &request,
                prompt.lexicon,
                &prompt.text,
                prompt.ids.len(),
            ),
            witness: caller
                .wants_witness
                .then(|| Box::new(Witness::new(&request, &prompt))),
            generations: Generations::default(),
            phase: Phase::Generating,
            events: Vec::new(),
            silence: Silence::new(server.config.limits.keep_alive),
            // A token of its own has a lock of its own.
            cut_off: Box::pin(server.cut_off.child_token().cancelled_owned()),
            meter: Meter::new(server, caller, &request, &prompt.text),
            span: Span::current(),
        };
        match request.output_limit(prompt.ids.len(), server.context_length()) {
            Ok(max_tokens) => {
                let for_choice = |choice| {
                    let sampling = request.sampling(server.model.sampling_defaults(), choice);
                    let mut asked =
                        tokenweir_engine::Request::new(prompt.ids.clone(), max_tokens, sampling);
                    (asked.trace, asked.cache_salt) = (trace.clone(), cache_salt);
                    constraint::apply(&steering, &mut asked);
                    asked
                };
                answer.generations = Generations::new(server, (0..request.choices).map(for_choice));
            }
            Err(error) => answer.refuse(error)?,
        }
        Ok(answer)
    }

    /// Starts the generations, and waits up to `patience` for the engine's refusal, which can still be an HTTP status.
    /// A later one ends the reply as a failure.
    pub(super) async fn open(&mut self, patience: Duration) -> Result<(), ApiError> {
        let accepted = poll_fn(|cx| match self.cut_off.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Err(shutting_down())),
            Poll::Pending => self.generations.poll_accepted(cx),
        });
        if let Ok(Err(error)) = timeout(patience, accepted).await {
            self.refuse(error)?;
        }
        if let Phase::Generating = self.phase {
            self.meter.start();
            self.reply.start(&mut self.events);
        }
        Ok(())
    }

    fn refuse(&mut self, error: ApiError) -> Result<(), ApiError> {
        (self.generations, self.phase) = (Generations::default(), Phase::Refused);
        self.reply.refuse(error, &mut self.events)
    }

    /// Waits for events, and gives all that there are. Nothing is lost if the wait is given up.
    pub(super) async fn next_events(&mut self) -> Option<Bytes> {
        poll_fn(|cx| self.poll_events(cx)).await
    }

    pub(super) fn poll_events(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        while self.events.is_empty() {
            if !matches!(self.phase, Phase::Generating) {
                return Poll::Ready(None);
            }
            // An engine that is always ahead must not keep the thread from its other connections.
            let turn = ready!(coop::poll_proceed(cx));
            if let Err(error) = ready!(self.poll_progress(cx)) {
                self.interrupt(error);
            }
            turn.made_progress();
        }
        Poll::Ready(Some(self.take_events()))
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ApiError>> {
        if self.cut_off.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(shutting_down()));
        }
        let mut progress = Poll::Pending;
        for choice in 0..self.generations.len() {
            if let Poll::Ready(step) = self.generations.poll_step(choice, cx)? {
                self.decode(choice, step);
                progress = Poll::Ready(Ok(()));
            }
        }
        // Tokens may come and yield no event.
        if self.events.is_empty() && self.silence.poll_too_long(cx).is_ready() {
            self.reply.keep_alive(&mut self.events);
            progress = Poll::Ready(Ok(()));
        }
        progress
    }

    fn decode(
        &mut self,
        choice: usize,
        Step {
            tokens,
            cached_tokens,
            finish,
            ..
        }: Step,
    ) {
        self.meter.note_tokens(choice, &tokens);
        if let Some(witness) = &mut self.witness {
            witness.note(&tokens, finish);
        }
        if let Some(cached_tokens) = cached_tokens {
            self.reply.note_cached_tokens(cached_tokens);
        }
        if self.reply.push(choice, tokens, finish, &mut self.events) {
            self.generations.end(choice);
            if self.reply.is_complete() {
                self.phase = Phase::Over(Ok(()));
            }
        }
        if let Err(error) = self.reply.check_tool_choice() {
            self.interrupt(error);
        }
    }

    /// Aborts the generations, and has [`close`](Self::close) end the reply with this error.
    pub(super) fn interrupt(&mut self, error: ApiError) {
        self.generations = Generations::default();
        if !matches!(self.phase, Phase::Refused) {
            self.phase = Phase::Over(Err(error));
        }
    }

    /// Gives the events that end the reply, and whether it failed.
    ///
    /// If those of a success are withheld, as when it cannot be stored, the answer may still be interrupted and closed
    /// again.
    pub(super) fn close(&mut self) -> (Bytes, Result<(), ApiError>) {
        let Phase::Over(result) = &self.phase else {
            return (self.take_events(), Ok(()));
        };
        let result = result.clone();
        match &result {
            Ok(()) => self.reply.finish(&mut self.events),
            Err(error) => self.reply.fail(error, &mut self.events),
        }
        (self.take_events(), result)
    }

    pub(super) fn reply(&self) -> &Reply<A> {
        &self.reply
    }

    fn take_events(&mut self) -> Bytes {
        let events = Bytes::copy_from_slice(&self.events);
        self.events.clear();
        self.events.shrink_to(KEPT_BUFFER_BYTES);
        self.silence.since = Instant::now();
        events
    }
}

impl<A: Api> Drop for Answer<A> {
    fn drop(&mut self) {
        let result = if let Phase::Over(result) = &self.phase {
            Some(result)
        } else {
            None
        };
        self.span.in_scope(|| self.meter.end(&self.reply, result));
    }
}

/// The time since the last events. Its timer is set when it rings, and not for each token.
struct Silence {
    limit: Duration,
    since: Instant,
    timer: Pin<Box<Sleep>>,
}

impl Silence {
    fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: Instant::now(),
            timer: Box::pin(sleep(limit)),
        }
    }

    fn poll_too_long(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.since.elapsed() >= self.limit {
                self.since = Instant::now();
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(self.since + self.limit);
        }
    }
}
