//! The fold of a choice's chunks, which is the choice of a body.

use tokenweir_core::Outcome;
use tokenweir_types::PastCall;

use super::calls::ToolKinds;
use super::stream::ChatChunk;
use super::stream::ReasoningField;
use crate::json::WriteJson;
use crate::reply::TokenLogprob;

#[derive(Clone, Debug, Default)]
pub(super) struct FoldedChoice {
    reasoning: String,
    content: Option<String>,
    logprobs: Vec<TokenLogprob>,
    calls: Vec<PastCall>,
    /// If they were asked for.
    token_ids: Option<Vec<Option<u32>>>,
    outcome: Option<Outcome>,
}

impl FoldedChoice {
    pub(super) fn new(has_token_ids: bool) -> Self {
        Self {
            token_ids: has_token_ids.then(Vec::new),
            ..Self::default()
        }
    }

    pub(super) fn apply(&mut self, chunk: ChatChunk<'_>) {
        match chunk {
            ChatChunk::Role => {}
            ChatChunk::Reasoning(text) => self.reasoning.push_str(text),
            ChatChunk::Content(text, logprobs) => {
                self.content.get_or_insert_default().push_str(text);
                self.logprobs.extend_from_slice(logprobs);
            }
            ChatChunk::Call { id, name, .. } => {
                self.calls
                    .push(PastCall::new(id.to_owned(), name.to_owned(), String::new()));
            }
            ChatChunk::Arguments { index, text, .. } => self.calls[index].arguments.push_str(text),
            ChatChunk::Tokens(tokens) => {
                self.logprobs.extend_from_slice(&tokens.logprobs);
                if let Some(ids) = &mut self.token_ids {
                    ids.extend_from_slice(&tokens.ids);
                }
            }
            ChatChunk::Finish(outcome) => self.outcome = Some(outcome.clone()),
        }
    }

    pub(super) fn write(
        &self,
        reasoning_field: ReasoningField,
        has_logprobs: bool,
        tool_kinds: &ToolKinds,
        out: &mut Vec<u8>,
    ) {
        out.raw(r#","message":{"role":"assistant","content":"#)
            .json(&self.content);
        if !self.reasoning.is_empty() {
            out.raw(",")
                .raw(reasoning_field.key())
                .json(&self.reasoning);
        }
        if let Some(call) = self.calls.first().filter(|_| tool_kinds.are_functions) {
            let shape = tool_kinds.shape_of(&call.name);
            shape.write_body(&call.name, &call.arguments, out.raw(r#","function_call":"#));
        } else if !self.calls.is_empty() {
            out.raw(r#","tool_calls":"#).list(&self.calls, |call, out| {
                let shape = tool_kinds.shape_of(&call.name);
                shape.write_members([&call.id, &call.name, &call.arguments], out.raw("{"));
                out.raw("}");
            });
        }
        out.raw(r#"},"logprobs":"#);
        if has_logprobs {
            out.raw(r#"{"content":"#).json(&self.logprobs).raw("}");
        } else {
            out.raw("null");
        }
        if let Some(ids) = &self.token_ids {
            out.raw(r#","token_ids":"#).json(ids);
        }
        tool_kinds.write_ending(self.outcome.as_ref(), out);
    }
}
