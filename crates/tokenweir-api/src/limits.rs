//! The most that a request may ask for. A refusal names the limit that was passed.

use crate::{ApiError, Result};

/// One stated limit.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    /// The most that is accepted.
    max: usize,
    /// What is counted.
    unit: &'static str,
}

/// Nesting of the whole body.
pub(crate) const JSON_DEPTH: Limit = Limit {
    max: 120,
    unit: "levels of JSON nesting",
};
/// Keys and values in the whole body. Each takes far more memory than its shortest spelling.
pub(crate) const JSON_VALUES: Limit = Limit {
    max: 2_000_000,
    unit: "JSON keys and values",
};
/// The same in the arguments of all the calls in a history.
pub(crate) const ARGUMENT_VALUES: Limit = Limit {
    max: 2_000_000,
    unit: "JSON keys and values in the arguments of calls",
};
/// Nesting of the JSON text of one schema.
pub(crate) const SCHEMA_DEPTH: Limit = Limit {
    max: 100,
    unit: "levels of schema nesting",
};
/// Tools on offer, those inside namespaces included.
pub(crate) const TOOLS: Limit = Limit {
    max: 5_000,
    unit: "tools",
};
/// Times that a history adds or removes a tool. One item can do so for thousands.
pub(crate) const TOOL_CHANGES: Limit = Limit {
    max: 50_000,
    unit: "additions and removals of tools",
};
/// The length of a tool's name.
pub(crate) const TOOL_NAME_BYTES: Limit = Limit {
    max: 256,
    unit: "bytes in a tool's name",
};
/// Stop sequences.
pub(crate) const STOP_SEQUENCES: Limit = Limit {
    max: 256,
    unit: "stop sequences",
};
/// The length of one stop sequence.
pub(crate) const STOP_SEQUENCE_BYTES: Limit = Limit {
    max: 1_024,
    unit: "bytes in a stop sequence",
};
/// `stop_token_ids`.
pub(crate) const STOP_TOKEN_IDS: Limit = Limit {
    max: 256,
    unit: "stop token ids",
};
/// Entries of `logit_bias`.
pub(crate) const LOGIT_BIASES: Limit = Limit {
    max: 16_384,
    unit: "logit biases",
};
/// `allowed_token_ids`, which can name a large vocabulary whole.
pub(crate) const ALLOWED_TOKEN_IDS: Limit = Limit {
    max: 300_000,
    unit: "allowed token ids",
};
/// `bad_words`.
pub(crate) const BAD_WORDS: Limit = Limit {
    max: 128,
    unit: "bad words",
};
/// The length of one of them.
pub(crate) const BAD_WORD_BYTES: Limit = Limit {
    max: 256,
    unit: "bytes in a bad word",
};
/// The suffix times the prompts of a batch, since each prompt gets a copy.
pub(crate) const SUFFIX_BYTES_IN_ALL: Limit = Limit {
    max: 16 << 20,
    unit: "bytes of suffix for all prompts",
};
/// The prompt's tokens that a reply repeats for all its choices, each with its likeliest tokens.
pub(crate) const SHOWN_PROMPT_TOKENS: Limit = Limit {
    max: 2_000_000,
    unit: "prompt tokens and top logprobs to repeat in the reply",
};
/// `item_reference`s in the input of a response.
pub(crate) const ITEM_REFERENCES: Limit = Limit {
    max: 10_000,
    unit: "item references",
};
/// The items of a stored conversation and the parts of their content, which is more than a body can hold.
pub(crate) const ITEMS_AND_PARTS: Limit = Limit {
    max: 1_000_000,
    unit: "items and content parts in a conversation",
};
/// Items that one request adds to a conversation, each of which is a row in the store.
pub(crate) const ITEMS_ADDED_AT_ONCE: Limit = Limit {
    max: 1_000,
    unit: "items to add to a conversation at once",
};
/// A conversation's `metadata`, which every request that continues it holds.
pub(crate) const METADATA_PAIRS: Limit = Limit {
    max: 16,
    unit: "pairs",
};
/// The length of one of its keys.
pub(crate) const METADATA_KEY_CHARACTERS: Limit = Limit {
    max: 64,
    unit: "characters in a key",
};
/// The length of one of its values.
pub(crate) const METADATA_VALUE_CHARACTERS: Limit = Limit {
    max: 512,
    unit: "characters in a value",
};
/// Each `compaction` item is compared with all that comes before it.
pub(crate) const COMPARED_HISTORY_BYTES: Limit = Limit {
    max: 256 << 20,
    unit: "bytes of history before all compaction items",
};
/// `n`, times the prompts of a batch.
pub(crate) const CHOICES: Limit = Limit {
    max: 128,
    unit: "choices",
};
/// `n` times the length of all stop sequences, since each choice has its own search for them.
pub(crate) const STOP_BYTES_IN_ALL: Limit = Limit {
    max: 256 << 10,
    unit: "bytes of stop sequences for all choices",
};
/// `n` times the length of the prompt, since an engine is sent it for each choice.
pub(crate) const PROMPT_TOKENS_IN_ALL: Limit = Limit {
    max: 16 << 20,
    unit: "prompt tokens for all choices",
};
/// `top_logprobs`.
pub(crate) const TOP_LOGPROBS: Limit = Limit {
    max: 20,
    unit: "top logprobs",
};

impl Limit {
    pub(crate) fn check(self, count: usize) -> Result<()> {
        if count > self.max {
            return Err(ApiError::invalid(format!(
                "over the limit of {} {}",
                self.max, self.unit
            )));
        }
        Ok(())
    }
}
