//! A model as a server needs it: everything but its weights.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, mem};

use tokenweir_core::{Format, Lexicon};

use crate::cache::{ModelCache, OwnerCache, PromptCache};
use crate::control::{BREAK, ControlSpellings, Guard};
use crate::detect::{ReasoningParser, ToolCallParser};
use crate::template::Rendering;
use crate::template_choice::TemplateChoice;
use crate::tokenizer::TextEncoder;
use crate::vision::Vision;
use crate::{
    ChatTemplate, Checkpoint, Conversation, Detection, HistoryMend, Image, LoadError, PlacedImage,
    PromptError, Sampling, Tokenizer, defaults, truncate,
};

/// Clients replay these to any model, and many templates look for them whether or not their model reasons.
const COMMON_REASONING_MARKERS: [&str; 2] = ["<think>", "</think>"];

/// The most memory for the ids of recent prompts, by default.
const PROMPT_CACHE_BYTES: u64 = 64 << 20;

/// Choices that override a checkpoint's own files. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The format of the model's output, which is otherwise found from its files.
    pub format: Option<Format>,
    /// How calls are written, where `format` is not set.
    pub tool_call_parser: ToolCallParser,
    /// How reasoning is written, in place of what the format says.
    pub reasoning_parser: ReasoningParser,
    /// A file with the chat template to use.
    pub chat_template: Option<PathBuf>,
    /// A checkpoint without a chat template loads too, and refuses every conversation.
    pub allow_base_model: bool,
    /// Control tokens spelled in a request become their ids, as in transformers, and can forge turns and calls.
    pub trust_control_text: bool,
    /// The most memory for the ids of recent prompts. 64 MiB by default.
    pub prompt_cache_bytes: Option<u64>,
    /// A cache that is shared with other models, in place of one of `prompt_cache_bytes`.
    #[doc(hidden)]
    pub prompt_cache: Option<PromptCache>,
}

/// What a model is to continue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The text that the template rendered.
    pub text: String,
    /// Its ids, in which only the template's own control tokens are control ids.
    pub ids: Vec<u32>,
    /// Its images, in order. Each has one placeholder among the ids, which the engine expands.
    #[doc(hidden)]
    pub images: Vec<PlacedImage>,
    /// How the conversation was changed for the template's sake, each kind once.
    pub mends: Vec<HistoryMend>,
}

/// A model's tokenizer, chat template, output format and settings.
pub struct Model {
    tokenizer: Tokenizer,
    template: ChatTemplate,
    is_base_model: bool,
    detection: Detection,
    lexicon: Lexicon,
    sampling_defaults: Sampling,
    context_length: Option<u32>,
    /// `None` if requests are trusted with control tokens.
    spellings: Option<Arc<ControlSpellings>>,
    cache: ModelCache,
    vision: Vision,
}

impl Model {
    /// Reads a checkpoint's files, all but the weights.
    pub fn load(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Self, LoadError> {
        let tokenizer = Tokenizer::load(checkpoint)?;
        let TemplateChoice {
            mut template,
            detection,
            is_base_model,
        } = TemplateChoice::make(checkpoint, &tokenizer, options)?;
        let format = detection.format().clone();
        template.set_format(&format);
        let vision = Vision::probe(checkpoint, &mut template, &tokenizer)?;
        let spellings = (!options.trust_control_text).then(|| {
            let replayed = format
                .reasoning_markers()
                .chain(COMMON_REASONING_MARKERS)
                .map(str::to_owned)
                .collect();
            ControlSpellings::new(
                tokenizer.added_tokens().control_tokens(),
                replayed,
                template.rewrites_strings(),
            )
            .into()
        });
        Ok(Self {
            sampling_defaults: defaults::sampling(checkpoint)?,
            context_length: defaults::context_length(checkpoint)?,
            cache: match &options.prompt_cache {
                Some(shared) => ModelCache::within(shared),
                None => ModelCache::new(options.prompt_cache_bytes.unwrap_or(PROMPT_CACHE_BYTES)),
            },
            lexicon: Lexicon::new(format, tokenizer.vocabulary().clone()),
            tokenizer,
            template,
            is_base_model,
            detection,
            spellings,
            vision,
        })
    }

    /// What a decoder needs to read this model's output.
    pub fn lexicon(&self) -> &Lexicon {
        &self.lexicon
    }

    /// How its format was found, and whether it can be given tools.
    pub fn detection(&self) -> &Detection {
        &self.detection
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Whether it has no chat template; see [`LoadOptions::allow_base_model`].
    pub fn is_base_model(&self) -> bool {
        self.is_base_model
    }

    /// The chat template. A base model has one that refuses every conversation.
    pub fn template(&self) -> &ChatTemplate {
        &self.template
    }

    /// The chat template, for a caller that needs nothing else.
    #[doc(hidden)]
    pub fn into_template(self) -> ChatTemplate {
        self.template
    }

    /// The settings for a request that gives none.
    pub fn sampling_defaults(&self) -> &Sampling {
        &self.sampling_defaults
    }

    /// The most tokens that prompt and output can have together, if the checkpoint says.
    pub fn context_length(&self) -> Option<u32> {
        self.context_length
    }

    /// Why the model gets a note in the place of each image, if it does.
    #[doc(hidden)]
    pub fn images_problem(&self) -> Option<&'static str> {
        self.vision.problem()
    }

    /// Gives each image the next placeholder among these ids, unless their numbers differ.
    #[doc(hidden)]
    pub fn place_images(&self, ids: &[u32], images: Vec<Image>) -> Option<Vec<PlacedImage>> {
        self.vision.place(ids, images)
    }

    /// The prompt for a conversation, where all callers may share a cache.
    pub fn prompt(&self, conversation: &Conversation) -> Result<Prompt, PromptError> {
        self.prompt_for("", conversation)
    }

    /// The prompt for a conversation. It is made sooner if it repeats parts of an earlier one of the same `owner`.
    pub fn prompt_for(
        &self,
        owner: &str,
        conversation: &Conversation,
    ) -> Result<Prompt, PromptError> {
        self.prompt_for_context(owner, conversation, usize::MAX)
    }

    /// As [`prompt_for`](Self::prompt_for), but a prompt that [surely overflows](Tokenizer::check_length) the context
    /// is refused before it is tokenized. Others may be too long as well.
    #[doc(hidden)]
    pub fn prompt_for_context(
        &self,
        owner: &str,
        conversation: &Conversation,
        context_length: usize,
    ) -> Result<Prompt, PromptError> {
        if self.is_base_model {
            return Err(PromptError::NoTemplate);
        }
        let cache = self.cache.of_owner(owner);
        let (mut rendering, is_guarded) = self.render(&cache, conversation, context_length)?;
        let images = mem::take(&mut rendering.images);
        let prompt = self.encode(&cache, rendering, is_guarded)?;
        if let Some(images) = self.vision.place(&prompt.ids, images) {
            return Ok(Prompt { images, ..prompt });
        }
        let mut with_notes = conversation.clone();
        for message in &mut with_notes.messages {
            message.media.clear();
        }
        let mut prompt = self.prompt_for_context(owner, &with_notes, context_length)?;
        prompt.mends.push(HistoryMend::ImagesOmitted);
        Ok(prompt)
    }

    /// The rendering, and whether its text has the guard's breaks.
    fn render(
        &self,
        cache: &OwnerCache,
        conversation: &Conversation,
        context_length: usize,
    ) -> Result<(Rendering, bool), PromptError> {
        let guard = if self.spellings.is_none() && conversation.has_images() {
            Guard::new(Some(self.placeholder_spellings()))
        } else {
            Guard::new(self.spellings.clone()).remembering_tools(cache.clone())
        };
        let guarded = self.template.render_guarded(conversation, &guard)?;
        self.tokenizer.check_length(&guarded.text, context_length)?;
        if !guard.has_broken() {
            return Ok((guarded, false));
        }
        // Breaks also go where a token only might have formed, and can sway a template's comparisons. So unless
        // they did keep a control token out, the prompt is the one rendered without them.
        let added = self.tokenizer.added_tokens();
        let no_guard = Guard::off().remembering_tools(cache.clone());
        match self.template.render_guarded(conversation, &no_guard) {
            Ok(plain)
                if added
                    .control_ids_in(&plain.text)
                    .eq(added.control_ids_in(&guarded.text)) =>
            {
                Ok((plain, false))
            }
            _ => Ok((guarded, true)),
        }
    }

    /// Even a request that is trusted with control tokens cannot spell a placeholder beside images: it would take one.
    fn placeholder_spellings(&self) -> Arc<ControlSpellings> {
        let ids = self.vision.placeholders().iter().flatten().copied();
        let ids = ids.filter(|&id| self.tokenizer.added_tokens().is_control(id));
        let tokens = ids.filter_map(|id| self.tokenizer.vocabulary().text(id));
        ControlSpellings::new(tokens, Vec::new(), self.template.rewrites_strings()).into()
    }

    /// As [`prompt_for`](Self::prompt_for), but a conversation that [may be truncated](Conversation::may_truncate) loses
    /// its oldest turns until the prompt has at most `max_tokens`. If even its last turn is too long, so is the prompt.
    pub fn prompt_within(
        &self,
        owner: &str,
        conversation: &Conversation,
        max_tokens: usize,
    ) -> Result<Prompt, PromptError> {
        let whole = self.prompt_for(owner, conversation)?;
        if !conversation.may_truncate || whole.ids.len() <= max_tokens {
            return Ok(whole);
        }
        truncate::fit(conversation, whole, max_tokens, |shorter| {
            self.prompt_for(owner, shorter)
        })
    }

    fn encode(
        &self,
        cache: &OwnerCache,
        Rendering { text, mends, .. }: Rendering,
        is_guarded: bool,
    ) -> Result<Prompt, PromptError> {
        let (mut plain, mut with_breaks) = (
            TextEncoder::new(&self.tokenizer),
            TextEncoder::with_breaks(&self.tokenizer),
        );
        let mut ids = Vec::with_capacity(text.len() / 3);
        for text in self.tokenizer.added_tokens().sections(&text) {
            let has_breaks = is_guarded && text.contains(BREAK);
            let encoder = if has_breaks {
                &mut with_breaks
            } else {
                &mut plain
            };
            cache.extend(&mut ids, text, has_breaks, |ids| encoder.encode(text, ids))?;
        }
        Ok(Prompt {
            text: if is_guarded {
                text.replace(BREAK, "")
            } else {
                text
            },
            ids,
            images: Vec::new(),
            mends,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("context_length", &self.context_length)
            .finish_non_exhaustive()
    }
}
