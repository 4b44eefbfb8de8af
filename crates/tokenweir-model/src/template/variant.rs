//! One of a checkpoint's templates, and the way from a conversation to its variables.

use std::collections::BTreeMap;

use jiff::civil::DateTime;
use minijinja::Value;
use minijinja::value::Serde;
use tokenweir_core::Format;

use super::habits::{CallLayout, Habits};
use super::mend::{History, MendContext, PromptEnd, complete_schemas};
use super::thinking::Thinking;
use super::values::Values;
use super::{Rendering, continuation, probe, size};
use crate::control::Guard;
use crate::jinja::{Jinja, RenderSetting};
use crate::{Conversation, HistoryMend, LoadError, PromptError};

#[derive(Debug)]
pub(super) struct Variant {
    pub(super) source: String,
    jinja: Jinja,
    pub(super) special_tokens: BTreeMap<String, String>,
    /// For requests without tools.
    pub(super) habits: Habits,
    /// Many templates take another path when there are tools.
    pub(super) habits_with_tools: Habits,
    thinking: Thinking,
    pub(super) format: Option<Format>,
    /// Goes before each prompt that the template does not start with it.
    pub(super) required_bos: Option<String>,
}

impl Variant {
    pub(super) fn new(
        source: &str,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        if source.trim().is_empty() {
            return Err(LoadError::Template("it is empty".to_owned()));
        }
        let mut variant = Self {
            source: source.to_owned(),
            jinja: Jinja::compile(source)?,
            special_tokens: special_tokens.clone(),
            habits: Habits::default(),
            habits_with_tools: Habits::default(),
            thinking: Thinking::default(),
            format: None,
            required_bos: None,
        };
        // Each of the many probes would run to the limit.
        let greeting = Conversation::new(vec![probe::user(1)]);
        if let Err(error @ PromptError::Limit { .. }) =
            variant.render_sample(&greeting, PromptEnd::NewTurn, None)
        {
            return Err(LoadError::Template(error.to_string()));
        }
        (variant.habits, variant.habits_with_tools) = probe::habits(&variant);
        variant.thinking = Thinking::probe(&variant);
        Ok(variant)
    }

    /// Whether the template has this word as a string of its own.
    pub(super) fn quotes(&self, word: &str) -> bool {
        ['"', '\'']
            .iter()
            .any(|quote| self.source.contains(&format!("{quote}{word}{quote}")))
    }

    /// Renders a client's conversation. No probe foresees every refusal, so after one it asks less and less of the
    /// template: first not to list the tools, and then only to show plain turns.
    pub(super) fn render_request(
        &self,
        conversation: &Conversation,
        guard: &Guard,
        now: Option<DateTime>,
    ) -> Result<Rendering, PromptError> {
        let opens_no_turn = conversation.template_variables.get("add_generation_prompt")
            == Some(&serde_json::Value::Bool(false));
        let end = if conversation.continue_last || opens_no_turn {
            PromptEnd::LastMessage
        } else {
            PromptEnd::NewTurn
        };
        let render = |habits: &Habits| self.render(conversation, habits, guard, end, now);
        let refusal = match render(self.habits_for(conversation)) {
            Err(refusal @ PromptError::Template(_)) => refusal,
            other => return other,
        };
        if !conversation.tools.is_empty()
            && let Ok(rendering) = render(&self.habits.refusing_tools())
        {
            return Ok(rendering);
        }
        let mut rendering = render(&self.habits.flattening()).or(Err(refusal))?;
        rendering.mends.push(HistoryMend::Flattened);
        Ok(rendering)
    }

    /// Renders a conversation from which the model's format is to be found, so no call in it is of our writing.
    pub(super) fn render_sample(
        &self,
        conversation: &Conversation,
        end: PromptEnd,
        now: Option<DateTime>,
    ) -> Result<String, PromptError> {
        let mut habits = self.habits_for(conversation).clone();
        if habits.calls == CallLayout::WrittenOut {
            habits.calls = CallLayout::Together;
        }
        let rendering = self.render(conversation, &habits, &Guard::off(), end, now)?;
        Ok(rendering.text)
    }

    /// Renders with habits on trial. The time is fixed, since probes are compared.
    pub(super) fn render_probe(
        &self,
        conversation: &Conversation,
        habits: &Habits,
        end: PromptEnd,
    ) -> Option<String> {
        let now = Some(DateTime::default());
        let rendering = self.render(conversation, habits, &Guard::off(), end, now);
        Some(rendering.ok()?.text)
    }

    fn habits_for(&self, conversation: &Conversation) -> &Habits {
        if conversation.tools.is_empty() {
            &self.habits
        } else {
            &self.habits_with_tools
        }
    }

    fn render(
        &self,
        conversation: &Conversation,
        habits: &Habits,
        guard: &Guard,
        end: PromptEnd,
        now: Option<DateTime>,
    ) -> Result<Rendering, PromptError> {
        let format = self.format.as_ref();
        let context = MendContext {
            habits,
            format,
            guard,
            end,
        };
        let mut history = History::mended(conversation, context);
        let values = Values::new(habits, guard);
        let setting = RenderSetting {
            now,
            guard,
            input_bytes: size::conversation_size(conversation),
        };
        let run = |history: &mut History, end| {
            let messages = history.messages.iter();
            let messages: Value = messages.map(|message| values.message(message)).collect();
            let run_with = |history: &History| {
                let own = [
                    ("messages", messages.clone()),
                    ("tools", values.tools(&history.tools)),
                ];
                let variables = self.variables(conversation, guard, end).chain(own);
                self.jinja.render(variables, setting)
            };
            run_with(history).or_else(|error| match error {
                PromptError::Template(_) if !history.tools.is_empty() => {
                    complete_schemas(&mut history.tools);
                    history.mends.insert(HistoryMend::SchemasCompleted);
                    run_with(history).or(Err(error))
                }
                _ => Err(error),
            })
        };
        let mut text = if conversation.continue_last {
            continuation::render(conversation, &mut history, format, run)?
        } else {
            run(&mut history, end)?
        };
        if let Some(bos) = &self.required_bos
            && !text.trim_start().starts_with(bos)
        {
            text.insert_str(0, bos);
        }
        Ok(Rendering {
            text,
            images: history.images(),
            mends: history.mends.into_iter().collect(),
        })
    }

    /// All the variables but the messages and the tools. Of two with one name, the later wins.
    fn variables<'a>(
        &'a self,
        conversation: &'a Conversation,
        guard: &'a Guard,
        end: PromptEnd,
    ) -> impl Iterator<Item = (&'a str, Value)> {
        let tokens = self.special_tokens.iter();
        let tokens = tokens.map(|(name, token)| (name.as_str(), token.into()));
        let guarded = |variables: &'a serde_json::Map<String, serde_json::Value>| {
            let variables = variables.iter();
            variables.map(|(name, value)| (name.as_str(), guard.json(value)))
        };
        let switches = self
            .thinking
            .variables(conversation.thinking, conversation.effort)
            .into_iter()
            .map(|(name, value)| (name, Serde(value).into()));
        let opens_turn = end == PromptEnd::NewTurn;
        tokens
            .chain([("documents", Value::from(()))])
            .chain(guarded(&conversation.template_defaults))
            .chain(switches)
            .chain([("add_generation_prompt", opens_turn.into())])
            .chain(guarded(&conversation.template_variables))
    }
}
