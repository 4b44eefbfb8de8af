//! The punctuation of compact JSON, for the syntaxes that are not JSON.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ArgumentDraft;
use super::schema::{PathStep, Subschemas, Types};
use super::strings::push_escaped;

/// Knows which objects and arrays are open, and so where in the schema the next value belongs.
#[derive(Debug, Default)]
pub(super) struct CompactWriter {
    frames: Vec<Container>,
}

#[derive(Debug, Default)]
struct Container {
    is_array: bool,
    entries: usize,
    key: String,
    earlier_keys: BTreeSet<String>,
}

impl CompactWriter {
    /// One that has written `value`, but for the last `depth` of its closing brackets.
    pub(super) fn amid(value: &Value, depth: usize) -> Self {
        let (mut writer, unused) = (Self::default(), &mut ArgumentDraft::default());
        let mut open = Some(value);
        while let Some(value) = open.filter(|_| writer.depth() < depth) {
            writer.open(value.is_array(), unused);
            open = None;
            for (key, inner) in value.as_object().into_iter().flatten() {
                writer.entry(key.clone(), unused);
                open = Some(inner);
            }
            for inner in value.as_array().into_iter().flatten() {
                writer.entry(String::new(), unused);
                open = Some(inner);
            }
        }
        writer
    }

    pub(super) fn depth(&self) -> usize {
        self.frames.len()
    }

    pub(super) fn in_array(&self) -> bool {
        self.frames.last().is_some_and(|frame| frame.is_array)
    }

    /// The key of the entry being written, `levels` above the innermost.
    pub(super) fn key(&self, levels: usize) -> Option<&str> {
        self.frames
            .iter()
            .rev()
            .nth(levels)
            .map(|frame| frame.key.as_str())
    }

    pub(super) fn open(&mut self, is_array: bool, out: &mut ArgumentDraft) {
        out.text.push(if is_array { '[' } else { '{' });
        self.frames.push(Container {
            is_array,
            ..Container::default()
        });
    }

    /// Begins an entry of the innermost object or array. An array's has its key only in name.
    pub(super) fn entry(&mut self, key: String, out: &mut ArgumentDraft) {
        let Some(frame) = self.frames.last_mut() else {
            return;
        };
        if frame.entries > 0 {
            out.text.push(',');
            frame.earlier_keys.insert(std::mem::take(&mut frame.key));
        }
        if !frame.is_array {
            out.text.push('"');
            push_escaped(&mut out.text, &key);
            out.text.push_str("\":");
        }
        frame.entries += 1;
        frame.key = key;
    }

    pub(super) fn close(&mut self, out: &mut ArgumentDraft) {
        out.text.extend(
            self.frames
                .pop()
                .map(|frame| if frame.is_array { ']' } else { '}' }),
        );
    }

    pub(super) fn close_all(&mut self, out: &mut ArgumentDraft) {
        (0..self.depth()).for_each(|_| self.close(out));
    }

    /// The types that the schema allows for the entry being written.
    pub(super) fn types(&self, schema: &Value) -> Types {
        Subschemas::at(schema, path(&self.frames)).types()
    }

    /// The same for the entry that would come next, with this key.
    pub(super) fn types_of_next(&self, key: &str, schema: &Value) -> Types {
        let step = match self.frames.last() {
            Some(frame) if frame.is_array => PathStep::Index(frame.entries),
            _ => PathStep::Key(key),
        };
        self.innermost(schema).inside(step).types()
    }

    /// Whether the schema lists any keys for the innermost object.
    pub(super) fn lists_keys(&self, schema: &Value) -> bool {
        self.innermost(schema).keys().next().is_some()
    }

    /// Whether it lists this one.
    pub(super) fn knows(&self, key: &str, schema: &Value) -> bool {
        self.innermost(schema).has_property(key)
    }

    pub(super) fn requires(&self, key: &str, schema: &Value) -> bool {
        self.innermost(schema).requires(key)
    }

    /// Whether the schema lists `key` for the innermost object, which does not have it yet.
    pub(super) fn lacks(&self, key: &str, schema: &Value) -> bool {
        !self.has(key) && self.knows(key, schema)
    }

    /// Whether the entry being written is an array's `item`, or has a key of the schema for the first time.
    pub(super) fn is_at_due_entry(&self, item: &str, schema: &Value) -> bool {
        self.frames.last().is_some_and(|frame| {
            let is_new = !frame.earlier_keys.contains(&frame.key) && self.knows(&frame.key, schema);
            if frame.is_array {
                frame.key == item
            } else {
                is_new
            }
        })
    }

    /// The keys that the innermost object lacks.
    pub(super) fn lacking_keys<'s>(&self, schema: &'s Value) -> Vec<&'s str> {
        self.innermost(schema)
            .keys()
            .filter(|key| !self.has(key))
            .collect()
    }

    fn has(&self, key: &str) -> bool {
        self.frames
            .last()
            .is_some_and(|frame| frame.key == key || frame.earlier_keys.contains(key))
    }

    /// The schemas of the innermost object or array, which before the first bracket are the arguments' own.
    fn innermost<'s>(&self, schema: &'s Value) -> Subschemas<'s> {
        let outer = &self.frames[..self.depth().saturating_sub(1)];
        Subschemas::at(schema, path(outer))
    }
}

fn path(frames: &[Container]) -> impl Iterator<Item = PathStep<'_>> {
    frames.iter().map(|frame| {
        if frame.is_array {
            PathStep::Index(frame.entries - 1)
        } else {
            PathStep::Key(&frame.key)
        }
    })
}
