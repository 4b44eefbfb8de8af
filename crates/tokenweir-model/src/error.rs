//! What can go wrong in loading a model, and in making a prompt.

use std::path::PathBuf;

use tokenweir_core::{Format, FormatError};
use tokenweir_hub::HubError;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a base model takes no conversation, and the remedies.
pub(crate) const NO_TEMPLATE: &str = "the model has no chat template, as is usual for a base model; use \
    /v1/completions, or give a template with --chat-template FILE";

/// A model could not be loaded. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The name is neither a folder nor a model that the hub has.
    #[error("`{0}` is neither a folder nor a model on the Hugging Face hub")]
    NotFound(String),
    /// A file could not be fetched from the hub.
    #[error("cannot download `{model}`: {reason}")]
    #[non_exhaustive]
    Download {
        /// The model's name on the hub.
        model: String,
        /// What went wrong, and what may help.
        reason: String,
    },
    /// The checkpoint lacks a file that is needed.
    #[error("`{model}` has no {wanted}")]
    #[non_exhaustive]
    Missing {
        /// The checkpoint's name or folder.
        model: String,
        /// The files that were looked for.
        wanted: String,
    },
    /// A file could not be read, or does not hold what it should.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Cause,
    },
    /// The checkpoint has no chat template, and none was given.
    #[error("`{0}` has no chat template; give one with --chat-template FILE")]
    NoTemplate(String),
    /// The chat template is not valid Jinja.
    #[error("the chat template is not valid: {0}")]
    Template(String),
    /// The name is neither a file nor a built-in format.
    #[error("`{0}` is neither a file nor one of the formats: {names}", names = format_names())]
    UnknownFormat(String),
    /// A format file has a mistake.
    #[error("{} is not a valid format: {mistake}", path.display())]
    #[non_exhaustive]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        mistake: FormatError,
    },
}

fn format_names() -> String {
    Vec::from_iter(Format::all().iter().map(Format::name)).join(", ")
}

#[doc(hidden)]
impl From<HubError> for LoadError {
    fn from(error: HubError) -> Self {
        match error {
            HubError::NotFound(model) => Self::NotFound(model),
            HubError::Download { model, reason } => Self::Download { model, reason },
        }
    }
}

impl LoadError {
    pub(crate) fn file(path: impl Into<PathBuf>, cause: impl Into<Cause>) -> Self {
        Self::File {
            path: path.into(),
            cause: cause.into(),
        }
    }
}

/// A request could not be made into a prompt. Sending it again will not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PromptError {
    /// The template raised an exception, or failed on these values.
    #[error("the model's chat template refused the request: {0}")]
    Template(String),
    /// Rendering went past a limit.
    #[error("the chat template went past its limit of {limit} {unit}")]
    #[non_exhaustive]
    Limit {
        /// How many are allowed.
        limit: u64,
        /// What is counted.
        unit: &'static str,
    },
    /// The text surely has more tokens than the context, and so was not tokenized.
    #[error("the prompt has at least {fewest_tokens} tokens, where {context_length} fit")]
    #[non_exhaustive]
    TooLong {
        /// A number of tokens that it is sure to have.
        fewest_tokens: usize,
        /// How many the context holds.
        context_length: usize,
    },
    /// The last message was to be continued, but is not an assistant's text that the template shows.
    #[error("only a last message of the assistant's, without tool calls, can be continued")]
    CannotContinue,
    /// The model is a [base model](crate::LoadOptions::allow_base_model).
    #[error("{NO_TEMPLATE}")]
    NoTemplate,
    /// The tokenizer has no tokens for some of the text.
    #[error("the text cannot be tokenized: {0}")]
    Tokenizer(String),
}
