//! Replaces each `$ref` by the schema that it names.

use serde_json::Value;

use super::walk::visit_children;
use crate::template::size::json_size;

/// What inlining may add to a schema, as a multiple of its size. A few references can name a tree of any size.
const MAX_GROWTH: usize = 16;
/// Counts references too. Templates recurse as they print.
const MAX_DEPTH: usize = 32;

/// Returns whether it replaced any. A reference stays if it is recursive, names nothing, or is past a limit.
pub(super) fn inline_refs(schema: &mut Value, root: &Value) -> bool {
    let mut inliner = Inliner {
        root,
        open: vec![root],
        bytes_left: MAX_GROWTH * json_size(root),
        has_inlined: false,
    };
    inliner.inline(schema, 0);
    inliner.has_inlined
}

struct Inliner<'a> {
    root: &'a Value,
    /// The schemas that the current one is inside.
    open: Vec<&'a Value>,
    bytes_left: usize,
    has_inlined: bool,
}

impl<'a> Inliner<'a> {
    fn inline(&mut self, schema: &mut Value, depth: usize) {
        if depth > MAX_DEPTH || self.bytes_left == 0 {
            return;
        }
        let Some(target) = self.target(schema) else {
            return visit_children(schema, |_, child| self.inline(child, depth + 1));
        };
        self.bytes_left = self.bytes_left.saturating_sub(json_size(target));
        if let (Value::Object(members), Value::Object(named)) = (&mut *schema, target) {
            members.shift_remove("$ref");
            // What stands beside the reference, such as a description, is the more specific.
            for (key, value) in named {
                members.entry(key).or_insert_with(|| value.clone());
            }
        }
        self.has_inlined = true;
        self.open.push(target);
        self.inline(schema, depth + 1);
        self.open.pop();
    }

    fn target(&self, schema: &Value) -> Option<&'a Value> {
        let pointer = schema.get("$ref")?.as_str()?.strip_prefix('#')?;
        let target = self.root.pointer(pointer)?;
        let is_recursive = self.open.iter().any(|open| std::ptr::eq(*open, target));
        (target.is_object() && !is_recursive).then_some(target)
    }
}
