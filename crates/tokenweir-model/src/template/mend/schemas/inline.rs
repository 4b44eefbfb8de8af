//! Replaces each `$ref` by the schema that it names.

use serde_json::Value;

use super::walk::visit_children;
use crate::template::size::json_size;

/// What inlining may add to a schema, as a multiple of its size. A few references can name a tree of any size.
const MAX_GROWTH: usize = 16;
/// What it may add to all the tools of a request together, in bytes of JSON.
pub(super) const MAX_TOTAL_GROWTH: usize = 4 << 20;
/// Counts references too. Templates recurse as they print.
const MAX_DEPTH: usize = 32;

/// Returns whether it replaced any. A reference stays if it is recursive, names nothing, or is past a limit.
pub(super) fn inline_refs(schema: &mut Value, root: &Value, total_left: &mut usize) -> bool {
    let allowance = (MAX_GROWTH * json_size(root)).min(*total_left);
    let mut inliner = Inliner {
        root,
        open: vec![root],
        bytes_left: allowance,
        has_inlined: false,
    };
    inliner.inline(schema, 0);
    *total_left -= allowance - inliner.bytes_left;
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
        if self.bytes_left == 0 {
            return;
        }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tools_of_a_request_share_one_limit() {
        let listed = json!({"enum": vec![0; 100]});
        let given = json!({"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": listed}});
        let mut total_left = json_size(&listed) * 3 / 2;
        let (mut first, mut second) = (given.clone(), given.clone());

        assert!(inline_refs(&mut first, &given, &mut total_left));
        assert_eq!(first["properties"]["a"], listed);
        assert!(!inline_refs(&mut second, &given, &mut total_left));
        assert_eq!(second, given);
    }
}
