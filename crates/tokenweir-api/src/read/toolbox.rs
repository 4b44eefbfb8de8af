//! The tools of a request, as its history adds and removes them.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use serde_json::Value;
use tokenweir_core::Tool;
use tokenweir_types::{Conversation, Message, Role};

use super::{Fields, Function};
use crate::known::{ApiName, IgnoredFields};
use crate::{ApiError, Result, limits};

/// All that a request's `tools` give.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeclaredTools {
    pub(crate) toolbox: Toolbox,
    /// The names of those that take raw text.
    pub(crate) custom: HashSet<String>,
    pub(crate) ignored_fields: IgnoredFields,
}

impl DeclaredTools {
    /// Takes `tools` out of a body. `declare` reads each.
    pub(crate) fn read(
        body: &mut Fields,
        api: ApiName,
        declare: impl Fn(Fields, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut tools = Self {
            ignored_fields: IgnoredFields::screen_only_tools(body, api)?,
            ..Self::default()
        };
        body.each("tools", |tool| declare(tool, &mut tools))?;
        Ok(tools)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Toolbox {
    /// The definitions for the top of the prompt.
    listed: Vec<Value>,
    /// Copies share this until one changes it.
    known: Arc<KnownTools>,
    changes: usize,
    /// The request counts on a search that only a provider runs, so its deferred tools could never be found.
    pub(crate) needs_hosted_search: bool,
    /// The types of the tools that are left out, since only a provider can run or describe them.
    pub(crate) hosted: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct KnownTools {
    tools: Vec<KnownTool>,
    places: HashMap<String, usize>,
    /// Those for the decoder, if they have been made since the last change.
    callable: Option<Arc<[Tool]>>,
}

#[derive(Clone, Debug)]
struct KnownTool {
    function: Function,
    availability: Availability,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Availability {
    /// The model has not been shown it.
    Deferred,
    Offered,
    Removed,
}

impl Toolbox {
    /// Takes one of the request's own tools.
    pub(crate) fn declare(&mut self, mut function: Function) -> Result<()> {
        if function.is_deferred {
            return self.insert(function, Availability::Deferred);
        }
        self.listed.push(function.take_definition());
        self.insert(function, Availability::Offered)
    }

    /// Offers a tool that a message defines, from there on.
    pub(crate) fn add(&mut self, mut function: Function, message: &mut Message) -> Result<()> {
        self.count_change()?;
        let Some(&place) = self.known.places.get(&function.name) else {
            message.tools.push(function.take_definition());
            return self.insert(function, Availability::Offered);
        };
        let known = &mut self.edit().tools[place];
        if !known.function.is_same_as(&function) {
            (known.function, known.availability) = (function, Availability::Deferred);
        }
        known.offer(message);
        Ok(())
    }

    /// Offers the tool that a message names, from there on.
    pub(crate) fn load(&mut self, name: &str, message: &mut Message) -> Result<()> {
        self.count_change()?;
        match self.known.places.get(name) {
            Some(&place) => self.edit().tools[place].offer(message),
            None => message.content.push(note(name, "is not available")),
        }
        Ok(())
    }

    /// Withdraws the tool that a message names. What the prompt has shown of it stays.
    pub(crate) fn remove(&mut self, name: &str, message: &mut Message) -> Result<()> {
        self.count_change()?;
        let place = self.known.places.get(name).copied();
        let tool = place.map(|place| &mut self.edit().tools[place]);
        if let Some(tool) = tool.filter(|tool| tool.availability == Availability::Offered) {
            tool.availability = Availability::Removed;
            message.content.push(note(name, "is no longer available"));
        }
        Ok(())
    }

    /// Whether the model has no tool, now or earlier.
    pub(crate) fn is_empty(&self) -> bool {
        self.known.tools.is_empty()
    }

    /// The names of the tools that can be called now.
    pub(crate) fn callable_names(&self) -> impl Iterator<Item = &str> {
        let callable = self.known.tools.iter().filter(|tool| tool.is_callable());
        callable.map(|tool| tool.function.name.as_str())
    }

    /// Gives a conversation that has all its messages the tools for the top of its prompt.
    pub(crate) fn list_in(&mut self, conversation: &mut Conversation) {
        // No prompt comes before the leading instructions, so their tools can go where the model expects them.
        let mut is_leading = true;
        conversation.messages.retain_mut(|message| {
            is_leading &= matches!(message.role, Role::System | Role::Developer);
            if !is_leading || message.tools.is_empty() {
                return true;
            }
            self.listed.append(&mut message.tools);
            !message.content.is_empty()
        });
        conversation.tools = mem::take(&mut self.listed);
        if self.needs_hosted_search {
            for tool in &mut self.edit().tools {
                if tool.availability == Availability::Deferred {
                    conversation.tools.push(tool.function.take_definition());
                    tool.availability = Availability::Offered;
                }
            }
        }
    }

    /// Passes on the name of a tool that can be called, and refuses any other.
    pub(crate) fn offered(&self, name: String) -> Result<String> {
        let tool = self
            .known
            .places
            .get(&name)
            .map(|&place| &self.known.tools[place]);
        let problem = match tool.map(|tool| tool.availability) {
            Some(Availability::Offered) => return Ok(name),
            Some(Availability::Deferred) => "is deferred, and no message has loaded it",
            Some(Availability::Removed) => "was removed by a message",
            None => "is not among `tools`",
        };
        let message = format!("the tool `{name:.256}` {problem}");
        Err(ApiError::invalid(message))
    }

    /// The tools that can be called, for the decoder, and the names of the strict ones.
    pub(super) fn into_callable(self) -> (Arc<[Tool]>, Vec<String>) {
        let callable = self.known.tools.iter().filter(|tool| tool.is_callable());
        let strict = callable.filter(|tool| tool.function.strict);
        let strict = strict.map(|tool| tool.function.name.clone()).collect();
        if let Some(callable) = &self.known.callable {
            return (callable.clone(), strict);
        }
        let tools = Arc::unwrap_or_clone(self.known).tools;
        (for_decoder(tools), strict)
    }

    /// Makes now what each copy would make for itself.
    pub(super) fn prepare_for_copies(&mut self) {
        let known = self.edit();
        known.callable = Some(for_decoder(known.tools.clone()));
    }

    /// How often messages have added or removed a tool.
    pub(crate) fn changes(&self) -> usize {
        self.changes
    }

    fn edit(&mut self) -> &mut KnownTools {
        let known = Arc::make_mut(&mut self.known);
        known.callable = None;
        known
    }

    fn insert(&mut self, function: Function, availability: Availability) -> Result<()> {
        let KnownTools { tools, places, .. } = self.edit();
        limits::TOOLS.check(tools.len() + 1)?;
        places.insert(function.name.clone(), tools.len());
        tools.push(KnownTool {
            function,
            availability,
        });
        Ok(())
    }

    fn count_change(&mut self) -> Result<()> {
        self.changes += 1;
        limits::TOOL_CHANGES.check(self.changes)
    }
}

impl KnownTool {
    fn is_callable(&self) -> bool {
        self.availability == Availability::Offered
    }

    /// A schema is shown once, however often its tool is named.
    fn offer(&mut self, message: &mut Message) {
        match mem::replace(&mut self.availability, Availability::Offered) {
            Availability::Deferred => message.tools.push(self.function.take_definition()),
            _ => message
                .content
                .push(note(&self.function.name, "is available")),
        }
    }
}

fn for_decoder(tools: Vec<KnownTool>) -> Arc<[Tool]> {
    let callable = tools.into_iter().filter(KnownTool::is_callable);
    let tools = callable.map(|KnownTool { function, .. }| {
        let parameters = function.parameters.map_or(Value::Null, |schema| schema.0);
        Tool::new(function.name, parameters)
    });
    tools.collect()
}

fn note(name: &str, state: &str) -> String {
    format!("[The tool {name:.256} {state}.]")
}
