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

    /// Whether the schema lists `key` for the innermost object, which does not have it yet.
    pub(super) fn lacks(&self, key: &str, schema: &Value) -> bool {
        self.frames.split_last().is_some_and(|(frame, outer)| {
            frame.key != key
                && !frame.earlier_keys.contains(key)
                && Subschemas::at(schema, path(outer)).has_property(key)
        })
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
