//! Finds a template's habits by rendering small conversations and looking for their words in the result.
//!
//! Each probe runs with the habits found so far, so the order matters.

mod calls;
mod content;
mod images;
mod results;
mod samples;
mod tools;
mod turns;

use std::{panic, thread};

use serde_json::Value;

pub(super) use self::images::images;
pub(super) use self::samples::user;
use self::samples::{ABOUT_TOOL, TOOL, plain_tool, words};
use super::Variant;
use super::habits::Habits;
use super::mend::PromptEnd;
use crate::{Conversation, Message};

/// The habits for requests without tools, and for those with them.
///
/// Nearly every template takes another path when there are tools, so neither tells the other. They are found at once.
pub(super) fn habits(template: &Variant) -> (Habits, Habits) {
    let mut without_tools = HabitProber::new(template, Vec::new());
    without_tools.content_type();
    let mut with_tools = HabitProber::new(template, vec![plain_tool()]);
    with_tools.habits.needs_parts = without_tools.habits.needs_parts.clone();
    thread::scope(|scope| {
        let without_tools = scope.spawn(|| without_tools.probe_messages());
        with_tools.tool_list();
        with_tools.schemas();
        with_tools.content_type();
        let with_tools = with_tools.probe_messages();
        let without_tools = without_tools
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause));
        (without_tools, with_tools)
    })
}

struct HabitProber<'a> {
    template: &'a Variant,
    /// The tools that every probe offers.
    tools: Vec<Value>,
    habits: Habits,
}

impl<'a> HabitProber<'a> {
    fn new(template: &'a Variant, tools: Vec<Value>) -> Self {
        Self {
            template,
            tools,
            habits: Habits::default(),
        }
    }

    fn probe_messages(mut self) -> Habits {
        self.one_call();
        self.several_calls();
        self.odd_calls();
        self.reasoning();
        self.text_with_calls();
        self.order_of_turns();
        self.system_prompt();
        self.first_turn();
        self.odd_results();
        self.later_instructions();
        self.added_tools();
        self.parts();
        self.empty_messages();
        self.habits
    }

    /// Sets a habit to the first of `ways` that works, or leaves it as it was and returns false.
    fn choose<T>(
        &mut self,
        ways: impl IntoIterator<Item = T>,
        habit: impl Fn(&mut Habits) -> &mut T,
        works: impl Fn(&Self) -> bool,
    ) -> bool {
        for way in ways {
            let before = std::mem::replace(habit(&mut self.habits), way);
            if works(self) {
                return true;
            }
            *habit(&mut self.habits) = before;
        }
        false
    }

    /// Turns a habit on if these conversations are shown only then.
    fn turn_on_for(&mut self, probes: &[&[Message]], habit: impl Fn(&mut Habits) -> &mut bool) {
        self.choose([false, true], habit, |p| p.shows_all(probes));
    }

    fn render(&self, messages: &[Message]) -> Option<String> {
        self.render_to(messages, PromptEnd::NewTurn)
    }

    fn render_to(&self, messages: &[Message], end: PromptEnd) -> Option<String> {
        let mut conversation = Conversation::new(messages.to_vec());
        conversation.tools = self.tools.clone();
        self.template.render_probe(&conversation, &self.habits, end)
    }

    /// The rendering, if it has the tools, and every message's words in their order.
    fn shown(&self, messages: &[Message]) -> Option<String> {
        let text = self.render(messages).filter(|text| self.has_tools(text))?;
        words(messages).try_fold(text.as_str(), |rest, word| Some(rest.split_once(word)?.1))?;
        Some(text)
    }

    fn shows(&self, messages: &[Message]) -> bool {
        self.shown(messages).is_some()
    }

    fn shows_all(&self, probes: &[&[Message]]) -> bool {
        probes.iter().all(|probe| self.shows(probe))
    }

    /// Whether the rendering has the tools and every word, in any order.
    fn keeps(&self, messages: &[Message]) -> bool {
        self.render(messages).is_some_and(|text| {
            self.has_tools(&text) && words(messages).all(|word| text.contains(word))
        })
    }

    fn has_tools(&self, text: &str) -> bool {
        self.tools.is_empty() || (text.contains(TOOL) && text.contains(ABOUT_TOOL))
    }

    /// Whether the text ends as the prompt for one of these conversations does.
    fn ends_like(&self, text: &str, probes: &[&[Message]]) -> bool {
        let ending = |text: &str| text.chars().rev().take(10).collect::<String>();
        let mut prompts = probes.iter().filter_map(|probe| self.render(probe));
        prompts.any(|prompt| ending(&prompt) == ending(text))
    }
}
