//! A `call` pattern that is a JSON object, whose members the model may write in any order.

use serde_json::{Map, Value};

use crate::format::pattern::{Hole, fill};
use crate::format::spec::CallSpec;

pub(in crate::format) struct ObjectPattern<'a> {
    /// The pattern's text before and after the object.
    pub(super) around: (&'a str, &'a str),
    /// A hole for the name or the arguments stands here as its spelling.
    members: Map<String, Value>,
}

impl ObjectPattern<'_> {
    /// The keys whose value is this hole.
    pub(super) fn keys_of(&self, hole: Hole) -> impl Iterator<Item = String> {
        let members = self.members.iter();
        let holding = members.filter(move |(_, value)| *value == hole.spelling());
        holding.map(|(key, _)| key.clone())
    }

    fn has(&self, hole: Hole) -> bool {
        self.members.contains_key(hole.spelling()) || self.keys_of(hole).next().is_some()
    }
}

impl CallSpec {
    /// The text of that object, in one of this table's patterns that has one.
    pub(crate) fn object_text<'a>(&self, call: &'a str) -> Option<&'a str> {
        let (before, after) = self.object_in(call)?.around;
        Some(&call[before.len()..call.len() - after.len()])
    }

    /// The object that holds both the name and the arguments in `call`, which is one of this table's patterns.
    pub(in crate::format) fn object_in<'a>(&self, call: &'a str) -> Option<ObjectPattern<'a>> {
        if !self.argument.is_empty() {
            return None;
        }
        let is_before_key = |at: &usize| call[at + 1..].trim_start().starts_with(['"', '\'']);
        let mut braces = call.match_indices('{').map(|(at, _)| at);
        let start = braces.find(is_before_key)?;
        let end = call.rfind('}').filter(|&end| end > start)? + 1;
        // With its holes filled and Python's quotes replaced, the pattern is JSON.
        let json = fill(&call[start..end].replace('\'', "\""), |hole| match hole {
            Hole::Name => hole.spelling().to_owned(),
            Hole::Arguments => format!("\"{}\"", hole.spelling()),
            _ => "0".to_owned(),
        });
        let object = ObjectPattern {
            around: (&call[..start], &call[end..]),
            members: serde_json::from_str(&json).ok()?,
        };
        (object.has(Hole::Name) && object.has(Hole::Arguments)).then_some(object)
    }
}
