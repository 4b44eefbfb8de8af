//! A checkpoint's files: its tokenizer, its chat template and the output format that they imply.

mod cache;
mod checkpoint;
mod control;
mod defaults;
mod detect;
mod error;
mod extend;
mod format;
mod history_mend;
mod jinja;
mod model;
mod own_templates;
mod pairing;
mod template;
mod template_choice;
mod tokenizer;
mod truncate;
mod vision;

#[doc(hidden)]
pub use cache::PromptCache;
pub use checkpoint::Checkpoint;
pub use detect::{Detection, ReasoningParser, ToolCallParser, UnknownParser};
pub use error::{LoadError, PromptError};
#[doc(hidden)]
pub use extend::{Extender, SampledTurn};
pub use format::load_format;
pub use history_mend::HistoryMend;
pub use model::{LoadOptions, Model, Prompt};
pub use template::ChatTemplate;
pub use tokenizer::Tokenizer;
pub use tokenweir_types::{
    Conversation, Effort, Logprobs, LostTokens, Message, PastCall, Role, Sampling, Token,
};
#[doc(hidden)]
pub use tokenweir_types::{Image, ImageFormat, Media, MediaKind, MediaSource, PlacedImage};
