//! From a request's input to the ids that an engine gets.

use std::mem;
use std::sync::Arc;

use tokenweir_api::{ApiError, ErrorKind, Input, Request};
use tokenweir_engine::ConversationPlace;
use tokenweir_model::{Conversation, HistoryMend, PlacedImage, PromptError};

use super::history::{HistoryRequest, Lineage, place_of};
use super::served::{OutputFormat, ServedModel};
use crate::server::http::Caller;

/// A conversation that is truncated leaves its answer this share of the context, or less if it asks for less.
const ANSWER_SHARE: u32 = 8;

/// A prompt, and the format of what follows it.
pub(crate) struct ServedPrompt<'a> {
    /// In a prompt that extends an earlier turn, only that of its end.
    pub(crate) text: String,
    pub(crate) ids: Arc<[u32]>,
    pub(crate) images: Vec<PlacedImage>,
    pub(crate) mends: Vec<HistoryMend>,
    pub(crate) format: &'a OutputFormat,
    /// Its place among its conversation's prompts, if it has a conversation.
    pub(crate) lineage: Option<Lineage>,
    /// Only a conversation has one, and only where there are workers to choose among.
    pub(crate) place: Option<ConversationPlace>,
    /// Why it has no text or ids. Some clients expect this error in a stream, which needs a prompt to begin.
    pub(crate) too_long: Option<ApiError>,
}

/// What a prompt is made for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PromptUse {
    /// One that surely overflows the context is not worth tokenizing.
    Answering,
    Counting,
}

impl ServedModel {
    /// Checks that this model can take a request, and makes its prompt, which uses its input up.
    pub(crate) fn prompt(
        &self,
        caller: &Caller,
        request: &mut Request,
        purpose: PromptUse,
    ) -> Result<ServedPrompt<'_>, ApiError> {
        request.check_ids(self.vocabulary())?;
        let plain = |text, ids: Vec<u32>| ServedPrompt {
            text,
            ids: ids.into(),
            images: Vec::new(),
            mends: Vec::new(),
            format: &self.plain_format,
            lineage: None,
            place: None,
            too_long: None,
        };
        let prompt = match mem::replace(&mut request.input, Input::Ids(Vec::new())) {
            Input::Conversation(conversation) => {
                self.check_tools(request)?;
                self.render(caller, conversation, request, purpose)
            }
            Input::Text(text) => {
                if purpose == PromptUse::Answering {
                    let (tokenizer, context) = (self.model().tokenizer(), self.context_length());
                    let fits = tokenizer.check_length(&text, context as usize);
                    fits.map_err(prompt_error)?;
                }
                let ids = self.encode(&text, request.add_special_tokens)?;
                Ok(plain(text, ids))
            }
            Input::Ids(ids) => Ok(plain(String::new(), ids)),
        };
        match prompt {
            Err(error) if error.kind() == ErrorKind::PromptTooLong => Ok(ServedPrompt {
                format: &self.chat_format,
                too_long: Some(error),
                ..plain(String::new(), Vec::new())
            }),
            prompt => prompt,
        }
    }

    pub(super) fn render(
        &self,
        caller: &Caller,
        mut conversation: Conversation,
        request: &mut Request,
        purpose: PromptUse,
    ) -> Result<ServedPrompt<'_>, ApiError> {
        conversation.template_defaults = self
            .config
            .default_chat_template_kwargs
            .clone()
            .unwrap_or_default();
        let context = self.context_length();
        let for_answer = request
            .max_tokens
            .unwrap_or(u32::MAX)
            .min(context / ANSWER_SHARE);
        let max_tokens = context.saturating_sub(for_answer.max(1)) as usize;
        let (model, owner) = (self.model(), caller.owner());
        let by_template = || {
            if purpose == PromptUse::Answering && !conversation.may_truncate {
                model.prompt_for_context(owner.id(), &conversation, context as usize)
            } else {
                model.prompt_within(owner.id(), &conversation, max_tokens)
            }
        };
        let asked = HistoryRequest {
            model,
            owner,
            labels: caller.labels(),
            cache_salt: request.cache_salt.as_deref(),
            conversation: &conversation,
            tools: &request.options.tools,
            stored_ids: mem::take(&mut request.stored_ids),
            max_tokens: if conversation.may_truncate {
                max_tokens
            } else {
                context.saturating_sub(1) as usize
            },
            roomy_tokens: request.truncation.map_or(max_tokens, |truncation| {
                max_tokens.min(truncation.limit(request.max_tokens, context) as usize)
            }),
            engine: self.engine(),
            purpose,
        };
        let prompt = self.history().prompt(&asked, by_template);
        let (prompt, lineage) = prompt.map_err(prompt_error)?;
        Ok(ServedPrompt {
            text: prompt.text,
            ids: prompt.ids.into(),
            images: prompt.images,
            mends: prompt.mends,
            format: &self.chat_format,
            lineage: Some(lineage),
            place: self
                .backend()
                .has_choice()
                .then(|| place_of(owner, &conversation)),
            too_long: None,
        })
    }

    pub(crate) fn encode(
        &self,
        text: &str,
        add_special_tokens: bool,
    ) -> Result<Vec<u32>, ApiError> {
        let tokenizer = self.model().tokenizer();
        let ids = tokenizer.encode(text).map_err(prompt_error)?;
        if add_special_tokens {
            tokenizer.add_special_tokens(ids).map_err(prompt_error)
        } else {
            Ok(ids)
        }
    }

    fn check_tools(&self, request: &Request) -> Result<(), ApiError> {
        match self.model().detection().tools_problem() {
            Some(problem) if !request.options.tools.is_empty() => {
                Err(ApiError::invalid(problem).in_field("tools"))
            }
            _ => Ok(()),
        }
    }
}

/// A 400, since clients retry a 500 and a template would only refuse again.
pub(crate) fn prompt_error(error: PromptError) -> ApiError {
    match error {
        // Claude Code reads the two numbers, to know how much of its history to drop.
        PromptError::TooLong {
            fewest_tokens,
            context_length,
            ..
        } => {
            let problem = ApiError::prompt_too_long(fewest_tokens, context_length);
            ApiError::new(
                ErrorKind::PromptTooLong,
                format!("{problem}, not all counted"),
            )
        }
        error => ApiError::invalid(error.to_string()),
    }
}
