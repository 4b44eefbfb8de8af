//! A request in no API's shape.

use tokenweir_core::{Options, Vocabulary};
use tokenweir_grammar::Constraint;
use tokenweir_types::{Conversation, Sampling};

use crate::read::SamplingOverrides;
use crate::{ApiError, Result, limits};

/// What every API's body is read into.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The model that was named, or else the server's.
    pub model: String,
    /// What the prompt is made from.
    pub input: Input,
    /// Whether a text gets the tokens that the tokenizer adds to one, such as a first BOS.
    pub add_special_tokens: bool,
    /// How to read the output. Whoever applies a grammar sets `constrained`.
    pub options: Options,
    /// What the output must be. Tools go by the names that the model sees.
    pub constraint: Constraint,
    /// The output limit as given; see [`output_limit`](Self::output_limit).
    pub max_tokens: Option<u32>,
    /// The most tokens of reasoning in each answer. Whoever runs the engine ends the reasoning there.
    pub thinking_budget: Option<u32>,
    /// How many answers to generate: `n`, at least 1.
    pub choices: usize,
    /// Whether the reply is a stream of events.
    pub stream: bool,
    pub(crate) overrides: SamplingOverrides,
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
        limits::PROMPT_TOKENS_IN_ALL
            .check(self.choices.saturating_mul(prompt_tokens))
            .map_err(|error| error.in_field("n"))?;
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
