//! The passes over tools' schemas, for templates that print them in a notation of their own.

mod complete;
mod inline;
mod optional;
mod walk;

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

pub(in crate::template) use self::complete::complete_schemas;
use self::walk::{alternatives, any_within, fields, has_members, holds_fields, inner_schemas};
use super::History;
use crate::HistoryMend;
use crate::template::habits::{SchemaLosses, SchemaShape};

const PARAMETERS: &str = "/function/parameters";

/// Rewrites what the template would lose in a way that it shows, and puts the rest in the tool's description.
pub(super) fn mend(history: &mut History) {
    let losses = &history.context.habits.schema_losses;
    if losses.is_empty() {
        return;
    }
    let mut growth_left = inline::MAX_TOTAL_GROWTH;
    for tool in &mut history.tools {
        if let Cow::Borrowed(given) = *tool {
            mend_tool(tool, given, losses, &mut growth_left, &mut history.mends);
        }
    }
}

fn mend_tool(
    tool: &mut Cow<Value>,
    given: &Value,
    losses: &SchemaLosses,
    growth_left: &mut usize,
    mends: &mut BTreeSet<HistoryMend>,
) {
    let Some(given) = given.pointer(PARAMETERS) else {
        return;
    };
    let mut schema = Cow::Borrowed(given);
    if losses.inlines_refs()
        && any_within(given, &|inner| inner.get("$ref").is_some())
        && inline::inline_refs(schema.to_mut(), given, growth_left)
    {
        mends.insert(HistoryMend::RefsInlined);
    }
    if any_within(&schema, &|inner| optional::is_lost(inner, losses))
        && optional::unwrap_within(schema.to_mut(), losses)
    {
        mends.insert(HistoryMend::OptionalsUnwrapped);
    }
    if let Some(unshown) = unshown_part(&schema, given, losses) {
        let description = &mut tool.to_mut()["function"]["description"];
        let own = description.as_str().unwrap_or_default();
        let whole = format!("{own}\nThe JSON Schema of the arguments includes: {unshown}");
        *description = whole.trim_start().into();
        mends.insert(HistoryMend::SchemaDescribed);
    }
    if let Cow::Owned(schema) = schema {
        tool.to_mut()["function"]["parameters"] = schema;
    }
}

/// The `given` schema, less the parameters that the template shows whole once they are `mended`.
fn unshown_part(mended: &Value, given: &Value, losses: &SchemaLosses) -> Option<Value> {
    let is_lost_whole = (losses.has(SchemaShape::Parameter) && holds_fields(mended))
        || (losses.has(SchemaShape::Reference) && mended.get("$ref").is_some())
        || (losses.has(SchemaShape::UnionOfAll) && alternatives(mended).any(has_members));
    if is_lost_whole {
        return Some(given.clone());
    }
    let lost = fields(mended).filter(|(name, schema)| loses_field(name, schema, 1, losses));
    let lost = BTreeSet::from_iter(lost.map(|(name, _)| name.as_str()));
    if lost.is_empty() {
        return None;
    }
    let mut part = given.clone();
    if let Some(Value::Object(parameters)) = part.get_mut("properties") {
        parameters.retain(|name, _| lost.contains(name.as_str()));
    }
    Some(part)
}

/// Whether the template would lose this field or one inside it. A tool's own parameters are at level 1.
fn loses_field(name: &str, schema: &Value, level: usize, losses: &SchemaLosses) -> bool {
    losses.field_names.contains(&name)
        || (level > 2 && losses.has(SchemaShape::DeepObject))
        || loses_inside(schema, level, losses)
}

fn loses_inside(schema: &Value, level: usize, losses: &SchemaLosses) -> bool {
    let has_fields_in = |key| schema.get(key).is_some_and(holds_fields);
    let has_shape = |shape: &SchemaShape| match shape {
        SchemaShape::Reference => schema.get("$ref").is_some(),
        SchemaShape::Union => alternatives(schema).any(has_members),
        SchemaShape::ListOfObjects => has_fields_in("items") || has_fields_in("prefixItems"),
        SchemaShape::MapOfObjects => has_fields_in("additionalProperties"),
        _ => false,
    };
    losses.shapes.iter().any(has_shape)
        || fields(schema).any(|(name, field)| loses_field(name, field, level + 1, losses))
        || inner_schemas(schema).any(|inner| loses_inside(inner, level, losses))
}
