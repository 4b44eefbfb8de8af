//! The one loop from an engine's tokens to an API's events, streamed or not, with a connection or without.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokenweir_api::{Api, ApiError, Reply};
use tokenweir_engine::Step;
use tokio::task::coop;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::explanation::LiveExplanation;
use super::generations::Generations;
use super::interruption::Interruption;
use super::keeper::TurnKeeper;
use super::silence::Silence;
use crate::server::catalog::ServedModel;
use crate::server::http::Caller;
use crate::server::telemetry::{AnswerOutcome, Meter};

/// How much of the buffer for events is kept between writes.
const KEPT_BUFFER_BYTES: usize = 16 << 10;

/// A reply in the making. It moves on only while it is read, and dropping it aborts its generations.
pub(crate) struct Answer<A: Api> {
    model: Arc<ServedModel>,
    reply: Reply<A>,
    generations: Generations,
    phase: AnswerPhase,
    events: Vec<u8>,
    explanation: Option<Box<LiveExplanation>>,
    keeper: Option<Box<TurnKeeper>>,
    silence: Silence,
    interruption: Interruption,
    meter: Meter,
    span: Span,
    caller: Caller,
}

enum AnswerPhase {
    Generating,
    /// Only the last events are left to write.
    Over(Result<(), ApiError>),
    /// Nothing was generated. Some APIs' clients expect to be told why in a stream.
    Refused(ApiError),
}

/// What an answer gives its reader. One that is not streamed gives only its end.
pub(crate) enum AnswerUpdate {
    /// Whole server-sent events.
    Events(Bytes),
    /// The last update.
    End(AnswerEnd),
}

/// The last events of an answer, in two parts so that the terminal one can wait for a store.
pub(crate) struct AnswerEnd {
    /// Those that end the open blocks.
    pub(crate) closing: Bytes,
    /// What tells the client that the reply is over, and how.
    pub(crate) terminal: Bytes,
    pub(crate) result: Result<(), ApiError>,
}

impl AnswerEnd {
    pub(crate) fn events(&self) -> Bytes {
        [&*self.closing, &*self.terminal].concat().into()
    }
}

/// Starting, which the generator does.
impl<A: Api> Answer<A> {
    pub(super) fn new(
        model: Arc<ServedModel>,
        caller: Caller,
        reply: Reply<A>,
        meter: Meter,
        interruption: Interruption,
        keep_alive: Duration,
    ) -> Self {
        Self {
            model,
            reply,
            generations: Generations::default(),
            phase: AnswerPhase::Generating,
            events: Vec::new(),
            explanation: None,
            keeper: None,
            silence: Silence::new(keep_alive),
            interruption,
            meter,
            span: Span::current(),
            caller,
        }
    }

    pub(super) fn explain(&mut self, explanation: LiveExplanation) {
        self.explanation = Some(Box::new(explanation));
    }

    pub(super) fn generate(&mut self, generations: Generations, keeper: Option<TurnKeeper>) {
        self.generations = generations;
        self.keeper = keeper.map(Box::new);
        if let Some(keeper) = &self.keeper {
            keeper.prepare(&mut self.reply);
        }
    }

    /// Gives the error back to be an HTTP status, unless it is to end a stream.
    pub(super) fn refuse(&mut self, error: ApiError) -> Result<(), ApiError> {
        self.generations = Generations::default();
        self.phase = AnswerPhase::Refused(error.clone());
        self.meter.note_refusal(&error);
        if self.reply.streams_refusal(&error) {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Starts the generations, and waits up to `timeout` for the engine's refusal. A later one ends the reply as a
    /// failure.
    pub(super) async fn open(&mut self, timeout: Duration) -> Result<(), ApiError> {
        let accepted = poll_fn(|cx| match self.interruption.poll(cx) {
            Poll::Ready(error) => Poll::Ready(Err(error)),
            Poll::Pending => self.generations.poll_accepted(cx),
        });
        if let Ok(Err(error)) = tokio::time::timeout(timeout, accepted).await {
            self.refuse(error)?;
        }
        if let AnswerPhase::Generating = self.phase {
            self.meter.start();
        }
        self.reply.start(&mut self.events);
        Ok(())
    }
}

/// Reading, which the routes do.
impl<A: Api> Answer<A> {
    /// Waits for all the events that there are, or for the end. Nothing is lost if the wait is given up.
    pub(crate) async fn next_update(&mut self) -> AnswerUpdate {
        poll_fn(|cx| self.poll_update(cx)).await
    }

    /// All the events of a streamed answer.
    pub(crate) fn into_events(self) -> impl Stream<Item = Bytes> {
        let mut open = Some(self);
        stream::poll_fn(move |cx| {
            let Some(answer) = &mut open else {
                return Poll::Ready(None);
            };
            Poll::Ready(Some(match ready!(answer.poll_update(cx)) {
                AnswerUpdate::Events(events) => events,
                AnswerUpdate::End(end) => {
                    open = None;
                    end.events()
                }
            }))
        })
    }

    /// The body of an answer that is not streamed.
    pub(crate) async fn into_body(mut self) -> Result<Vec<u8>, ApiError> {
        loop {
            if let AnswerUpdate::End(end) = self.next_update().await {
                return end.result.map(|()| self.reply.body());
            }
        }
    }

    /// Makes a failure of an end that was held back, as when it could not be stored. A refusal stays what it is.
    pub(crate) fn fail_instead(&mut self, end: &mut AnswerEnd, error: ApiError) {
        if let AnswerPhase::Refused(_) = self.phase {
            return;
        }
        self.reply.fail(&error, &mut self.events);
        end.terminal = self.take_events();
        end.result = Err(error);
        self.phase = AnswerPhase::Over(end.result.clone());
    }

    /// Cancelling this token makes the answer's next update its end. A shutdown's deadline cancels it too.
    pub(crate) fn cancellation(&self) -> CancellationToken {
        self.interruption.token().clone()
    }

    pub(crate) fn take_explanation(&mut self) -> Option<Box<LiveExplanation>> {
        self.explanation.take()
    }

    /// Once it has ended: what a store needs for a later request to extend its ids, if it is to be extended.
    pub(crate) fn ids_to_store(&self) -> Option<Vec<u8>> {
        self.keeper.as_ref()?.ids_to_store()
    }

    pub(crate) fn reply(&self) -> &Reply<A> {
        &self.reply
    }
}

/// The loop.
impl<A: Api> Answer<A> {
    fn poll_update(&mut self, cx: &mut Context<'_>) -> Poll<AnswerUpdate> {
        while self.events.is_empty() {
            let result = match &self.phase {
                AnswerPhase::Generating => {
                    ready!(self.poll_generations(cx));
                    continue;
                }
                AnswerPhase::Over(result) => result.clone(),
                AnswerPhase::Refused(error) => Err(error.clone()),
            };
            return Poll::Ready(AnswerUpdate::End(self.end(result)));
        }
        if let Some(explanation) = &mut self.explanation {
            self.events.splice(..0, explanation.take_events());
        }
        Poll::Ready(AnswerUpdate::Events(self.take_events()))
    }

    fn poll_generations(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // An engine that is always ahead must not keep the thread from its other connections.
        let turn = ready!(coop::poll_proceed(cx));
        if let Err(error) = ready!(self.poll_steps(cx)) {
            self.generations = Generations::default();
            self.phase = AnswerPhase::Over(Err(error));
        }
        turn.made_progress();
        Poll::Ready(())
    }

    fn poll_steps(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ApiError>> {
        if let Poll::Ready(error) = self.interruption.poll(cx) {
            return Poll::Ready(Err(error));
        }
        let mut progress = Poll::Pending;
        for choice in 0..self.generations.len() {
            if let Poll::Ready(step) = self.generations.poll_step(choice, cx)? {
                self.decode(choice, step)?;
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

    fn decode(&mut self, choice: usize, step: Step) -> Result<(), ApiError> {
        self.meter
            .note_tokens(choice, &step.tokens, self.model.vocabulary());
        if let Some(explanation) = &mut self.explanation {
            explanation.note(&step.tokens, step.finish);
        }
        if let Some(worker) = step.worker {
            self.meter.note_worker(worker);
        }
        if let Some(prompt_tokens) = step.prompt_tokens {
            self.reply.note_prompt_tokens(prompt_tokens);
        }
        if let Some(cached_tokens) = step.cached_tokens {
            self.reply.note_cached_tokens_of(choice, cached_tokens);
        }
        if let Some(logprobs) = step.prompt_logprobs {
            self.reply
                .note_prompt_logprobs(choice, &logprobs, &mut self.events);
        }
        let has_ended = self
            .reply
            .push(choice, step.tokens, step.finish, &mut self.events);
        if has_ended {
            self.generations.end(choice);
            if let Some(keeper) = &mut self.keeper {
                keeper.remember(choice, &self.reply);
            }
            if self.reply.is_complete() {
                self.meter.note_last_token();
                self.phase = AnswerPhase::Over(Ok(()));
            }
        }
        self.reply.check_tool_choice()
    }

    fn end(&mut self, result: Result<(), ApiError>) -> AnswerEnd {
        self.reply.break_off(&mut self.events);
        if let Some(keeper) = &mut self.keeper {
            keeper.remember_all(&self.reply);
        }
        let closing = self.take_events();
        match &result {
            Ok(()) => self.reply.finish(&mut self.events),
            Err(error) => self.reply.fail(error, &mut self.events),
        }
        AnswerEnd {
            closing,
            terminal: self.take_events(),
            result,
        }
    }

    fn take_events(&mut self) -> Bytes {
        let events = Bytes::copy_from_slice(&self.events);
        self.events.clear();
        self.events.shrink_to(KEPT_BUFFER_BYTES);
        self.silence.restart();
        events
    }
}

impl<A: Api> Drop for Answer<A> {
    fn drop(&mut self) {
        let result = match &self.phase {
            AnswerPhase::Over(result) => Some(result),
            AnswerPhase::Refused(error) => Some(&Err(error.clone())),
            AnswerPhase::Generating => None,
        };
        if let Some(keeper) = &mut self.keeper {
            keeper.remember_all(&self.reply);
            keeper.record(&self.caller, &self.reply, AnswerOutcome::of(result));
        }
        self.span.in_scope(|| self.meter.end(&self.reply, result));
        let usage = self.reply.usage();
        let tokens = usage.prompt_tokens + usage.output_tokens;
        let has_started = self.meter.has_started();
        self.caller
            .settle_tokens(if has_started { tokens } else { 0 });
    }
}
