//! The tools of a request, as its history adds and removes them.

use std::collections::HashMap;
use std::mem;

use serde_json::Value;
use tokenweir_core::Tool;
use tokenweir_types::{Conversation, Message, Role};

use super::Function;
use crate::{ApiError, Result, limits};

#[derive(Debug, Default)]
pub(crate) struct Toolbox {
    /// The definitions for the top of the prompt.
    listed: Vec<Value>,
    tools: Vec<KnownTool>,
    places: HashMap<String, usize>,
    changes: usize,
    /// The request counts on a search that only a provider runs, so its deferred tools could never be found.
    pub(crate) needs_hosted_search: bool,
    /// The types of the tools that are left out, since only a provider can run or describe them.
    pub(crate) hosted: Vec<String>,
}

#[derive(Debug)]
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
        let Some(&place) = self.places.get(&function.name) else {
            message.tools.push(function.take_definition());
            return self.insert(function, Availability::Offered);
        };
        let known = &mut self.tools[place];
        if !known.function.is_same_as(&function) {
            (known.function, known.availability) = (function, Availability::Deferred);
        }
        known.offer(message);
        Ok(())
    }

    /// Offers the tool that a message names, from there on.
    pub(crate) fn load(&mut self, name: &str, message: &mut Message) -> Result<()> {
        self.count_change()?;
        match self.places.get(name) {
            Some(&place) => self.tools[place].offer(message),
            None => message.content.push(note(name, "is not available")),
        }
        Ok(())
    }

    /// Withdraws the tool that a message names. What the prompt has shown of it stays.
    pub(crate) fn remove(&mut self, name: &str, message: &mut Message) -> Result<()> {
        self.count_change()?;
        let tool = self.places.get(name).map(|&place| &mut self.tools[place]);
        if let Some(tool) = tool.filter(|tool| tool.availability == Availability::Offered) {
            tool.availability = Availability::Removed;
            message.content.push(note(name, "is no longer available"));
        }
        Ok(())
    }

    /// Whether the model has no tool, now or earlier.
    pub(super) fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    /// The names of the tools that can be called now.
    pub(crate) fn callable_names(&self) -> impl Iterator<Item = &str> {
        let callable = self.tools.iter().filter(|tool| tool.is_callable());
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
        for tool in &mut self.tools {
            if self.needs_hosted_search && tool.availability == Availability::Deferred {
                self.listed.push(tool.function.take_definition());
                tool.availability = Availability::Offered;
            }
        }
        conversation.tools = mem::take(&mut self.listed);
    }

    /// Passes on the name of a tool that can be called, and refuses any other.
    pub(crate) fn offered(&self, name: String) -> Result<String> {
        let tool = self.places.get(&name).map(|&place| &self.tools[place]);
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
    pub(super) fn into_callable(self) -> (Vec<Tool>, Vec<String>) {
        let mut strict = Vec::new();
        let callable = self.tools.into_iter().filter(KnownTool::is_callable);
        let tools = callable.map(|KnownTool { function, .. }| {
            strict.extend(function.strict.then(|| function.name.clone()));
            let parameters = function.parameters.map_or(Value::Null, |schema| schema.0);
            Tool::new(function.name, parameters)
        });
        (tools.collect(), strict)
    }

    fn insert(&mut self, function: Function, availability: Availability) -> Result<()> {
        limits::TOOLS.check(self.tools.len() + 1)?;
        self.places.insert(function.name.clone(), self.tools.len());
        self.tools.push(KnownTool {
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

fn note(name: &str, state: &str) -> String {
    format!("[The tool {name:.256} {state}.]")
}
