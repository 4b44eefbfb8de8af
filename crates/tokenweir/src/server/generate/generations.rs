//! The generations of one request, one for each choice.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokenweir_api::{ApiError, ErrorKind};
use tokenweir_engine::{EngineError, Generation, Request, Step};

use super::budget::ThinkingBudget;
use crate::server::catalog::ServedModel;

/// Dropping it aborts them all. It must be dropped after an error.
#[derive(Default)]
pub(super) struct Generations(Vec<ChoiceGeneration>);

enum ChoiceGeneration {
    Starting(BoxFuture<'static, Result<Generation, EngineError>>),
    Running(Generation),
    Ended,
}

impl Generations {
    /// Adds the next choice. Nothing reaches the engine before the first poll.
    pub(super) fn add(
        &mut self,
        model: &Arc<ServedModel>,
        request: Request,
        budget: Option<ThinkingBudget>,
    ) {
        let model = model.clone();
        let start = async move {
            let generation = model.engine().generate(request).await?;
            Ok(match budget {
                Some(budget) => budget.enforce(model, generation),
                None => generation,
            })
        };
        self.0.push(ChoiceGeneration::Starting(start.boxed()));
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Ready once the engine has accepted or refused one of them. They differ only in their seeds and prompts.
    pub(super) fn poll_accepted(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ApiError>> {
        let mut accepted = if self.0.is_empty() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        };
        for generation in &mut self.0 {
            if generation
                .poll_started(cx)
                .map_err(engine_error)?
                .is_ready()
            {
                accepted = Poll::Ready(Ok(()));
            }
        }
        accepted
    }

    pub(super) fn poll_step(
        &mut self,
        choice: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Step, ApiError>> {
        self.0[choice].poll_step(cx).map_err(engine_error)
    }

    /// Frees the engine of a choice, which then has no more steps.
    pub(super) fn end(&mut self, choice: usize) {
        self.0[choice] = ChoiceGeneration::Ended;
    }
}

impl ChoiceGeneration {
    fn poll_started(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), EngineError>> {
        if let Self::Starting(start) = self {
            *self = Self::Running(ready!(start.poll_unpin(cx))?);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, EngineError>> {
        ready!(self.poll_started(cx))?;
        let Self::Running(generation) = self else {
            return Poll::Pending;
        };
        let step = ready!(generation.poll_next_unpin(cx));
        Poll::Ready(
            step.unwrap_or_else(|| Err(EngineError::Failed("the generation broke off".into()))),
        )
    }
}

pub(crate) fn engine_error(error: EngineError) -> ApiError {
    let kind = match &error {
        // Claude Code compacts its history on these words.
        EngineError::PromptTooLong(cause) => {
            return ApiError::new(
                ErrorKind::PromptTooLong,
                format!("prompt is too long: {cause}"),
            );
        }
        EngineError::Refused(_) => ErrorKind::Invalid,
        EngineError::Unavailable(_) => ErrorKind::Unavailable,
        _ => ErrorKind::Engine,
    };
    ApiError::new(kind, error.to_string())
}
