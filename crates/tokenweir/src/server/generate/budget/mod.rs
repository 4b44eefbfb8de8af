//! Thinking budgets: one output of several generations, with the reasoning's closer put between them.

mod counter;

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::{StreamExt, TryStreamExt};
use tokenweir_api::{Request, ToolChoice};
use tokenweir_core::Finish;
use tokenweir_engine::{Continuation, Generation, Step};
use tokenweir_model::Logprobs;

use self::counter::ReasoningCounter;
use crate::server::catalog::{ServedModel, ServedPrompt};

/// A model may go back into its reasoning. After this many closers, its output ends as cut off.
const MAX_CLOSERS: usize = 4;

/// How much of a prompt that came as ids is searched for the opener of its reasoning.
const PROMPT_END_TOKENS: usize = 8192;

/// Holds one choice to its request's thinking budget.
pub(super) struct ThinkingBudget {
    counter: ReasoningCounter,
    continuation: Continuation,
    calls: CallRule,
    closers: usize,
}

/// Whether a call may follow the reasoning.
#[derive(Clone, Copy)]
enum CallRule {
    Forbidden,
    Allowed,
    Forced,
}

impl ThinkingBudget {
    /// There is none if the budget could never be reached.
    pub(super) fn of(
        model: &ServedModel,
        request: &Request,
        prompt: &ServedPrompt<'_>,
        asked: &tokenweir_engine::Request,
    ) -> Option<Self> {
        let budget = request
            .thinking_budget
            .filter(|&budget| budget < asked.max_tokens)?;
        model.reasoning_end()?;
        // A prompt that came as ids has no text, which is what tells whether the reasoning is open.
        let spelled = prompt
            .text
            .is_empty()
            .then(|| spell_end(&prompt.ids, model));
        let prompt_text = spelled.as_ref().unwrap_or(&prompt.text);
        // The model reasons in its own format, even where the reply reads no markers.
        let lexicon = model.model().lexicon();
        Some(Self {
            counter: ReasoningCounter::new(budget, lexicon, &request.options, prompt_text),
            continuation: Continuation::new(asked.clone(), lexicon.vocabulary().clone()),
            calls: CallRule::of(request),
            closers: 0,
        })
    }

    /// The steps of `generation` up to the budget, then the closer, then those of a generation that goes on from there.
    pub(super) fn enforce(
        mut self,
        model: Arc<ServedModel>,
        mut generation: Generation,
    ) -> Generation {
        try_stream! {
            while let Some(mut step) = generation.try_next().await? {
                if !self.cut_at_budget(&mut step) {
                    yield step;
                    continue;
                }
                drop(generation);
                self.close_reasoning(&model, &mut step);
                let has_ended = step.finish.is_some();
                yield step;
                if has_ended {
                    break;
                }
                generation = model.engine().generate(self.continuation.next_request()?).await?;
            }
        }
        .boxed()
    }

    /// Records a step, less what lies beyond the budget. Returns whether the reasoning is to be closed after it.
    fn cut_at_budget(&mut self, step: &mut Step) -> bool {
        let cut = self.counter.find_cut(&step.tokens);
        let cut = cut.filter(|&kept| kept < step.tokens.len() || step.finish.is_none());
        if let Some(kept) = cut {
            step.tokens.truncate(kept);
            step.finish = None;
        }
        self.continuation.record(step);
        cut.is_some()
    }

    /// Adds the closer to a step, or ends the output there if no answer could follow.
    fn close_reasoning(&mut self, model: &ServedModel, step: &mut Step) {
        let end = model.reasoning_end().expect("it was there at the start");
        let ids = match (self.calls, self.closers) {
            (CallRule::Forced, _) | (CallRule::Allowed, 0) => &end.closer,
            (CallRule::Allowed | CallRule::Forbidden, _) => &end.closer_and_answer,
        };
        // Part of a closer would read as the model's own text.
        let has_room = ids.len() < self.continuation.tokens_left() as usize;
        if !has_room || self.closers == MAX_CLOSERS {
            step.finish = Some(Finish::Length);
            return;
        }
        self.closers += 1;
        for mut token in self.continuation.append(ids).tokens {
            // It was certain. Any of it that is content needs an entry among the logprobs.
            token.logprobs = Some(Box::new(Logprobs {
                logprob: 0.0,
                top: Vec::new(),
            }));
            self.counter.push(&token);
            step.tokens.push(token);
        }
    }
}

fn spell_end(prompt: &[u32], model: &ServedModel) -> String {
    let end = &prompt[prompt.len().saturating_sub(PROMPT_END_TOKENS)..];
    model.model().tokenizer().decode(end)
}

impl CallRule {
    fn of(request: &Request) -> Self {
        let tool_choice = &request.constraint.tool_choice;
        if tool_choice.forces_call() {
            Self::Forced
        } else if request.options.tools.is_empty() || *tool_choice == ToolChoice::None {
            Self::Forbidden
        } else {
            Self::Allowed
        }
    }
}
