//! How tokens are to be drawn from a model, and the tokens that come back.

/// Sampling settings, with every value settled. The default is neutral: the model's own distribution.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 1 is off.
    pub top_p: f32,
    /// 0 is off.
    pub top_k: u32,
    /// 0 is off.
    pub min_p: f32,
    /// Subtracted from the logit of each token already generated. 0 is off.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each time it was generated. 0 is off.
    pub frequency_penalty: f32,
    /// Scales the logits of the tokens in the prompt and the output. 1 is off.
    pub repetition_penalty: f32,
    /// Makes the draw repeatable.
    pub seed: Option<u64>,
    /// Added to the logits of these ids.
    pub logit_bias: Vec<(u32, f32)>,
    /// No token that would end the output is drawn before this many.
    pub min_tokens: u32,
    /// The model's end-of-turn tokens do not end the output.
    pub ignore_eos: bool,
    /// Further ids that end the output.
    pub stop_token_ids: Vec<u32>,
    /// Report each token's logprob, and those of this many likeliest tokens.
    pub logprobs: Option<u32>,
    /// The same for the tokens of the prompt.
    pub prompt_logprobs: Option<u32>,
    /// The only ids that may be drawn. Empty is off.
    pub allowed_token_ids: Vec<u32>,
    /// Words that the output may not have as whole tokens, with or without a space before them.
    pub bad_words: Vec<String>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_p: 1.0,
            top_k: 0,
            min_p: 0.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            seed: None,
            logit_bias: Vec::new(),
            min_tokens: 0,
            ignore_eos: false,
            stop_token_ids: Vec::new(),
            logprobs: None,
            prompt_logprobs: None,
            allowed_token_ids: Vec::new(),
            bad_words: Vec::new(),
        }
    }
}

/// One generated token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id.
    pub id: u32,
    /// Its logprobs, if they were asked for.
    pub logprobs: Option<Box<Logprobs>>,
    /// What came just before it, if the engine lost those ids.
    pub lost: Option<Box<LostTokens>>,
    /// No engine reported it: it is a forced closer, or an end token that the engine left out.
    #[doc(hidden)]
    pub is_made_up: bool,
}

impl Token {
    /// A token with nothing lost before it.
    pub fn new(id: u32, logprobs: Option<Logprobs>) -> Self {
        Self {
            id,
            logprobs: logprobs.map(Box::new),
            lost: None,
            is_made_up: false,
        }
    }
}

impl From<u32> for Token {
    fn from(id: u32) -> Self {
        Self::new(id, None)
    }
}

/// The model's own logprobs at one position, before temperature.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    /// That of the token drawn.
    pub logprob: f32,
    /// The likeliest ids with theirs, likeliest first.
    pub top: Vec<(u32, f32)>,
}

/// Tokens that an engine reported only as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostTokens {
    /// How many there were.
    pub count: u32,
    /// Their bytes.
    pub bytes: Vec<u8>,
}
