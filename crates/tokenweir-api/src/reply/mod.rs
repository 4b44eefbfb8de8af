//! A reply in the making: an engine's steps in, an API's bytes out.

mod choice;
mod delivered;
mod encoder;
mod logprobs;
mod raw;
mod tally;

use std::sync::Arc;

use choice::{ChoiceDecoder, ChoiceSettings};
use delivered::DeliveredChoice;
pub(crate) use encoder::{BlockDelta, DeltaField, Encoder, ReplyPiece};
pub(crate) use logprobs::{ScoredToken, TokenLogprob};
pub(crate) use raw::{PromptReport, Shown, TokenReport};
pub use tally::Tally;
use tokenweir_core::{Block, Finish, FinishReason, Lexicon, Output};
use tokenweir_types::{Logprobs, Token};

use crate::{Api, ApiError, ErrorKind, Request, Result, ToolChoice};

/// The token counts of a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The size of the prompt, or of all of a batch, counted once however many choices there are.
    pub prompt_tokens: usize,
    /// Those of the prompt that the engine had cached.
    pub cached_tokens: usize,
    /// Those generated for all choices, markers too, less any after a stop sequence.
    pub output_tokens: usize,
    /// Those of the output that gave text to the reasoning.
    pub reasoning_tokens: usize,
}

/// Decodes each choice's tokens and encodes them for the API `A`.
///
/// Call [`start`](Self::start), then [`push`](Self::push) until every choice has ended, then [`finish`](Self::finish);
/// or end it at any point with [`fail`](Self::fail) or [`cancel`](Self::cancel). If the request is streamed, these
/// append whole server-sent events to `out`. If it is not, they append nothing, and [`body`](Self::body) is the reply.
pub struct Reply<A> {
    api: A,
    settings: ChoiceSettings,
    choices: Vec<ChoiceDecoder>,
    prompt_tokens: usize,
    /// At least one. Each has an equal share of the choices.
    prompts: Vec<ReplyPrompt>,
    awaits_prompt_logprobs: bool,
    reports_tokens: bool,
    tool_choice: ToolChoice,
    broke_tool_choice: bool,
    /// For each choice, if outputs are kept.
    delivered: Vec<DeliveredChoice>,
}

#[derive(Default)]
struct ReplyPrompt {
    /// Empty unless the reply was told them, and shows them.
    ids: Arc<[u32]>,
    cached_tokens: Option<usize>,
}

impl<A: Api> Reply<A> {
    /// A reply to a request, with the encoder that was read beside it. `prompt` is the prompt's text, or its end.
    pub fn new(
        api: A,
        request: &Request,
        lexicon: &Lexicon,
        prompt: &str,
        prompt_tokens: usize,
    ) -> Self {
        let settings = ChoiceSettings {
            lexicon: lexicon.clone(),
            stop_token_ids: request.overrides.stop_token_ids.clone(),
            top_logprobs: request.overrides.logprobs.map(|top| top.0 as usize),
            ignores_end: request.options.ignore_end,
            shown: request.shown,
        };
        let choices = (0..request.choices)
            .map(|_| ChoiceDecoder::new(&settings, &request.options, prompt))
            .collect();
        let has_all_logprobs = request.shown.all_logprobs && settings.top_logprobs.is_some();
        let mut reply = Self {
            api,
            settings,
            choices,
            prompt_tokens,
            prompts: vec![ReplyPrompt::default()],
            awaits_prompt_logprobs: request.overrides.prompt_logprobs.is_some(),
            reports_tokens: request.shown.token_ids || has_all_logprobs,
            tool_choice: request.constraint.tool_choice.clone(),
            broke_tool_choice: false,
            delivered: Vec::new(),
        };
        if reply.reports_tokens {
            reply.keep_tokens();
        }
        reply
    }

    /// Gives it the ids of the request's prompt, or of each of a batch, before [`start`](Self::start).
    #[doc(hidden)]
    pub fn set_prompts<'a>(&mut self, prompts: impl IntoIterator<Item = &'a Arc<[u32]>>) {
        self.prompts.clear();
        self.prompt_tokens = 0;
        for ids in prompts {
            self.prompt_tokens += ids.len();
            let shown_ids = self.settings.shown.has_prompt().then(|| ids.clone());
            self.prompts.push(ReplyPrompt {
                ids: shown_ids.unwrap_or_default(),
                cached_tokens: None,
            });
        }
        assert!(!self.prompts.is_empty(), "a reply has a prompt");
    }

    /// Has each choice keep its [`tokens`](Self::tokens). Call it before the first [`push`](Self::push).
    #[doc(hidden)]
    pub fn keep_tokens(&mut self) {
        self.choices.iter_mut().for_each(ChoiceDecoder::keep_tokens);
    }

    /// The output of a choice so far, if it is [kept](Self::keep_tokens). Once the choice has ended these are the
    /// tokens that count: the one that ended it too, and none after a stop sequence.
    #[doc(hidden)]
    pub fn tokens(&self, choice: usize) -> &[Token] {
        self.choices[choice].tokens()
    }

    /// Refuses the request, in place of [`start`](Self::start). The error comes back to be sent with its HTTP status,
    /// unless the API's clients expect it as a stream, which is then whole in `out`.
    pub fn refuse(&mut self, error: ApiError, out: &mut Vec<u8>) -> Result<()> {
        if !self.streams_refusal(&error) {
            return Err(error);
        }
        self.start(out);
        self.fail(&error, out);
        Ok(())
    }

    /// Whether the API's clients expect this refusal as the end of a stream, and not as an HTTP status.
    #[doc(hidden)]
    pub fn streams_refusal(&self, error: &ApiError) -> bool {
        self.api.streams_refusal(error)
    }

    /// Opens the reply.
    pub fn start(&mut self, out: &mut Vec<u8>) {
        if self.settings.shown.has_prompt() && !self.awaits_prompt_logprobs {
            (0..self.choices.len()).for_each(|choice| self.report_prompt(choice, &[], out));
        }
        self.api.start(&self.usage(), out);
    }

    /// Takes the logprobs of a choice's prompt from its second token on, before the choice's first tokens.
    #[doc(hidden)]
    pub fn note_prompt_logprobs(
        &mut self,
        choice: usize,
        logprobs: &[Logprobs],
        out: &mut Vec<u8>,
    ) {
        if self.awaits_prompt_logprobs {
            self.report_prompt(choice, logprobs, out);
        }
    }

    fn report_prompt(&mut self, choice: usize, logprobs: &[Logprobs], out: &mut Vec<u8>) {
        let prompt = PromptReport {
            ids: &self.prompts[self.prompt_of(choice)].ids,
            logprobs,
            speller: self.settings.speller(),
        };
        self.api.prompt(choice, prompt, out);
    }

    fn prompt_of(&self, choice: usize) -> usize {
        choice * self.prompts.len() / self.choices.len()
    }

    fn report_tokens(&mut self, choice: usize, out: &mut Vec<u8>) {
        let tokens = self.choices[choice].take_unreported();
        if !tokens.is_empty() {
            let report = self.settings.speller().report(tokens);
            self.api.tokens(choice, &report, out);
        }
    }

    /// Takes all the tokens that are waiting for a choice, and the engine's reason if they are its last. Adjacent
    /// deltas among them go out as one event.
    ///
    /// Returns whether the choice has ended. A stop sequence ends it before the engine does: abort the generation then.
    #[must_use = "a generation whose choice has ended must be aborted"]
    pub fn push(
        &mut self,
        choice: usize,
        tokens: impl IntoIterator<Item = Token>,
        finish: Option<Finish>,
        out: &mut Vec<u8>,
    ) -> bool {
        let send = |piece: ReplyPiece<'_>| {
            if let ReplyPiece::Start(Block::Call(name)) = &piece {
                self.broke_tool_choice |= !self.tool_choice.allows(name);
            }
            self.api.piece(choice, piece, out);
            if let Some(delivered) = self.delivered.get_mut(choice) {
                delivered.add(piece, self.api.last_call_id());
            }
        };
        let outcome = self.choices[choice].push(tokens, finish, &self.settings, send);
        if self.reports_tokens {
            self.report_tokens(choice, out);
        }
        if let Some(outcome) = outcome {
            self.broke_tool_choice |=
                self.tool_choice.forces_call() && outcome.reason == FinishReason::Stop;
            if !self.broke_tool_choice {
                self.api.end_choice(choice, &outcome, out);
            }
        }
        self.choices[choice].has_ended()
    }

    /// Whether the output so far keeps to the request's tool choice. If not, [`fail`](Self::fail) the reply: an engine
    /// may ignore a grammar without a word.
    pub fn check_tool_choice(&self) -> Result<()> {
        let problem = "the model did not make the call that `tool_choice` demands; the engine may have ignored the grammar";
        if self.broke_tool_choice {
            Err(ApiError::new(ErrorKind::Engine, problem))
        } else {
            Ok(())
        }
    }

    /// Notes the engine's count of a prompt whose images it has expanded. Do so before noting its cached tokens.
    #[doc(hidden)]
    pub fn note_prompt_tokens(&mut self, tokens: u32) {
        self.prompt_tokens = self.prompt_tokens.max(tokens as usize);
    }

    /// Notes how much of the prompt an engine had cached. The first report counts, since later choices find the prompt
    /// that the first one left.
    pub fn note_cached_tokens(&mut self, tokens: u32) {
        self.note_cached_tokens_of(0, tokens);
    }

    /// The same for the prompt of one choice, in a batch.
    #[doc(hidden)]
    pub fn note_cached_tokens_of(&mut self, choice: usize, tokens: u32) {
        let prompt = self.prompt_of(choice);
        self.prompts[prompt]
            .cached_tokens
            .get_or_insert(tokens as usize);
    }

    /// Whether every choice has ended.
    pub fn is_complete(&self) -> bool {
        self.choices.iter().all(ChoiceDecoder::has_ended)
    }

    /// Ends the reply. A choice that is still open ends as if it had reached its token limit.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        for choice in 0..self.choices.len() {
            let _ended = self.push(choice, [], Some(Finish::Length), out);
        }
        self.api.finish(&self.usage(), out);
    }

    /// Ends the reply with the API's error event. What was sent stays, and its open block ends as cut off.
    ///
    /// It may follow a [`finish`](Self::finish) whose output was held back, as when a response could not be stored, and
    /// then takes its place.
    pub fn fail(&mut self, error: &ApiError, out: &mut Vec<u8>) {
        self.break_off(out);
        self.api.fail(error, &self.usage(), out);
    }

    /// Ends the open blocks as cut off, so that [`fail`](Self::fail) writes nothing but the reply's last event.
    #[doc(hidden)]
    pub fn break_off(&mut self, out: &mut Vec<u8>) {
        for (index, choice) in self.choices.iter_mut().enumerate() {
            choice.break_off(&self.settings, |piece| self.api.piece(index, piece, out));
        }
    }

    /// Ends the reply as cancelled, in the manner of [`fail`](Self::fail).
    pub fn cancel(&mut self, out: &mut Vec<u8>) {
        self.fail(
            &ApiError::new(ErrorKind::Cancelled, "the response was cancelled"),
            out,
        );
    }

    /// Breaks a silence. Tokens may come and yield no output, so go by when `out` last grew.
    pub fn keep_alive(&mut self, out: &mut Vec<u8>) {
        self.api.keep_alive(out);
    }

    /// The counts so far.
    pub fn usage(&self) -> Usage {
        let ledgers = || self.choices.iter().map(ChoiceDecoder::ledger);
        let cached = self
            .prompts
            .iter()
            .filter_map(|prompt| prompt.cached_tokens);
        Usage {
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.prompt_tokens.min(cached.sum()),
            output_tokens: ledgers().map(|ledger| ledger.tokens()).sum(),
            reasoning_tokens: ledgers().map(|ledger| ledger.reasoning_tokens()).sum(),
        }
    }

    /// What the decoder has done so far, for each choice.
    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.choices.iter().map(ChoiceDecoder::tally)
    }

    /// The JSON body of a finished reply that is not streamed. In Responses it is the current `Response` object at any
    /// time, streamed or not.
    pub fn body(&self) -> Vec<u8> {
        let mut body = Vec::new();
        self.api.body(&mut body);
        body
    }

    /// Has each choice keep its [`output`](Self::output). Call it before the first [`push`](Self::push).
    #[doc(hidden)]
    pub fn keep_outputs(&mut self) {
        self.delivered = vec![DeliveredChoice::default(); self.choices.len()];
    }

    /// What the client has been sent of a choice, with the ids of its calls, if that is [kept](Self::keep_outputs).
    #[doc(hidden)]
    pub fn output(&self, choice: usize) -> Option<(&Output, &[String])> {
        let delivered = self.delivered.get(choice)?;
        Some((&delivered.output, &delivered.call_ids))
    }

    /// The encoder.
    pub fn api(&self) -> &A {
        &self.api
    }
}
