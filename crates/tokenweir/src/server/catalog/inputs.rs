//! What a request can do to its prompt besides giving it: several at once, a suffix, documents, and a cut.

use std::mem;

use tokenweir_api::{ApiError, Input, Request};
use tokenweir_model::{Conversation, Message, Role};

use super::{PromptUse, ServedModel, ServedPrompt};
use crate::server::http::Caller;

/// How the families of code models lay out a gap. The prefix and the suffix stand between the markers.
#[rustfmt::skip]
const INFILL_LAYOUTS: [&[&str]; 8] = [
    &["<|fim_prefix|>", PREFIX, "<|fim_suffix|>", SUFFIX, "<|fim_middle|>"],
    &["<fim_prefix>", PREFIX, "<fim_suffix>", SUFFIX, "<fim_middle>"],
    &["<fim-prefix>", PREFIX, "<fim-suffix>", SUFFIX, "<fim-middle>"],
    &["<｜fim▁begin｜>", PREFIX, "<｜fim▁hole｜>", SUFFIX, "<｜fim▁end｜>"],
    &["<|code_prefix|>", PREFIX, "<|code_suffix|>", SUFFIX, "<|code_middle|>"],
    &["▁<PRE>", PREFIX, "▁<SUF>", SUFFIX, "▁<MID>"],
    &["<[fim-suffix]>", SUFFIX, "<[fim-prefix]>", PREFIX, "<[fim-middle]>"],
    &["[SUFFIX]", SUFFIX, "[PREFIX]", PREFIX],
];
const PREFIX: &str = "{prefix}";
const SUFFIX: &str = "{suffix}";

/// What ends the text for a gap, in models whose end of turn is another token.
const INFILL_ENDS: [&str; 6] = [
    "<|endoftext|>",
    "<|fim_pad|>",
    "<|file_sep|>",
    "<file_sep>",
    "<|file_separator|>",
    "▁<EOT>",
];

impl ServedModel {
    /// The prompts to answer, at least one, which uses the request's inputs up.
    pub(crate) fn prompts(
        &self,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<Vec<ServedPrompt<'_>>, ApiError> {
        if let Input::Conversation(conversation) = &request.input {
            self.check_documents(conversation)?;
        }
        self.lay_out_infill(request)?;
        let mut prompts = vec![self.truncated_prompt(caller, request)?];
        for input in mem::take(&mut request.further_inputs) {
            request.input = input;
            prompts.push(self.truncated_prompt(caller, request)?);
        }
        if let Some(field) = request.prompt_logprobs_field() {
            check_has_no_images(&prompts[0], field)?;
        }
        Ok(prompts)
    }

    /// The prompt that a conversation would be answered from, even beyond the context.
    pub(crate) fn prompt_to_show(
        &self,
        caller: &Caller,
        conversation: Conversation,
        request: &mut Request,
    ) -> Result<ServedPrompt<'_>, ApiError> {
        self.check_documents(&conversation)?;
        let mut prompt = self.render(caller, conversation, request, PromptUse::Counting)?;
        self.truncate(&mut prompt, request)?;
        Ok(prompt)
    }

    fn truncated_prompt(
        &self,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<ServedPrompt<'_>, ApiError> {
        let purpose = match request.truncation {
            Some(_) => PromptUse::Counting,
            None => PromptUse::Answering,
        };
        let mut prompt = self.prompt(caller, request, purpose)?;
        self.truncate(&mut prompt, request)?;
        Ok(prompt)
    }

    fn truncate(&self, prompt: &mut ServedPrompt<'_>, request: &Request) -> Result<(), ApiError> {
        let Some(truncation) = request.truncation else {
            return Ok(());
        };
        check_has_no_images(prompt, "truncate_prompt_tokens")?;
        let kept = truncation.kept(&prompt.ids, request.max_tokens, self.context_length());
        if kept.len() < prompt.ids.len() {
            prompt.text = self.model().tokenizer().decode(kept);
            prompt.ids = kept.into();
            if let Some(lineage) = &mut prompt.lineage {
                lineage.note_cut();
            }
        }
        Ok(())
    }

    /// Most templates have no place for `documents`, and the model would answer without having seen them.
    fn check_documents(&self, conversation: &Conversation) -> Result<(), ApiError> {
        let documents = conversation.template_variables.get("documents");
        if documents.and_then(|documents| documents.get(0)).is_none() {
            return Ok(());
        }
        let mut sample = Conversation::new(vec![Message::new(Role::User, vec!["Hello".into()])]);
        sample.template_variables = conversation.template_variables.clone();
        let template = self.model().template();
        let with_documents = template.render(&sample).ok();
        sample.template_variables.remove("documents");
        if with_documents.is_some() && with_documents == template.render(&sample).ok() {
            let problem = "this model's chat template has no place for them; put them in a message";
            return Err(ApiError::invalid(problem).in_field("documents"));
        }
        Ok(())
    }

    /// Makes each text the prefix of a gap, if the request has a suffix.
    fn lay_out_infill(&self, request: &mut Request) -> Result<(), ApiError> {
        let Some(suffix) = request.suffix.take() else {
            return Ok(());
        };
        let is_known =
            |piece: &&str| [PREFIX, SUFFIX].contains(piece) || self.token_id(piece).is_some();
        let layout = INFILL_LAYOUTS
            .into_iter()
            .find(|layout| layout.iter().all(is_known));
        let layout = layout.ok_or_else(|| {
            ApiError::invalid("this model has no fill-in-the-middle tokens").in_field("suffix")
        })?;
        for input in [&mut request.input]
            .into_iter()
            .chain(&mut request.further_inputs)
        {
            if let Input::Text(prefix) = input {
                let filled = layout.iter().map(|&piece| match piece {
                    PREFIX => prefix.as_str(),
                    SUFFIX => &suffix,
                    marker => marker,
                });
                *prefix = filled.collect();
            }
        }
        request.stop_at(INFILL_ENDS.iter().filter_map(|end| self.token_id(end)));
        Ok(())
    }

    /// The id of a text that is one token.
    fn token_id(&self, text: &str) -> Option<u32> {
        match self.model().tokenizer().encode(text).ok()?[..] {
            [id] => Some(id),
            _ => None,
        }
    }
}

/// The engine expands each image to tokens of its own, so our ids are not all of such a prompt.
fn check_has_no_images(prompt: &ServedPrompt<'_>, field: &str) -> Result<(), ApiError> {
    if prompt.images.is_empty() {
        return Ok(());
    }
    Err(ApiError::invalid("this field is not supported with images").in_field(field))
}
