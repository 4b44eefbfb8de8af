//! A request in no API's shape.

use tokenweir_core::{Options, Vocabulary};
use tokenweir_grammar::Constraint;
use tokenweir_types::{Conversation, Sampling};

use crate::read::SamplingOverrides;
use crate::reply::Shown;
use crate::{ApiError, IgnoredField, Result, limits};

/// What every API's body is read into.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The model that was named, or else the server's.
    pub model: String,
    /// What the prompt is made from.
    pub input: Input,
    /// The other prompts of a batch. Each prompt in turn has an equal share of the choices.
    #[doc(hidden)]
    pub further_inputs: Vec<Input>,
    /// The text after the gap that the output is to fill. Each input is then a text, and comes before that gap.
    #[doc(hidden)]
    pub suffix: Option<String>,
    /// How a prompt is cut to size, once it is ids.
    pub truncation: Option<PromptTruncation>,
    /// The token ids that a store has kept for each response that the conversation begins with, in the server's encoding.
    #[doc(hidden)]
    pub stored_ids: Vec<std::sync::Arc<[u8]>>,
    /// Whether a text gets the tokens that the tokenizer adds to one, such as a first BOS.
    pub add_special_tokens: bool,
    /// How to read the output. Whoever applies a grammar sets `constrained`.
    pub options: Options,
    /// What the output must be. Tools go by the names that the model sees.
    pub constraint: Constraint,
    /// The field that gave the answer its shape, if that is one of an engine's and not the API's own.
    #[doc(hidden)]
    pub shape_field: Option<&'static str>,
    /// The output limit as given; see [`output_limit`](Self::output_limit).
    pub max_tokens: Option<u32>,
    /// The most tokens of reasoning in each answer. Whoever runs the engine ends the reasoning there.
    pub thinking_budget: Option<u32>,
    /// How many answers to generate: `n` for each prompt, at least 1.
    pub choices: usize,
    /// Whether the reply is a stream of events.
    pub stream: bool,
    /// Lower goes first. The default is 0.
    pub priority: i32,
    /// Requests may share cached prefixes only if theirs are equal.
    pub cache_salt: Option<String>,
    /// The fields that have no effect, to tell the client of.
    pub ignored_fields: Vec<IgnoredField>,
    pub(crate) overrides: SamplingOverrides,
    pub(crate) shown: Shown,
}

/// What `truncate_prompt_tokens` asks for.
#[derive(Clone, Copy, Debug)]
pub struct PromptTruncation {
    /// `None` is as many as fit.
    pub(crate) tokens: Option<u32>,
    pub(crate) kept: KeptEnd,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum KeptEnd {
    First,
    Last,
}

impl PromptTruncation {
    /// The most tokens to keep. With no count of its own, it leaves room for `max_tokens`, up to half the context.
    pub fn limit(self, max_tokens: Option<u32>, context_length: u32) -> u32 {
        let for_output = max_tokens
            .unwrap_or(u32::MAX)
            .min(context_length / 2)
            .max(1);
        self.tokens
            .unwrap_or(context_length.saturating_sub(for_output))
    }

    /// The part of a prompt to keep.
    pub fn kept(self, prompt: &[u32], max_tokens: Option<u32>, context_length: u32) -> &[u32] {
        let count = prompt
            .len()
            .min(self.limit(max_tokens, context_length) as usize);
        match self.kept {
            KeptEnd::First => &prompt[..count],
            KeptEnd::Last => &prompt[prompt.len() - count..],
        }
    }
}

/// What a prompt is made from. These are all the ways, since a caller that skipped one would have no prompt.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// Messages, for the chat template. The output is read in the model's format.
    Conversation(Conversation),
    /// Text, to be tokenized as it is. The output is read with no markers.
    Text(String),
    /// Token ids. The output is read with no markers.
    Ids(Vec<u32>),
}

impl Request {
    /// Lets more ids end the output.
    #[doc(hidden)]
    pub fn stop_at(&mut self, ids: impl IntoIterator<Item = u32>) {
        self.overrides.stop_token_ids.extend(ids);
    }

    /// The field that asks for the logprobs of the prompt, if one does.
    #[doc(hidden)]
    pub fn prompt_logprobs_field(&self) -> Option<&'static str> {
        let asked_for_itself = self.shown.prompt_logprobs.is_some();
        let field = if asked_for_itself {
            "prompt_logprobs"
        } else {
            "echo"
        };
        self.overrides.prompt_logprobs.and(Some(field))
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        [&self.input].into_iter().chain(&self.further_inputs)
    }

    /// The sampling settings of one choice: the request's, laid over the model's defaults.
    pub fn sampling(&self, defaults: &Sampling, choice: usize) -> Sampling {
        let mut sampling = self.overrides.over(defaults);
        // With one seed, all choices would be the same.
        sampling.seed = sampling.seed.map(|seed| seed.wrapping_add(choice as u64));
        sampling
    }

    /// The most tokens to generate: the request's limit, lowered to the room that the prompt leaves. It is an error if
    /// the prompt leaves none, or is too long for so many choices.
    pub fn output_limit(&self, prompt_tokens: usize, context_length: u32) -> Result<u32> {
        let context = context_length as usize;
        if prompt_tokens >= context {
            return Err(ApiError::prompt_too_long(
                prompt_tokens,
                context.min(prompt_tokens.saturating_sub(1)),
            ));
        }
        let tokens_in_all = self.choices.saturating_mul(prompt_tokens);
        limits::PROMPT_TOKENS_IN_ALL
            .check(tokens_in_all)
            .map_err(|error| error.in_field("n"))?;
        if self.shown.has_prompt() {
            let per_token = 1 + self.overrides.prompt_logprobs.unwrap_or(0) as usize;
            limits::SHOWN_PROMPT_TOKENS.check(tokens_in_all * per_token)?;
        }
        Ok(self
            .max_tokens
            .unwrap_or(u32::MAX)
            .min(context_length - prompt_tokens as u32))
    }

    /// Refuses a request that names a token id beyond the vocabulary, which can bring an engine down.
    pub fn check_ids(&self, vocabulary: &Vocabulary) -> Result<()> {
        let prompt = if let Input::Ids(ids) = &self.input {
            ids.as_slice()
        } else {
            &[]
        };
        let largest_ids = [
            ("prompt", prompt.iter().max()),
            (
                "logit_bias",
                self.overrides.logit_bias.iter().map(|(id, _)| id).max(),
            ),
            ("stop_token_ids", self.overrides.stop_token_ids.iter().max()),
            (
                "allowed_token_ids",
                self.overrides.allowed_token_ids.iter().max(),
            ),
        ];
        for (field, largest) in largest_ids {
            if let Some(id) = largest.filter(|&&id| id as usize >= vocabulary.len()) {
                let problem = format!(
                    "token id {id} is beyond the model's {} tokens",
                    vocabulary.len()
                );
                return Err(ApiError::invalid(problem).in_field(field));
            }
        }
        Ok(())
    }
}
