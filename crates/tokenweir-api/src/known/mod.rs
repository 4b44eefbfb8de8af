//! No field is ignored in silence: each one works, is refused by name, or is reported as ignored.

mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use self::table::{Handling, OBJECTS, SECTIONS};
use crate::read::{Fields, parse_body};
use crate::{ApiError, Result};

/// The most fields that are reported of one request, and the most characters of a name.
const MAX_REPORTED_FIELDS: usize = 32;
const MAX_NAME_CHARACTERS: usize = 64;

/// By API, the object that a field is in (empty for the body), and its name.
type HandlingIndex<'a> = HashMap<(ApiName, &'a str, &'a str), Handling>;

static HANDLINGS: LazyLock<HandlingIndex<'static>> = LazyLock::new(|| {
    let mut index = HandlingIndex::new();
    for row in SECTIONS.iter().flat_map(|(_, rows)| *rows) {
        for path in row.names.split(' ') {
            let (object, name) = path.split_once('.').unwrap_or(("", path));
            index.extend(
                row.apis
                    .iter()
                    .map(|&api| ((api, object, name), row.handling)),
            );
        }
    }
    index
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ApiName {
    Chat,
    Completions,
    Responses,
    Messages,
}

/// A field of a request that was accepted and has no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IgnoredField {
    /// Its path, such as `text.verbosity`. It is short, and has `?` for any character unfit for a header or a log.
    pub name: String,
    /// Why it has no effect.
    pub reason: IgnoreReason,
}

/// Why a field has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IgnoreReason {
    /// It is known, and the answer is right without it.
    Harmless,
    /// No API or engine that we know defines it.
    Unknown,
    /// It is a type of tool that only a provider can run or describe.
    HostedTool,
}

impl IgnoreReason {
    /// Its name in logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Harmless => "harmless",
            Self::Unknown => "unknown",
            Self::HostedTool => "hosted_tool",
        }
    }
}

/// The ignored fields of one request, each once.
#[derive(Clone, Debug, Default)]
pub(crate) struct IgnoredFields(pub(crate) Vec<IgnoredField>);

impl IgnoredFields {
    /// Looks each field of a body up, and refuses one that would change the answer and does not work.
    pub(crate) fn screen(body: &Fields, api: ApiName) -> Result<Self> {
        let mut ignored = Self::default();
        ignored.screen_object(api, "", &body.0)?;
        Ok(ignored)
    }

    /// The same for the fields of a body's tools, which are read before the rest.
    pub(crate) fn screen_only_tools(body: &Fields, api: ApiName) -> Result<Self> {
        let mut ignored = Self::default();
        if let Some(Value::Array(tools)) = body.peek("tools") {
            let screened = ignored.screen_tools(api, tools);
            screened.map_err(|error| error.in_field("tools"))?;
        }
        Ok(ignored)
    }

    /// With those of another part of the body.
    pub(crate) fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self.0.truncate(MAX_REPORTED_FIELDS);
        self
    }

    fn screen_object(
        &mut self,
        api: ApiName,
        object: &str,
        fields: &Map<String, Value>,
    ) -> Result<()> {
        let handlings: &HandlingIndex<'_> = &HANDLINGS;
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let outcome = match (handlings.get(&(api, object, name)), value) {
                (Some(Handling::Works), Value::Object(inner))
                    if OBJECTS.contains(&name.as_str()) =>
                {
                    self.screen_object(api, name, inner)
                }
                (Some(Handling::Works), Value::Array(tools)) if name == "tools" => {
                    self.screen_tools(api, tools)
                }
                (Some(Handling::Works), _) => Ok(()),
                (Some(Handling::Refused(neutral)), _) => check_neutral(value, neutral),
                (Some(Handling::Harmless), _) => {
                    self.add(object, name, IgnoreReason::Harmless);
                    Ok(())
                }
                (None, _) => {
                    self.add(object, name, IgnoreReason::Unknown);
                    Ok(())
                }
            };
            outcome.map_err(|error| error.in_field(name))?;
        }
        Ok(())
    }

    /// Only the client's own tools have rows. A hosted one is reported whole, by its reader.
    fn screen_tools(&mut self, api: ApiName, tools: &[Value]) -> Result<()> {
        let is_clients = |tool: &&Map<String, Value>| {
            let kind = tool.get("type").and_then(Value::as_str);
            matches!(kind, None | Some("function" | "custom" | "namespace"))
        };
        let tools = tools.iter().filter_map(Value::as_object);
        tools
            .filter(is_clients)
            .try_for_each(|tool| self.screen_object(api, "tools", tool))
    }

    pub(crate) fn add(&mut self, object: &str, name: &str, reason: IgnoreReason) {
        if self.0.len() == MAX_REPORTED_FIELDS {
            return;
        }
        let plain = |c: char| {
            if c.is_ascii_alphanumeric() || "_-".contains(c) {
                c
            } else {
                '?'
            }
        };
        let mut path = String::from(object);
        path.extend((!object.is_empty()).then_some('.'));
        path.extend(name.chars().take(MAX_NAME_CHARACTERS).map(plain));
        if !self.0.iter().any(|field| field.name == path) {
            self.0.push(IgnoredField { name: path, reason });
        }
    }
}

/// The fields of a body that its route does not read, for a route that is in none of the APIs.
pub fn unread_fields(body: &[u8], read: &[&str]) -> Result<Vec<IgnoredField>> {
    let mut ignored = IgnoredFields::default();
    for (name, value) in &parse_body(body)?.0 {
        if !value.is_null() && !read.contains(&name.as_str()) {
            ignored.add("", name, IgnoreReason::Unknown);
        }
    }
    Ok(ignored.0)
}

/// A field that is refused may have a value that asks for nothing. Clients send an empty list or string for none.
fn check_neutral(value: &Value, neutral: &[&str]) -> Result<()> {
    let is_this = |json: &&str| {
        let neutral: Value = serde_json::from_str(json).expect("the table has JSON");
        *value == neutral || value.is_number() && value.as_f64() == neutral.as_f64()
    };
    if ["\"\"", "[]"].iter().chain(neutral).any(is_this) {
        return Ok(());
    }
    Err(ApiError::invalid(match neutral {
        [] => "this field is not supported".to_owned(),
        _ => format!(
            "this field is not supported, unless it is {}",
            neutral.join(" or ")
        ),
    }))
}
