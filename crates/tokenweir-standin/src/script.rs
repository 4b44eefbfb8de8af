//! What a mock is asked, and what it is to answer.

use std::time::Duration;

/// A request to generate, in words that are the same for every engine.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Asked {
    /// Empty for llama.cpp, which has none.
    pub request_id: String,
    /// A text is here as the mock tokenized it, and llama.cpp's marker as the image token.
    pub prompt: Vec<u32>,
    pub images: Vec<Vec<u8>>,
    pub max_tokens: u32,
    pub min_tokens: u32,
    pub stop_token_ids: Vec<u32>,
    pub ignore_eos: bool,
    /// How many top logprobs, if any logprobs.
    pub logprobs: Option<u32>,
    /// TensorRT-LLM's bad ids are here with -100.
    pub logit_bias: Vec<(u32, f32)>,
    pub seed: Option<u64>,
    /// 0 is off.
    pub top_k: u32,
    /// Temperature, `top_p`, `min_p`, and the presence, frequency and repetition penalties.
    pub settings: [Option<f32>; 6],
    /// How many top logprobs for each token of the prompt, if any logprobs.
    pub prompt_logprobs: Option<u32>,
    /// The LoRA adapters that are on. Only llama.cpp can have several.
    pub adapters: Vec<String>,
}

/// What a mock generates for one request.
#[derive(Clone, Debug)]
pub struct Script {
    /// It stops at an ending id that its engine would know, or at `max_tokens`. Running out counts as the latter.
    pub ids: Vec<u32>,
    /// How many ids go in one message, where the engine can send several.
    pub batch: usize,
    /// The time before each message.
    pub pace: Duration,
    /// How much of the prompt it claims to have cached.
    pub cached_tokens: u32,
    /// Whether the id that stopped the output is sent.
    pub sends_end_id: bool,
    /// What goes wrong, and after how many ids.
    pub fault: Option<(usize, Fault)>,
}

impl Script {
    /// These ids, one a message, as fast as they are read.
    pub fn new(ids: impl Into<Vec<u32>>) -> Self {
        Self {
            ids: ids.into(),
            batch: 1,
            pace: Duration::ZERO,
            cached_tokens: 0,
            sends_end_id: true,
            fault: None,
        }
    }

    /// The same, with a fault after this many ids.
    pub fn failing(self, after: usize, fault: Fault) -> Self {
        Self {
            fault: Some((after, fault)),
            ..self
        }
    }
}

/// A way for a generation to go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An error with this HTTP status and message, where and as the engine would report it: often after a 200.
    Error(u16, &'static str),
    /// The engine gives the generation up, as when it shuts down.
    Abort,
    /// The engine ends the output for a reason that no release has.
    UnknownFinish,
    /// The server dies: all its connections break, and its port closes. After no ids, it sends no headers either.
    Crash,
    /// The connection breaks.
    Cut,
    /// The reply ends in good order, but too soon.
    Close,
    /// A message that is not in the protocol, and then silence.
    Garbage,
    /// Silence.
    Hang,
}

/// The logprob that a mock gives a token that it generates. It is below all of [`top_logprobs`].
pub fn logprob(id: u32) -> f32 {
    -32.0 - id as f32 / 4.0
}

/// The likeliest tokens, the same at every position.
pub fn top_logprobs(count: u32) -> impl Iterator<Item = (u32, f32)> {
    (1..=count).map(|rank| (64 + rank, rank as f32 / -4.0))
}
