//! Starts answers.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_api::{Api, ApiError, Reply, Request};
use tokio_util::sync::CancellationToken;

use super::answer::Answer;
use super::constraint;
use super::explanation::LiveExplanation;
use super::interruption::Interruption;
use super::keeper::TurnKeeper;
use super::plan::plan_generations;
use crate::server::catalog::{ServedModel, ServedPrompt};
use crate::server::http::{Admitted, Caller};
use crate::server::media;
use crate::server::telemetry::{Meter, ModelSpan, Telemetry};

/// What all answers share, whatever their model.
pub(crate) struct Generator {
    telemetry: Arc<Telemetry>,
    cut_off: CancellationToken,
    keep_alive: Duration,
}

/// What a route decides for an answer.
#[derive(Clone, Copy, Default)]
pub(crate) struct AnswerOptions {
    /// It starts without waiting for the engine to accept it.
    pub(crate) is_background: bool,
    /// The events of a [`LiveExplanation`] go out among the API's.
    pub(crate) is_explained: bool,
}

impl Generator {
    pub(crate) fn new(
        telemetry: Arc<Telemetry>,
        cut_off: CancellationToken,
        keep_alive: Duration,
    ) -> Self {
        Self {
            telemetry,
            cut_off,
            keep_alive,
        }
    }

    /// Makes a request's prompt and plans its generations. Nothing reaches the engine yet.
    pub(crate) fn prepare<A: Api>(
        &self,
        model: &Arc<ServedModel>,
        admitted: Admitted<(Request, A)>,
        options: AnswerOptions,
    ) -> Result<Answer<A>, ApiError> {
        let Admitted {
            caller,
            permit,
            body: (request, api),
        } = admitted;
        permit.compute(|| self.assemble(model, caller, request, api, options))
    }

    /// Starts the generations. An error from here can still be an HTTP status.
    pub(crate) async fn open<A: Api>(
        &self,
        answer: &mut Answer<A>,
        options: AnswerOptions,
    ) -> Result<(), ApiError> {
        let timeout = if options.is_background {
            Duration::ZERO
        } else {
            self.keep_alive
        };
        answer.open(timeout).await
    }

    /// If spans are exported, the engine's are to lie under this one.
    fn start_span(
        &self,
        model: &ServedModel,
        caller: &mut Caller,
        request: &Request,
        prompt: &ServedPrompt<'_>,
    ) -> Option<ModelSpan> {
        let spans = self.telemetry.spans.as_ref()?;
        let is_chat = prompt.lineage.is_some();
        let operation = if is_chat { "chat" } else { "text_completion" };
        let mut span = spans.start_model(operation, model.name(), caller.trace());
        span.note_request(
            request,
            &request.sampling(model.model().sampling_defaults(), 0),
        );
        caller.set_trace(span.context());
        Some(span)
    }

    fn assemble<A: Api>(
        &self,
        model: &Arc<ServedModel>,
        mut caller: Caller,
        mut request: Request,
        api: A,
        options: AnswerOptions,
    ) -> Result<Answer<A>, ApiError> {
        let prompts = model.prompts(&caller, &mut request)?;
        // The prompts of a batch have no markers, so the first stands for all in how the output is read.
        let prompt = &prompts[0];
        self.telemetry.metrics.count_history_mends(&prompt.mends);
        media::tell_of_prompt(&caller, prompt);
        let steering = constraint::steer(caller.owner(), &mut request, prompt)?;
        let span = self.start_span(model, &mut caller, &request, prompt);
        let records_logprobs = self.telemetry.records_logprobs();
        let generations = plan_generations(
            model,
            &caller,
            &request,
            &prompts,
            &steering,
            records_logprobs,
        );
        let mut reply = Reply::new(
            api,
            &request,
            &prompt.format.lexicon,
            &prompt.text,
            prompt.ids.len(),
        );
        reply.set_prompts(prompts.iter().map(|prompt| &prompt.ids));
        let generations = generations.and_then(|generations| {
            caller.reserve_tokens(reply.usage().prompt_tokens)?;
            Ok(generations)
        });
        let usage = &self.telemetry.metrics.usage;
        let mut meter = Meter::new(
            &self.telemetry,
            usage.series(model.name(), caller.key().name()),
            caller.arrived(),
            request.choices,
            &prompt.text,
        );
        if let Some(lineage) = &prompt.lineage {
            meter.note_history(lineage.report.clone());
        }
        if let Some(span) = span {
            meter.fill_span(span);
        }
        let interruption = Interruption::new(&self.cut_off);
        let mut answer = Answer::new(
            model.clone(),
            caller,
            reply,
            meter,
            interruption,
            self.keep_alive,
        );
        if options.is_explained {
            answer.explain(LiveExplanation::new(
                &request,
                prompt,
                model.model().tokenizer(),
            ));
        }
        match generations {
            Ok(generations) => {
                let keeper = TurnKeeper::new(model, &self.telemetry, request, prompts);
                answer.generate(generations, keeper);
            }
            Err(error) => answer.refuse(error)?,
        }
        Ok(answer)
    }
}
