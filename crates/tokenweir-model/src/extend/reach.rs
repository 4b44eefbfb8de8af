//! How far back a template looks when it renders a message, found by rendering samples in part and whole.

use std::collections::BTreeSet;

use regex::Regex;

use super::excerpt::{Excerpt, ExcerptContext, say, tool};
use crate::{Conversation, Message, Model, PastCall, Role};

/// A quoted string that a template looks for in another.
const SOUGHT_STRING: &str = r#"['"]([^'"\n]{2,64})['"]\s+(?:not\s+)?in\b|(?:with|find|split|count)\(\s*['"]([^'"\n]{2,64})['"]"#;

/// The least context in which new messages are rendered as in the whole conversation.
#[derive(Debug)]
pub(super) struct TemplateReach {
    for_results: ExcerptContext,
    for_other_messages: ExcerptContext,
}

impl TemplateReach {
    pub(super) fn probe(model: &Model, word: &str) -> Self {
        let starts = starts(model.template().source());
        let least_context = |endings: &[Vec<Message>]| {
            let suffices = |&context: &ExcerptContext| {
                let mut samples = starts
                    .iter()
                    .flat_map(|start| endings.iter().map(move |ending| (start, ending.as_slice())));
                samples.all(|(start, ending)| renders_alike(model, word, start, ending, context))
            };
            let short = [ExcerptContext::Placeholders, ExcerptContext::Instructions];
            let found = short.into_iter().find(suffices);
            found.unwrap_or(ExcerptContext::Whole)
        };
        let (answer, question) = (say(Role::Assistant, "Answer"), say(Role::User, "Next"));
        let [call, result] = call_and_result(3);
        Self {
            for_results: least_context(&[vec![call.clone(), result.clone()]]),
            for_other_messages: least_context(&[
                vec![answer.clone(), question.clone()],
                vec![call.clone(), result.clone(), question.clone()],
                vec![call.clone(), result.clone(), say(Role::System, "Note")],
                vec![answer, question, call, result],
            ]),
        }
    }

    pub(super) fn context_for(&self, excerpt: &Excerpt<'_>) -> ExcerptContext {
        let is_result = |message: &Message| message.role == Role::Tool;
        // Some templates number the images of the whole conversation.
        let has_images = |message: &Message| message.images().next().is_some();
        if excerpt.has_stray_result() || excerpt.new_messages().iter().any(has_images) {
            ExcerptContext::Whole
        } else if !excerpt.calls().is_empty() && excerpt.new_messages().iter().all(is_result) {
            self.for_results
        } else {
            self.for_other_messages
        }
    }
}

/// Whether the text after a turn is the same in this context as in the whole. `ending` begins with the turn.
fn renders_alike(
    model: &Model,
    word: &str,
    start: &Conversation,
    ending: &[Message],
    context: ExcerptContext,
) -> bool {
    let turn = start.messages.len();
    let mut conversation = start.clone();
    conversation.messages.extend_from_slice(ending);
    let after_turn = |context| {
        let mut excerpt = Excerpt::new(&conversation, turn..turn + 1, word);
        excerpt.shape_call_ids(model.lexicon().format(), Vec::new());
        let (continued, _) = excerpt.into_conversations(context);
        let text = model.template().render(&continued).ok()?;
        Some(text.split_once(word)?.1.to_owned())
    };
    after_turn(context) == after_turn(ExcerptContext::Whole)
}

/// Conversations that wait for the assistant. They differ in their settings, and in which messages have a string that the
/// template looks for.
fn starts(source: &str) -> Vec<Conversation> {
    let plain = start_with("", "");
    let changed = |change: fn(&mut Conversation)| {
        let mut conversation = plain.clone();
        change(&mut conversation);
        conversation
    };
    let mut starts = vec![
        changed(|start| start.thinking = Some(true)),
        changed(|start| start.thinking = Some(false)),
        changed(|start| start.tools.clear()),
        plain,
    ];
    let pattern = Regex::new(SOUGHT_STRING).expect("it is a valid pattern");
    let sought = pattern.captures_iter(source);
    let sought = sought.filter_map(|found| found.get(1).or(found.get(2)));
    for string in BTreeSet::from_iter(sought.map(|string| string.as_str())) {
        starts.extend([start_with(string, ""), start_with("", string)]);
    }
    starts
}

/// `instruction` goes in the system text and in the user's last message, and `older` in the one before.
fn start_with(instruction: &str, older: &str) -> Conversation {
    let mut messages = vec![
        say(Role::System, &format!("Rules {instruction}")),
        say(Role::User, &format!("First {older}")),
    ];
    messages.extend(call_and_result(1));
    messages.push(say(Role::Assistant, "Done"));
    messages.push(say(Role::User, &format!("Second {instruction}")));
    messages.extend(call_and_result(2));
    let mut conversation = Conversation::new(messages);
    conversation.tools = ["tool_1", "tool_2", "tool_3"].map(tool).into();
    conversation
}

fn call_and_result(number: usize) -> [Message; 2] {
    let (id, name) = (format!("call_{number}"), format!("tool_{number}"));
    let mut call = Message::new(Role::Assistant, Vec::new());
    call.reasoning = Some("Thought".into());
    call.calls = vec![PastCall::new(id.clone(), name, r#"{"value":"a"}"#.into())];
    let mut result = say(Role::Tool, "Result");
    result.call_id = Some(id);
    [call, result]
}
