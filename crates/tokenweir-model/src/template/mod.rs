//! From a conversation to the text of its prompt, by the model's own chat template.

mod files;
mod habits;
mod probe;
mod size;
mod thinking;
mod tools;
mod turns;
mod values;

use std::collections::BTreeMap;
use std::path::Path;

use jiff::civil::DateTime;
use minijinja::Value;
use minijinja::value::Serde;
use tokenweir_core::Format;

use self::habits::Habits;
use self::thinking::Thinking;
use self::values::Values;
use crate::control::Guard;
use crate::jinja::{Jinja, Setting};
use crate::{Checkpoint, Conversation, LoadError, Message, PromptError, Role};

/// Put after the text that is to be continued, to find where the prompt has to end.
const CONTINUE_HERE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// A model's chat template, with what probing has shown of how it wants a conversation handed over.
#[derive(Debug)]
pub struct ChatTemplate {
    main: Variant,
    /// The template named `tool_use`, which takes the requests that have tools.
    for_tools: Option<Variant>,
    now: Option<DateTime>,
}

impl ChatTemplate {
    /// Compiles a template. `special_tokens` are the tokens that it knows by name, such as `bos_token`.
    pub fn new(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self, LoadError> {
        Ok(Self {
            main: Variant::new(source, special_tokens)?,
            for_tools: None,
            now: None,
        })
    }

    /// Compiles the template in a Jinja file, or in the `chat_template` of a `.json` file.
    pub fn from_file(
        path: &Path,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        Self::compile(files::in_file(path)?, special_tokens)
            .map_err(|error| LoadError::file(path, error))
    }

    /// Compiles a checkpoint's template, wherever it keeps it.
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        Self::compile(files::in_checkpoint(checkpoint)?, special_tokens)
    }

    fn compile(
        (main, for_tools): files::Sources,
        special_tokens: &BTreeMap<String, String>,
    ) -> Result<Self, LoadError> {
        let for_tools = for_tools
            .map(|source| Variant::new(&source, special_tokens))
            .transpose()?;
        Ok(Self {
            for_tools,
            ..Self::new(&main, special_tokens)?
        })
    }

    /// Has the calls in a history shown under ids of the shape that this format's models write.
    #[doc(hidden)]
    pub fn set_format(&mut self, format: &Format) {
        for variant in std::iter::once(&mut self.main).chain(&mut self.for_tools) {
            variant.habits.format = Some(format.clone());
        }
    }

    /// Fixes the time that the template sees, which is otherwise the local time of each rendering.
    #[doc(hidden)]
    pub fn set_time(&mut self, now: Option<DateTime>) {
        self.now = now;
    }

    /// The template's text. Of several, it is the one for requests with tools.
    #[doc(hidden)]
    pub fn source(&self) -> &str {
        &self.variant(true).source
    }

    /// A prompt that ends as the template opens the model's turn, for decoding an output whose own prompt is not known.
    #[doc(hidden)]
    pub fn sample_prompt(&self) -> Option<String> {
        let messages = vec![Message::new(Role::User, vec!["Hello".into()])];
        self.render(&Conversation::new(messages)).ok()
    }

    /// The text of the prompt for a conversation.
    pub fn render(&self, conversation: &Conversation) -> Result<String, PromptError> {
        self.render_guarded(conversation, &Guard::off())
    }

    /// Renders with every string of the request passed through `guard`.
    pub(crate) fn render_guarded(
        &self,
        conversation: &Conversation,
        guard: &Guard,
    ) -> Result<String, PromptError> {
        let variant = self.variant(!conversation.tools.is_empty());
        variant.render(conversation, &variant.habits, guard, self.now)
    }

    /// Renders a conversation as a finished transcript, with no new turn opened after it.
    pub(crate) fn render_transcript(
        &self,
        conversation: &Conversation,
    ) -> Result<String, PromptError> {
        let variant = self.variant(!conversation.tools.is_empty());
        variant.render_transcript(conversation, &variant.habits, self.now)
    }

    /// The tokens that it knows by name.
    pub(crate) fn special_tokens(&self) -> &BTreeMap<String, String> {
        &self.main.special_tokens
    }

    /// Whether the template may cut text out of the middle of a string.
    pub(crate) fn rewrites_strings(&self) -> bool {
        let uses_replace = |variant: &Variant| {
            ["replace(", "replace ("]
                .iter()
                .any(|call| variant.source.contains(call))
        };
        uses_replace(&self.main) || self.for_tools.as_ref().is_some_and(uses_replace)
    }

    fn variant(&self, has_tools: bool) -> &Variant {
        self.for_tools
            .as_ref()
            .filter(|_| has_tools)
            .unwrap_or(&self.main)
    }
}

/// One of a checkpoint's templates.
#[derive(Debug)]
struct Variant {
    source: String,
    jinja: Jinja,
    special_tokens: BTreeMap<String, String>,
    habits: Habits,
    thinking: Thinking,
}

impl Variant {
    fn new(source: &str, special_tokens: &BTreeMap<String, String>) -> Result<Self, LoadError> {
        if source.trim().is_empty() {
            return Err(LoadError::Template("it is empty".to_owned()));
        }
        let mut variant = Self {
            source: source.to_owned(),
            jinja: Jinja::compile(source)?,
            special_tokens: special_tokens.clone(),
            habits: Habits::default(),
            thinking: Thinking::default(),
        };
        // Each of the many probes would run to the limit.
        let greeting = Conversation::new(vec![probe::user(1)]);
        if let Err(error @ PromptError::Limit { .. }) =
            variant.render(&greeting, &variant.habits, &Guard::off(), None)
        {
            return Err(LoadError::Template(error.to_string()));
        }
        variant.habits = probe::habits(&variant);
        variant.thinking = Thinking::probe(&variant);
        Ok(variant)
    }

    /// Whether the template has this word as a string of its own.
    fn quotes(&self, word: &str) -> bool {
        ['"', '\'']
            .iter()
            .any(|quote| self.source.contains(&format!("{quote}{word}{quote}")))
    }

    fn render(
        &self,
        conversation: &Conversation,
        habits: &Habits,
        guard: &Guard,
        now: Option<DateTime>,
    ) -> Result<String, PromptError> {
        let values = Values::new(habits, guard);
        let mut turns = turns::arrange(&conversation.messages, habits);
        if !conversation.continue_last {
            return self.render_turns(conversation, &turns, true, &values, now);
        }
        let last = turns
            .last_mut()
            .filter(|last| last.role == Role::Assistant && last.calls.is_empty());
        last.ok_or(PromptError::CannotContinue)?
            .append(CONTINUE_HERE);
        let text = self.render_turns(conversation, &turns, false, &values, now)?;
        let (before, after) = text
            .rsplit_once(CONTINUE_HERE.trim_end())
            .ok_or(PromptError::CannotContinue)?;
        // A template that trimmed the tag's space would have trimmed the message's own too.
        Ok(if after.starts_with(' ') {
            before
        } else {
            before.trim_end()
        }
        .to_owned())
    }

    fn render_transcript(
        &self,
        conversation: &Conversation,
        habits: &Habits,
        now: Option<DateTime>,
    ) -> Result<String, PromptError> {
        let turns = turns::arrange(&conversation.messages, habits);
        self.render_turns(
            conversation,
            &turns,
            false,
            &Values::new(habits, &Guard::off()),
            now,
        )
    }

    fn render_turns(
        &self,
        conversation: &Conversation,
        turns: &[turns::Turn],
        add_generation_prompt: bool,
        values: &Values,
        now: Option<DateTime>,
    ) -> Result<String, PromptError> {
        let messages: Value = turns.iter().map(|turn| values.message(turn)).collect();
        let setting = Setting {
            now,
            guard: values.guard,
            input_bytes: size::conversation_size(conversation),
        };
        let render = |tools: &[serde_json::Value]| {
            let switches = self
                .thinking
                .variables(conversation.thinking, conversation.effort);
            let switches = switches
                .into_iter()
                .map(|(name, value)| (name, Serde(value).into()));
            let [defaults, given] = [
                &conversation.template_defaults,
                &conversation.template_variables,
            ]
            .map(|variables| {
                variables
                    .iter()
                    .map(|(name, value)| (name.as_str(), values.guard.json(value)))
            });
            let tools = (!tools.is_empty()).then(|| {
                tools
                    .iter()
                    .map(|tool| values.guard.json(tool))
                    .collect::<Value>()
            });
            let own = [("messages", messages.clone()), ("tools", tools.into())];
            let opening = [("add_generation_prompt", add_generation_prompt.into())];
            self.render_with(
                defaults
                    .chain(switches)
                    .chain(opening)
                    .chain(given)
                    .chain(own),
                setting,
            )
        };
        render(&conversation.tools).or_else(|error| match error {
            PromptError::Template(_) if !conversation.tools.is_empty() => {
                render(&tools::spelled_out(&conversation.tools)).or(Err(error))
            }
            _ => Err(error),
        })
    }

    fn render_with<'a>(
        &'a self,
        variables: impl IntoIterator<Item = (&'a str, Value)>,
        setting: Setting,
    ) -> Result<String, PromptError> {
        let tokens = self
            .special_tokens
            .iter()
            .map(|(name, token)| (name.as_str(), token.into()));
        let absent = ["tools", "documents"].map(|name| (name, Value::from(())));
        self.jinja
            .render(tokens.chain(absent).chain(variables), setting)
    }
}
