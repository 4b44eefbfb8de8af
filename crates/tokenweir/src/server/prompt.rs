//! From a request's input to the ids that an engine gets.

use std::mem;
use std::sync::Arc;

use tokenweir_api::{ApiError, Input, Request};
use tokenweir_core::Lexicon;
use tokenweir_grammar::Grammars;
use tokenweir_model::{Conversation, PromptError};

use super::Server;
use super::admission::Caller;

/// A prompt, and the way to read what follows it.
pub(super) struct Prompt<'a> {
    pub(super) text: String,
    pub(super) ids: Arc<[u32]>,
    pub(super) lexicon: &'a Lexicon,
    pub(super) grammars: &'a Grammars,
}

impl Server {
    /// Checks that a request is one for this model, and makes its prompt, which uses its input up.
    pub(super) fn prompt(
        &self,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<Prompt<'_>, ApiError> {
        self.check_model(&request.model)?;
        request.check_ids(self.model.lexicon().vocabulary())?;
        let plain = |text, ids: Vec<u32>| Prompt {
            text,
            ids: ids.into(),
            lexicon: &self.plain_lexicon,
            grammars: &self.plain_grammars,
        };
        match mem::replace(&mut request.input, Input::Ids(Vec::new())) {
            Input::Conversation(conversation) => {
                self.check_tools(&conversation)?;
                self.render(caller, conversation)
            }
            Input::Text(text) => {
                let ids = self.encode(&text, request.add_special_tokens)?;
                Ok(plain(text, ids))
            }
            Input::Ids(ids) => Ok(plain(String::new(), ids)),
        }
    }

    pub(super) fn render(
        &self,
        caller: &Caller,
        mut conversation: Conversation,
    ) -> Result<Prompt<'_>, ApiError> {
        conversation.template_defaults = self
            .config
            .default_chat_template_kwargs
            .clone()
            .unwrap_or_default();
        let prompt = self
            .model
            .prompt_for(caller.owner.id(), &conversation)
            .map_err(refusal)?;
        Ok(Prompt {
            text: prompt.text,
            ids: prompt.ids.into(),
            lexicon: self.model.lexicon(),
            grammars: &self.grammars,
        })
    }

    pub(super) fn encode(
        &self,
        text: &str,
        add_special_tokens: bool,
    ) -> Result<Vec<u32>, ApiError> {
        let tokenizer = self.model.tokenizer();
        let ids = tokenizer.encode(text).map_err(refusal)?;
        if add_special_tokens {
            tokenizer.add_special_tokens(ids).map_err(refusal)
        } else {
            Ok(ids)
        }
    }

    /// The size of a request's prompt, even beyond the context.
    pub(super) async fn count_tokens(
        &self,
        caller: &Caller,
        mut request: Request,
    ) -> Result<usize, ApiError> {
        self.admission
            .compute(caller.input_bytes, || {
                Ok(self.prompt(caller, &mut request)?.ids.len())
            })
            .await
    }

    fn check_tools(&self, conversation: &Conversation) -> Result<(), ApiError> {
        match self
            .model
            .detection()
            .tools_problem()
            .filter(|_| !conversation.tools.is_empty())
        {
            Some(problem) => Err(ApiError::invalid(problem).in_field("tools")),
            None => Ok(()),
        }
    }
}

/// A 400, since clients retry a 500 and a template would only refuse again.
pub(super) fn refusal(error: PromptError) -> ApiError {
    ApiError::invalid(error.to_string())
}
