//! What the decoder made of each token, as one value that the terminal, `--json` and the page all show.

mod explainer;
mod pieces;
mod prompt;
mod record;
mod recorded;
mod report;
mod terminal;
#[cfg(test)]
mod tests;
mod unoffered;

use serde::Serialize;
use serde_json::Value;
use tokenweir_core::Lexicon;
use tokenweir_model::{Model, PromptError};

pub(crate) use self::explainer::Explainer;
pub(crate) use self::prompt::prompt_parts;
pub(crate) use self::recorded::RecordedExplanation;
pub(crate) use self::terminal::{harmless, harmless_json};
use crate::case::Case;

#[derive(Debug, Serialize)]
pub(crate) struct Explanation {
    format: String,
    tokens: Vec<ExplainedToken>,
    reasoning: String,
    content: String,
    calls: Vec<ExplainedCall>,
    finish_reason: &'static str,
    matched_stop: Option<String>,
    /// The tools that the output calls and the request lacks. A call to one may have been read as content.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unoffered_tools: Vec<String>,
    /// A line for a case file, which expects the result above.
    case: Value,
    /// Whether `tokenweir parse` passes that line. A case is text, and ids can tell the decoder more.
    case_passes: bool,
}

/// What the decoder got in one push: a token, or without an id a piece of text.
#[derive(Debug, Default, Serialize)]
pub(crate) struct ExplainedToken {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u32>,
    /// Given if they are not whole characters.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprob: Option<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top_logprobs: Vec<ExplainedAlternative>,
    parts: Vec<TokenPart>,
}

#[derive(Debug, Serialize)]
struct ExplainedAlternative {
    id: u32,
    text: String,
    logprob: f32,
}

/// A stretch of one token that has one fate.
#[derive(Debug, Serialize)]
struct TokenPart {
    /// A character that is cut belongs to the part that ends it.
    text: String,
    #[serde(flatten)]
    fate: Fate,
    /// What its field got for it, if not its own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    sent_as: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_until: Option<HeldUntil>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mends: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "became", rename_all = "snake_case")]
enum Fate {
    Reasoning,
    Content,
    Name { call: usize },
    Arguments { call: usize },
    Dropped { why: &'static str },
}

/// What let the decoder decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum HeldUntil {
    /// The end of the output.
    End,
    /// The token with this index.
    #[serde(untagged)]
    Token(usize),
}

#[derive(Debug, Serialize)]
struct ExplainedCall {
    name: String,
    arguments: String,
    status: &'static str,
    mends: Vec<&'static str>,
}

impl TokenPart {
    fn sent(&self) -> &str {
        self.sent_as.as_ref().unwrap_or(&self.text)
    }
}

impl Explanation {
    /// Explains a case's chunks. A lone one is cut into short pieces, so that what is held back shows.
    pub(crate) fn of_text(lexicon: &Lexicon, case: &Case) -> Self {
        let mut explainer = Explainer::new(lexicon, &case.options, &case.prompt);
        match case.chunks.as_slice() {
            [text] => pieces::cut(text).for_each(|piece| explainer.push_text(piece)),
            chunks => chunks.iter().for_each(|chunk| explainer.push_text(chunk)),
        }
        explainer.finish(case.finish)
    }

    /// Explains a case's text in the tokens that the model's tokenizer gives it.
    pub(crate) fn of_tokenized(model: &Model, case: &Case) -> Result<Self, PromptError> {
        Ok(Self::of_ids(
            model.lexicon(),
            case,
            &model.tokenizer().encode(&case.chunks.concat())?,
        ))
    }

    /// Explains these ids in place of the case's text.
    pub(crate) fn of_ids(lexicon: &Lexicon, case: &Case, ids: &[u32]) -> Self {
        let mut explainer = Explainer::new(lexicon, &case.options, &case.prompt);
        ids.iter().for_each(|&id| explainer.push_token(&id.into()));
        explainer.finish(case.finish)
    }
}
