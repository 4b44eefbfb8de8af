//! A message as the passes see it.

use std::borrow::Cow;
use std::mem;

use serde_json::Value;

use super::MendContext;
use crate::pairing::{Pairing, pair_results};
use crate::{Image, Message, Role};

const BETWEEN_PARTS: &str = "\n";
const BETWEEN_MESSAGES: &str = "\n\n";

/// A message that borrows from the request whatever has not been changed.
///
/// Its `parts` and `reasoning` have passed the guard, so a pass may move them freely and put control tokens of its own
/// beside them. The other fields have not: a pass that quotes one has to guard it.
#[derive(Debug)]
pub(in crate::template) struct TemplateMessage<'a> {
    pub(in crate::template) role: Role,
    pub(in crate::template) parts: Vec<ContentPart<'a>>,
    pub(in crate::template) name: Option<&'a str>,
    pub(in crate::template) reasoning: Option<Cow<'a, str>>,
    pub(in crate::template) calls: Vec<TemplateCall<'a>>,
    pub(in crate::template) call_id: Option<Cow<'a, str>>,
    /// The tools that are on offer from this message on.
    pub(in crate::template) tools: &'a [Value],
    /// What it answers, if it is a result.
    pub(super) pairing: Option<Pairing>,
}

#[derive(Debug)]
pub(in crate::template) enum ContentPart<'a> {
    Text(Cow<'a, str>),
    Image(&'a Image),
}

impl ContentPart<'_> {
    pub(super) fn is_image(&self) -> bool {
        matches!(self, Self::Image(_))
    }

    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(in crate::template) struct TemplateCall<'a> {
    pub(in crate::template) id: Cow<'a, str>,
    pub(in crate::template) name: &'a str,
    pub(in crate::template) arguments: &'a str,
    /// Its place among all the calls of the conversation.
    pub(super) number: usize,
}

pub(super) fn borrow<'a>(
    messages: &'a [Message],
    context: MendContext,
) -> Vec<TemplateMessage<'a>> {
    let guard = context.guard;
    let mut numbers = 0..;
    let borrowed = messages.iter().zip(pair_results(messages));
    let borrowed = borrowed.map(|(message, pairing)| {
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
            parts: borrow_parts(message, context),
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

/// The content, with each image that can be shown in the place of its note.
fn borrow_parts<'a>(message: &'a Message, context: MendContext) -> Vec<ContentPart<'a>> {
    let texts = message.content.iter().map(|part| match message.role {
        Role::Assistant => context.guard.answer(part),
        _ => context.guard.text(part),
    });
    let mut parts = Vec::from_iter(texts.map(ContentPart::Text));
    if context.habits.shows_images() && message.role != Role::Assistant {
        for (index, image) in message.images() {
            if let Some(note) = parts.get_mut(index) {
                *note = ContentPart::Image(image);
            }
        }
    }
    parts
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
            parts: vec![ContentPart::Text(text.into())],
            ..Self::empty(role)
        }
    }

    /// The content as one string, without its images.
    pub(in crate::template) fn text(&self) -> Cow<'_, str> {
        if let [ContentPart::Text(only)] = self.parts.as_slice() {
            return Cow::Borrowed(only);
        }
        let texts = Vec::from_iter(self.parts.iter().filter_map(ContentPart::text));
        texts.join(BETWEEN_PARTS).into()
    }

    pub(super) fn images(&self) -> impl Iterator<Item = &'a Image> {
        self.parts.iter().filter_map(|part| match part {
            ContentPart::Image(image) => Some(*image),
            ContentPart::Text(_) => None,
        })
    }

    pub(in crate::template) fn has_images(&self) -> bool {
        self.parts.iter().any(ContentPart::is_image)
    }

    pub(in crate::template) fn has_content(&self) -> bool {
        self.parts.iter().any(|part| part.text() != Some(""))
    }

    pub(in crate::template) fn append(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(ContentPart::Text(last)) => last.to_mut().push_str(text),
            _ => self.parts.push(ContentPart::Text(text.to_owned().into())),
        }
    }

    /// Goes on with these parts. Texts with no image between them become one.
    pub(super) fn append_parts(&mut self, parts: Vec<ContentPart<'a>>) {
        let mut follows_text = false;
        for part in parts {
            let is_text = !part.is_image();
            match &part {
                ContentPart::Text(text) if follows_text => {
                    self.append(BETWEEN_PARTS);
                    self.append(text);
                }
                ContentPart::Text(text) => self.append(text),
                ContentPart::Image(_) => self.parts.push(part),
            }
            follows_text = is_text;
        }
    }

    pub(super) fn add_paragraph(&mut self, text: &str) {
        self.add_paragraph_of(vec![ContentPart::Text(text.to_owned().into())]);
    }

    fn add_paragraph_of(&mut self, parts: Vec<ContentPart<'a>>) {
        // Beside images the texts stay apart, or each of many additions would copy them all.
        if self.parts.len() > 1 && !self.has_images() {
            let own = mem::take(&mut self.parts);
            self.append_parts(own);
        }
        let is_empty = parts.len() <= 1 && parts.iter().all(|part| part.text() == Some(""));
        if self.has_content() && !is_empty {
            self.append(BETWEEN_MESSAGES);
        }
        self.append_parts(parts);
    }

    /// Takes in the content and the reasoning of the message that follows it.
    pub(super) fn absorb(&mut self, next: Self) {
        self.add_paragraph_of(next.parts);
        match (&mut self.reasoning, next.reasoning) {
            (Some(reasoning), Some(more)) => reasoning.to_mut().extend([BETWEEN_MESSAGES, &more]),
            (None, more) => self.reasoning = more,
            (Some(_), None) => {}
        }
    }

    /// Puts the content of `earlier` before its own.
    pub(super) fn put_after(&mut self, mut earlier: Self) {
        earlier.add_paragraph_of(mem::take(&mut self.parts));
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
