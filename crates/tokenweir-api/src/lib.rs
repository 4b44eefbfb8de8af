//! Chat Completions, Completions, Responses and Messages, with no I/O.
//!
//! An [`Api`] reads a body into one neutral [`Request`]. A [`Reply`] then takes an engine's tokens and gives that API's
//! server-sent events, or their fold as one body:
//!
//! ```
//! use tokenweir_api::{Api, ApiError, Reply, Settings};
//! use tokenweir_core::Lexicon;
//! use tokenweir_types::Token;
//!
//! fn answer<A: Api>(body: &[u8], lexicon: &Lexicon, steps: Vec<Vec<Token>>) -> Result<Vec<u8>, ApiError> {
//!     let (request, api) = A::read(body, &Settings::new("my-model"))?;
//!     let (prompt, prompt_tokens) = ("rendered from `request.input`", 7);
//!     let mut reply = Reply::new(api, &request, lexicon, prompt, prompt_tokens);
//!     let mut events = Vec::new();
//!     reply.start(&mut events);
//!     for tokens in steps {
//!         if reply.push(0, tokens, None, &mut events) {
//!             break;
//!         }
//!     }
//!     reply.finish(&mut events);
//!     Ok(if request.stream { events } else { reply.body() })
//! }
//! ```

pub mod chat;
mod chunks;
mod completions;
mod custom;
mod error;
mod json;
mod known;
mod limits;
mod messages;
mod read;
mod reply;
mod request;
pub mod responses;
mod seal;
mod stamp;

pub use chat::stream::{Chat, ReasoningField};
pub use completions::Completions;
pub use error::{ApiError, Dialect, ErrorKind};
#[doc(hidden)]
pub use known::unread_fields;
pub use known::{IgnoreReason, IgnoredField};
pub use messages::Messages;
#[doc(hidden)]
pub use read::{KnownPart, PartKind, PartMemory, replace_lone_surrogates};
pub use reply::{Reply, Tally, Usage};
pub use request::{Input, PromptTruncation, Request};
pub use responses::stream::Responses;
pub use stamp::call_id;
pub use tokenweir_grammar::{Constraint, ResponseFormat, ToolChoice};

type Result<T> = std::result::Result<T, ApiError>;

/// One of the APIs: a reader of its requests and, as a value, the encoder of one reply, which a [`Reply`] drives.
pub trait Api: reply::Encoder + Send + Sync + Sized + 'static {
    /// Whose error bodies it uses.
    const DIALECT: Dialect;

    /// Reads a request's body.
    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)>;

    /// Gives the same, and sooner if the body repeats parts of earlier ones.
    #[doc(hidden)]
    fn read_with_memory(
        body: &[u8],
        settings: &Settings,
        _memory: Option<&dyn PartMemory>,
    ) -> Result<(Request, Self)> {
        Self::read(body, settings)
    }
}

/// What the server decides for all requests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The model of a request that names none.
    pub model: String,
    /// The name that reasoning goes out under in Chat Completions.
    pub reasoning_field: ReasoningField,
    /// The thinking budget of a conversation whose request has none.
    pub thinking_budget: Option<u32>,
    /// Whether calls are enforced in a request that does not say.
    pub enforce_calls: bool,
    /// The caller acts on [`Request::further_inputs`] and [`Request::suffix`], and gives each [`Reply`] its
    /// [prompts](Reply::set_prompts) and their [logprobs](Reply::note_prompt_logprobs). If not, Completions that need
    /// that are refused.
    #[doc(hidden)]
    pub full_completions: bool,
}

impl Settings {
    /// The default settings for a server of this model.
    pub fn new(model: impl Into<String>) -> Self {
        Self {
            model: model.into(),
            reasoning_field: ReasoningField::default(),
            thinking_budget: None,
            enforce_calls: false,
            full_completions: false,
        }
    }
}
