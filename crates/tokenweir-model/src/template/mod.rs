//! From a conversation to the text of its prompt, by the model's own chat template.

mod continuation;
mod files;
mod habits;
mod mend;
mod probe;
mod processor;
mod size;
mod thinking;
mod values;
mod variant;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::civil::DateTime;
use tokenweir_core::Format;

use self::mend::PromptEnd;
pub(crate) use self::size::message_size;
use self::variant::Variant;
use crate::control::Guard;
use crate::vision::has_image_encoder;
use crate::{
    Checkpoint, Conversation, HistoryMend, Image, LoadError, Message, PromptError, Role, Tokenizer,
};

/// A prompt's text, and how its conversation was changed to get it.
pub(crate) struct Rendering {
    pub(crate) text: String,
    /// In the order of their placeholders.
    pub(crate) images: Vec<Image>,
    pub(crate) mends: Vec<HistoryMend>,
}

/// A model's chat template, with what probing has shown of how it wants a conversation handed over.
#[derive(Debug)]
pub struct ChatTemplate {
    main: Variant,
    /// The template named `tool_use`, which takes the requests that have tools.
    for_tools: Option<Variant>,
    now: Option<DateTime>,
}

impl ChatTemplate {
    /// Compiles a template. `special_tokens` are the tokens that it knows by name, such as `bos_token`.
    pub fn new(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self, LoadError> {
        Ok(Self {
            main: Variant::new(source, special_tokens)?,
            for_tools: None,
            now: None,
        })
    }

    /// Compiles the template in a Jinja file, or in the `chat_template` of a `.json` file.
    pub fn from_file(
        path: &Path,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        Self::compile(files::in_file(path)?, special_tokens)
            .map_err(|error| LoadError::file(path, error))
    }

    /// Compiles a checkpoint's template, wherever it keeps it.
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        let sources = if has_image_encoder(checkpoint)? {
            processor::in_checkpoint(checkpoint)?
        } else {
            files::in_checkpoint(checkpoint)?
        };
        Self::compile(sources, special_tokens)
    }

    fn compile(
        (main, for_tools): files::TemplateSources,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        let for_tools = for_tools
            .map(|source| Variant::new(&source, special_tokens))
            .transpose()?;
        Ok(Self {
            for_tools,
            ..Self::new(&main, special_tokens)?
        })
    }

    /// Says how the model writes calls and their ids, for the mends that show it one.
    #[doc(hidden)]
    pub fn set_format(&mut self, format: &Format) {
        for variant in std::iter::once(&mut self.main).chain(&mut self.for_tools) {
            variant.format = Some(format.clone());
        }
    }

    /// Has every prompt start with the `bos_token`, whether or not the template writes it.
    pub(crate) fn require_bos(&mut self) {
        for variant in std::iter::once(&mut self.main).chain(&mut self.for_tools) {
            variant.required_bos = variant.special_tokens.get("bos_token").cloned();
        }
    }

    /// Fixes the time that the template sees, which is otherwise the local time of each rendering.
    #[doc(hidden)]
    pub fn set_time(&mut self, now: Option<DateTime>) {
        self.now = now;
    }

    /// The template's text. Of several, it is the one for requests with tools.
    #[doc(hidden)]
    pub fn source(&self) -> &str {
        &self.variant(true).source
    }

    /// A prompt that ends as the template opens the model's turn, for decoding an output whose own prompt is not known.
    #[doc(hidden)]
    pub fn sample_prompt(&self) -> Option<String> {
        let messages = vec![Message::new(Role::User, vec!["Hello".into()])];
        self.render(&Conversation::new(messages)).ok()
    }

    /// The text of the prompt for a conversation.
    pub fn render(&self, conversation: &Conversation) -> Result<String, PromptError> {
        Ok(self.render_with_mends(conversation)?.0)
    }

    /// The text of the prompt, and how the conversation was changed for the template's sake.
    #[doc(hidden)]
    pub fn render_with_mends(
        &self,
        conversation: &Conversation,
    ) -> Result<(String, Vec<HistoryMend>), PromptError> {
        let Rendering { text, mends, .. } = self.render_guarded(conversation, &Guard::off())?;
        Ok((text, mends))
    }

    /// The mends that probing has shown this template to need, for the conversations that call for them.
    #[doc(hidden)]
    pub fn needed_mends(&self) -> Vec<HistoryMend> {
        let with_tools = self.variant(true).habits_with_tools.mends();
        let mends = BTreeSet::from_iter(self.main.habits.mends().chain(with_tools));
        mends.into_iter().collect()
    }

    /// Renders with every string of the request passed through `guard`.
    pub(crate) fn render_guarded(
        &self,
        conversation: &Conversation,
        guard: &Guard,
    ) -> Result<Rendering, PromptError> {
        let mut variant = self.variant(!conversation.tools.is_empty());
        let sees_less =
            self.main.habits.shows_images() && !variant.habits_with_tools.shows_images();
        if sees_less && conversation.has_images() {
            variant = &self.main;
        }
        variant.render_request(conversation, guard, self.now)
    }

    /// Finds where the template shows images, and lets it from now on. Returns the ids of its placeholders.
    pub(crate) fn probe_images(&mut self, tokenizer: &Tokenizer) -> BTreeSet<Vec<u32>> {
        let variants = std::iter::once(&mut self.main).chain(&mut self.for_tools);
        variants
            .flat_map(|variant| probe::images(variant, tokenizer))
            .collect()
    }

    /// Renders a prompt that shows what the template itself does with calls, and fails where it does.
    pub(crate) fn render_sample(&self, conversation: &Conversation) -> Result<String, PromptError> {
        let variant = self.variant(!conversation.tools.is_empty());
        variant.render_sample(conversation, PromptEnd::NewTurn, self.now)
    }

    /// Renders a sample as a finished transcript, with no new turn opened after it.
    pub(crate) fn render_transcript(
        &self,
        conversation: &Conversation,
    ) -> Result<String, PromptError> {
        let variant = self.variant(!conversation.tools.is_empty());
        variant.render_sample(conversation, PromptEnd::LastMessage, self.now)
    }

    /// The tokens that it knows by name.
    pub(crate) fn special_tokens(&self) -> &BTreeMap<String, String> {
        &self.main.special_tokens
    }

    /// Whether the template may cut text out of the middle of a string.
    pub(crate) fn rewrites_strings(&self) -> bool {
        let uses_replace = |variant: &Variant| {
            ["replace(", "replace ("]
                .iter()
                .any(|call| variant.source.contains(call))
        };
        uses_replace(&self.main) || self.for_tools.as_ref().is_some_and(uses_replace)
    }

    fn variant(&self, has_tools: bool) -> &Variant {
        self.for_tools
            .as_ref()
            .filter(|_| has_tools)
            .unwrap_or(&self.main)
    }
}
