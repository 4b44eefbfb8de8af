//! A message as the passes see it.

use std::borrow::Cow;

use serde_json::Value;

use crate::control::Guard;
use crate::pairing::{Pairing, pair_results};
use crate::{Message, Role};

const BETWEEN_PARTS: &str = "\n";
const BETWEEN_MESSAGES: &str = "\n\n";

/// A message that borrows from the request whatever has not been changed.
///
/// Its `parts` and `reasoning` have passed the guard, so a pass may move them freely and put control tokens of its own
/// beside them. The other fields have not: a pass that quotes one has to guard it.
#[derive(Debug)]
pub(in crate::template) struct TemplateMessage<'a> {
    pub(in crate::template) role: Role,
    pub(in crate::template) parts: Vec<Cow<'a, str>>,
    pub(in crate::template) name: Option<&'a str>,
    pub(in crate::template) reasoning: Option<Cow<'a, str>>,
    pub(in crate::template) calls: Vec<TemplateCall<'a>>,
    pub(in crate::template) call_id: Option<Cow<'a, str>>,
    /// The tools that are on offer from this message on.
    pub(in crate::template) tools: &'a [Value],
    /// What it answers, if it is a result.
    pub(super) pairing: Option<Pairing>,
}

#[derive(Clone, Debug)]
pub(in crate::template) struct TemplateCall<'a> {
    pub(in crate::template) id: Cow<'a, str>,
    pub(in crate::template) name: &'a str,
    pub(in crate::template) arguments: &'a str,
    /// Its place among all the calls of the conversation.
    pub(super) number: usize,
}

pub(super) fn borrow<'a>(messages: &'a [Message], guard: &Guard) -> Vec<TemplateMessage<'a>> {
    let mut numbers = 0..;
    let borrowed = messages.iter().zip(pair_results(messages));
    let borrowed = borrowed.map(|(message, pairing)| {
        let parts = message.content.iter().map(|part| match message.role {
            Role::Assistant => guard.answer(part),
            _ => guard.text(part),
        });
        let reasoning = message.reasoning.as_deref().filter(|text| !text.is_empty());
        let calls = message.calls.iter().zip(&mut numbers);
        let calls = calls.map(|(call, number)| TemplateCall {
            id: call.id.as_str().into(),
            name: &call.name,
            arguments: &call.arguments,
            number,
        });
        TemplateMessage {
            role: message.role,
            parts: parts.collect(),
            name: message.name.as_deref(),
            reasoning: reasoning.map(|text| guard.text(text)),
            calls: calls.collect(),
            call_id: message.call_id.as_deref().map(Cow::from),
            tools: &message.tools,
            pairing,
        }
    });
    borrowed.collect()
}

impl<'a> TemplateMessage<'a> {
    pub(super) fn empty(role: Role) -> Self {
        Self {
            role,
            parts: Vec::new(),
            name: None,
            reasoning: None,
            calls: Vec::new(),
            call_id: None,
            tools: &[],
            pairing: None,
        }
    }

    /// A message with this text, which is ours or has been guarded.
    pub(super) fn saying(role: Role, text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            parts: vec![text.into()],
            ..Self::empty(role)
        }
    }

    /// The content as one string.
    pub(in crate::template) fn text(&self) -> Cow<'_, str> {
        match self.parts.as_slice() {
            [only] => Cow::Borrowed(only),
            parts => parts.join(BETWEEN_PARTS).into(),
        }
    }

    pub(in crate::template) fn has_text(&self) -> bool {
        self.parts.iter().any(|part| !part.is_empty())
    }

    pub(in crate::template) fn append(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(last) => last.to_mut().push_str(text),
            None => self.parts.push(text.to_owned().into()),
        }
    }

    pub(super) fn add_paragraph(&mut self, text: &str) {
        if self.parts.len() > 1 {
            self.parts = vec![self.text().into_owned().into()];
        }
        if self.has_text() && !text.is_empty() {
            self.append(BETWEEN_MESSAGES);
        }
        self.append(text);
    }

    /// Takes in the text and the reasoning of the message that follows it.
    pub(super) fn absorb(&mut self, next: Self) {
        self.add_paragraph(&next.text());
        match (&mut self.reasoning, next.reasoning) {
            (Some(reasoning), Some(more)) => reasoning.to_mut().extend([BETWEEN_MESSAGES, &more]),
            (None, more) => self.reasoning = more,
            (Some(_), None) => {}
        }
    }

    /// Puts the text of `earlier` before its own.
    pub(super) fn put_after(&mut self, mut earlier: Self) {
        earlier.add_paragraph(&self.text());
        self.parts = earlier.parts;
    }

    /// Whether it is a system or developer message, other than one that the template reads tools from.
    pub(super) fn is_instruction(&self) -> bool {
        matches!(self.role, Role::System | Role::Developer) && self.tools.is_empty()
    }

    /// Whether it is the assistant's, and has no calls.
    pub(super) fn is_answer(&self) -> bool {
        self.role == Role::Assistant && self.calls.is_empty()
    }

    /// The number of the waiting call that it answers.
    pub(super) fn answered_call(&self) -> Option<usize> {
        match self.pairing? {
            Pairing::Answers(number) => Some(number),
            Pairing::Late(_) | Pairing::Orphan => None,
        }
    }
}
