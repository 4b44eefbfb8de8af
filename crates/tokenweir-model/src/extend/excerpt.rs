//! A short conversation that goes on from a turn as the whole one does.

use std::ops::Range;

use serde_json::json;
use tokenweir_core::Format;

use crate::pairing::{NO_RESULT, Pairing, pair_results};
use crate::{Conversation, HistoryMend, Message, PastCall, Role};

/// What stands before the marker word in the arguments of each of the turn's calls.
pub(super) const MARKED_ARGUMENTS_KEY: &str = r#"{"value":""#;

/// How much of what comes before the turn an excerpt has, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ExcerptContext {
    /// Placeholders for the system text, the user's message and the tools.
    Placeholders,
    /// The system text and the user's last message, in which some templates look for a switch such as `/no_think`.
    Instructions,
    /// All of it, for a template that counts calls or repeats the tools.
    Whole,
}

pub(super) struct Excerpt<'a> {
    conversation: &'a Conversation,
    earlier: &'a [Message],
    /// The turn, with the marker word for what the model wrote, and then the new messages.
    messages: Vec<Message>,
}

impl<'a> Excerpt<'a> {
    pub(super) fn new(conversation: &'a Conversation, turn: Range<usize>, word: &str) -> Self {
        let all = &conversation.messages;
        let marked_call = |call: &PastCall| {
            let arguments = format!(r#"{MARKED_ARGUMENTS_KEY}{word}"}}"#);
            PastCall::new(call.id.clone(), call.name.clone(), arguments)
        };
        let calls = all[turn.clone()].iter().flat_map(|message| &message.calls);
        let mut marked = Message::new(Role::Assistant, Vec::new());
        marked.calls = calls.map(marked_call).collect();
        if marked.calls.is_empty() {
            marked.content.push(word.to_owned());
        }
        let mut messages = vec![marked];
        messages.extend_from_slice(&all[turn.end..]);
        Self {
            conversation,
            earlier: &all[..turn.start],
            messages,
        }
    }

    /// The turn's calls.
    pub(super) fn calls(&self) -> &[PastCall] {
        &self.messages[0].calls
    }

    pub(super) fn new_messages(&self) -> &[Message] {
        &self.messages[1..]
    }

    /// Whether a new result may answer a call from before the turn.
    pub(super) fn has_stray_result(&self) -> bool {
        pair_results(&self.messages).contains(&Some(Pairing::Orphan))
    }

    /// Puts the turn's results in the order of its calls, with a note for each that is missing. A template that shows ids
    /// would not, but a model that wrote none has only the order to go by.
    pub(super) fn order_results(&mut self) -> Vec<HistoryMend> {
        let calls = self.calls().to_vec();
        let pairings = pair_results(&self.messages);
        let answered = |pairing: &Option<Pairing>| match *pairing {
            Some(Pairing::Answers(number)) if number < calls.len() => Some(number),
            _ => None,
        };
        let numbers = Vec::from_iter(pairings.iter().filter_map(answered));
        let lacks_some = !numbers.is_empty() && numbers.len() < calls.len();
        let mends = [
            (!numbers.is_sorted()).then_some(HistoryMend::ResultsOrdered),
            lacks_some.then_some(HistoryMend::ResultAdded),
        ];
        let mends = Vec::from_iter(mends.into_iter().flatten());
        if mends.is_empty() {
            return mends;
        }
        let note = |call: &PastCall| {
            let mut note = say(Role::Tool, NO_RESULT);
            note.call_id = Some(call.id.clone());
            note
        };
        let (mut results, mut others) = (Vec::from_iter(calls.iter().map(note)), Vec::new());
        for (message, pairing) in self.messages.drain(1..).zip(&pairings[1..]) {
            match answered(pairing) {
                Some(number) => results[number] = message,
                None => others.push(message),
            }
        }
        self.messages.extend(results.into_iter().chain(others));
        mends
    }

    /// Gives each call, and its result, the id that the model wrote for it, or else the one that it has in the whole
    /// conversation.
    pub(super) fn shape_call_ids(&mut self, format: &Format, written: Vec<String>) {
        let earlier_calls: usize = self.earlier.iter().map(|turn| turn.calls.len()).sum();
        let pairings = pair_results(&self.messages);
        let (mut written, mut ids) = (written.into_iter(), Vec::<String>::new());
        for (message, pairing) in self.messages.iter_mut().zip(pairings) {
            for call in &mut message.calls {
                let number = earlier_calls + ids.len();
                let shaped = || format.history_call_id(&call.id, &call.name, number);
                call.id = written.next().unwrap_or_else(shaped);
                ids.push(call.id.clone());
            }
            if let Some(number) = pairing.and_then(Pairing::call) {
                message.call_id = Some(ids[number].clone());
            }
        }
    }

    /// The excerpt with its new messages, and as a finished transcript that ends with the turn.
    pub(super) fn into_conversations(
        self,
        context: ExcerptContext,
    ) -> (Conversation, Conversation) {
        let whole = self.conversation;
        let mut finished = Conversation::new(self.earlier_messages(context));
        finished.tools = match context {
            _ if whole.tools.is_empty() => Vec::new(),
            ExcerptContext::Whole => whole.tools.clone(),
            ExcerptContext::Placeholders | ExcerptContext::Instructions => vec![tool("tool")],
        };
        finished.thinking = whole.thinking;
        finished.effort = whole.effort;
        finished.template_variables = whole.template_variables.clone();
        finished.template_defaults = whole.template_defaults.clone();

        let mut continued = finished.clone();
        continued.continue_last = whole.continue_last;
        finished.messages.push(self.messages[0].clone());
        continued.messages.extend(self.messages);
        end_with_last_message(&mut finished);
        (continued, finished)
    }

    fn earlier_messages(&self, context: ExcerptContext) -> Vec<Message> {
        let is_instruction =
            |message: &&Message| matches!(message.role, Role::System | Role::Developer);
        let instructions = self.earlier.iter().take_while(is_instruction);
        let last_of_user = self.earlier.iter().rfind(|turn| turn.role == Role::User);
        let kept = instructions.chain(last_of_user);
        match context {
            ExcerptContext::Placeholders => kept.map(|turn| say(turn.role, "Text")).collect(),
            ExcerptContext::Instructions => kept.cloned().collect(),
            ExcerptContext::Whole => self.earlier.to_vec(),
        }
    }
}

pub(super) fn end_with_last_message(conversation: &mut Conversation) {
    let variables = &mut conversation.template_variables;
    variables.insert("add_generation_prompt".into(), false.into());
}

pub(super) fn say(role: Role, text: &str) -> Message {
    Message::new(role, vec![text.to_owned()])
}

pub(super) fn tool(name: &str) -> serde_json::Value {
    let value = json!({"type": "string", "description": "A value."});
    let parameters = json!({"type": "object", "properties": {"value": value}, "required": []});
    let function = json!({"name": name, "description": "A tool.", "parameters": parameters});
    json!({"type": "function", "function": function})
}
