//! Reading one JSON Schema into [`Schemas`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ptr;

use serde_json::Value;

use super::branches::Branch;
use super::{ANY, Array, Object, Property, SchemaId, Schemas, Shape, Text, numbers};
use crate::{ConstraintError, Subject, limits};

/// The keywords that assert something which no grammar here expresses. Unknown keywords assert nothing.
const UNENFORCEABLE: [&str; 17] = [
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "if",
    "maxContains",
    "maxProperties",
    "minContains",
    "minProperties",
    "multipleOf",
    "not",
    "patternProperties",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// The keywords that bound a value, and which are not checked against the values of an `enum`.
const BOUNDS: [&str; 7] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
];

struct TooComplex;

struct SchemaReader<'a> {
    schemas: &'a mut Schemas,
    root: &'a Value,
    is_strict: bool,
    /// Subschemas are told apart by their addresses, which ends reference cycles.
    known: HashMap<Vec<*const Value>, SchemaId>,
    unread: Vec<(SchemaId, Vec<&'a Value>)>,
    unenforced: BTreeSet<&'static str>,
}

impl Schemas {
    /// Adds a schema. What cannot be enforced is an error if it is strict, and is logged if not.
    pub(crate) fn read(
        &mut self,
        root: &Value,
        is_strict: bool,
        subject: &Subject,
    ) -> Result<SchemaId, ConstraintError> {
        let (known, unread, unenforced) = Default::default();
        let mut reader = SchemaReader {
            schemas: self,
            root,
            is_strict,
            known,
            unread,
            unenforced,
        };
        let node = reader
            .read_all()
            .map_err(|TooComplex| ConstraintError::TooComplex(subject.clone()))?;
        match reader.unenforced.first() {
            Some(keyword) if is_strict => {
                return Err(ConstraintError::Unenforceable {
                    subject: subject.clone(),
                    keyword,
                });
            }
            Some(_) => {
                tracing::info!(keywords = ?reader.unenforced, "part of a schema that is not strict goes unenforced")
            }
            None => {}
        }
        Ok(node)
    }
}

impl<'a> SchemaReader<'a> {
    fn read_all(&mut self) -> Result<SchemaId, TooComplex> {
        let root = self.node(vec![self.root]);
        while let Some((node, all)) = self.unread.pop() {
            let mut branches = vec![Branch::default()];
            for schema in all {
                branches = self.narrow(branches, schema, &mut Vec::new())?;
            }
            for branch in branches {
                let shapes = self.shapes(&branch)?;
                self.schemas.nodes[node].extend(shapes);
            }
        }
        Ok(root)
    }

    /// The node for the values that fit all of these schemas. It is read later.
    fn node(&mut self, mut all: Vec<&'a Value>) -> SchemaId {
        all.retain(|schema| {
            **schema == false
                || schema
                    .as_object()
                    .is_some_and(|keywords| !keywords.is_empty())
        });
        if all.is_empty() {
            return ANY;
        }
        let mut seen = HashSet::new();
        all.retain(|&schema| seen.insert(ptr::from_ref(schema)));
        *self
            .known
            .entry(all.iter().copied().map(ptr::from_ref).collect())
            .or_insert_with(|| {
                let node = self.schemas.add(Vec::new());
                self.unread.push((node, all));
                node
            })
    }

    fn spend(&mut self, parts: usize) -> Result<(), TooComplex> {
        self.schemas.parts = self.schemas.parts.saturating_add(parts);
        let fits =
            self.schemas.parts <= limits::SCHEMA_PARTS && self.known.len() <= limits::SCHEMA_NODES;
        if fits { Ok(()) } else { Err(TooComplex) }
    }

    /// The branches of what fits both `schema` and one of `branches`. `path` has the schemas that led here.
    fn narrow(
        &mut self,
        mut branches: Vec<Branch<'a>>,
        schema: &'a Value,
        path: &mut Vec<&'a Value>,
    ) -> Result<Vec<Branch<'a>>, TooComplex> {
        self.spend(1 + branches.iter().map(|branch| branch.0.len()).sum::<usize>())?;
        if *schema == false || path.iter().any(|&outer| ptr::eq(outer, schema)) {
            return Ok(Vec::new());
        }
        if path.len() == limits::SCHEMA_DEPTH {
            return Err(TooComplex);
        }
        path.push(schema);
        branches.iter_mut().for_each(|branch| branch.0.push(schema));
        for part in self
            .target(schema)
            .into_iter()
            .chain(schema["allOf"].as_array().into_iter().flatten())
        {
            branches = self.narrow(branches, part, path)?;
        }
        for keyword in ["anyOf", "oneOf"] {
            let Some(options) = schema[keyword].as_array() else {
                continue;
            };
            let options = options
                .iter()
                .map(|option| self.narrow(branches.clone(), option, path));
            let options = options.collect::<Result<Vec<_>, _>>()?;
            if keyword == "oneOf" && self.may_overlap(&options)? {
                self.unenforced.insert(keyword);
            }
            branches = options.concat();
        }
        path.pop();
        Ok(branches)
    }

    fn target(&mut self, schema: &Value) -> Option<&'a Value> {
        let pointer = schema
            .get("$ref")?
            .as_str()
            .and_then(|reference| reference.strip_prefix('#'));
        let target = pointer.and_then(|pointer| self.root.pointer(pointer));
        self.unenforced.extend(target.is_none().then_some("$ref"));
        target
    }

    /// A grammar lets a value fit any of the options, which is `oneOf` only if none fits two.
    fn may_overlap(&mut self, options: &[Vec<Branch>]) -> Result<bool, TooComplex> {
        let count = options.iter().map(Vec::len).sum::<usize>();
        self.spend(count * count / 8)?;
        let overlap = |one: &[Branch], other: &[Branch]| {
            one.iter().any(|a| other.iter().any(|b| !a.excludes(b)))
        };
        Ok(options
            .iter()
            .enumerate()
            .any(|(at, one)| options[..at].iter().any(|other| overlap(one, other))))
    }

    fn shapes(&mut self, branch: &Branch<'a>) -> Result<Vec<Shape>, TooComplex> {
        self.note_unenforceable(branch);
        let lists = branch.all("enum").filter_map(Value::as_array);
        self.spend(lists.map(Vec::len).fold(1, usize::saturating_mul))?;
        if let Some(literals) = branch.literals() {
            self.unenforced
                .extend(BOUNDS.into_iter().filter(|keyword| branch.has(keyword)));
            return literals
                .into_iter()
                .map(|value| self.literal(value))
                .collect();
        }
        let mut shapes = Vec::new();
        for name in branch.types() {
            match name {
                "null" => shapes.push(Shape::Scalar(Value::Null)),
                "boolean" => shapes.extend([true, false].map(|truth| Shape::Scalar(truth.into()))),
                "string" => shapes.push(Shape::String(self.string(branch)?)),
                "array" => shapes.push(Shape::Array(self.array(branch)?)),
                "object" => shapes.push(Shape::Object(self.object(branch)?)),
                _ => {
                    self.spend(8)?;
                    shapes.push(Shape::Number(numbers::within(branch, name == "integer")));
                }
            }
        }
        Ok(shapes)
    }

    fn note_unenforceable(&mut self, branch: &Branch) {
        let asserts = |keyword, value: &Value| match keyword {
            // Zod writes this for every record.
            "propertyNames" => value
                .as_object()
                .is_some_and(|names| names.iter().any(|(_, value)| value != "string")),
            "multipleOf" => *value != 1 || branch.types().contains(&"number"),
            "minProperties" => value.as_u64() > Some(branch.required().count() as u64),
            _ => true,
        };
        let found = UNENFORCEABLE
            .into_iter()
            .filter(|keyword| branch.all(keyword).any(|value| asserts(*keyword, value)));
        self.unenforced.extend(found);
        self.unenforced.extend(
            branch
                .all("uniqueItems")
                .any(|unique| unique == true)
                .then_some("uniqueItems"),
        );
        self.unenforced
            .extend(branch.has_unknown_type().then_some("type"));
    }

    /// The shape of exactly this value, so that each syntax can write it in its own way.
    fn literal(&mut self, value: &Value) -> Result<Shape, TooComplex> {
        self.spend(value.as_str().map_or(0, |text| text.len() / 32))?;
        let mut node = |key: &str, value| {
            self.spend(1 + key.len() / 32)?;
            let shape = self.literal(value)?;
            Ok(self.schemas.add(vec![shape]))
        };
        Ok(match value {
            Value::Array(items) => {
                let leading = items
                    .iter()
                    .map(|item| node("", item))
                    .collect::<Result<_, _>>()?;
                Shape::Array(Array {
                    leading,
                    rest: None,
                    min: items.len() as u32,
                    max: None,
                })
            }
            Value::Object(members) => {
                let members = members.iter().map(|(key, value)| {
                    Ok(Property {
                        key: key.clone(),
                        value: node(key, value)?,
                        is_required: true,
                    })
                });
                Shape::Object(Object {
                    members: members.collect::<Result<_, _>>()?,
                    others: None,
                })
            }
            _ => Shape::Scalar(value.clone()),
        })
    }

    /// Rules for strings cost the most to enforce and narrow what raw strings can hold, so they take `strict`.
    fn string(&mut self, branch: &Branch) -> Result<Text, TooComplex> {
        if !self.is_strict {
            self.unenforced.extend(
                Text::KEYWORDS
                    .into_iter()
                    .filter(|keyword| branch.has(keyword)),
            );
            return Ok(Text::ANY);
        }
        let text = Text::read(branch).unwrap_or_else(|keyword| {
            self.unenforced.insert(keyword);
            Text::ANY
        });
        self.spend(text.parts())?;
        Ok(text)
    }

    fn array(&mut self, branch: &Branch<'a>) -> Result<Array, TooComplex> {
        // Older drafts list the leading items under `items`.
        let split = |schema: &&'a Value| match (&schema["prefixItems"], schema.get("items")) {
            (_, Some(Value::Array(leading))) => (leading.as_slice(), schema.get("additionalItems")),
            (leading, rest) => (leading.as_array().map_or(&[][..], Vec::as_slice), rest),
        };
        let lists: Vec<_> = branch.0.iter().map(split).collect();
        let count = lists
            .iter()
            .map(|(leading, _)| leading.len())
            .max()
            .unwrap_or(0);
        self.spend(count * lists.len())?;
        let mut item = |at| {
            self.node(
                lists
                    .iter()
                    .filter_map(|&(leading, rest)| leading.get(at).or(rest))
                    .collect(),
            )
        };
        let leading = (0..count).map(&mut item).collect();
        let (min, max) = branch.counts("minItems", "maxItems");
        let has_rest =
            count == 0 || min as usize > count || lists.iter().any(|(_, rest)| rest.is_some());
        Ok(Array {
            leading,
            rest: has_rest.then(|| item(count)),
            min,
            max,
        })
    }

    fn object(&mut self, branch: &Branch<'a>) -> Result<Object, TooComplex> {
        let required: HashSet<_> = branch.required().collect();
        let declared = branch
            .all("properties")
            .filter_map(Value::as_object)
            .flat_map(|members| members.keys());
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for key in declared.map(String::as_str).chain(branch.required()) {
            self.spend(branch.0.len() + key.len() / 32)?;
            if seen.insert(key) {
                let value = self.node(branch.member(key));
                members.push(Property {
                    key: key.to_owned(),
                    value,
                    is_required: required.contains(key),
                });
            }
        }
        // Keys that the schema does not name are allowed only where it asks for them, or says nothing of keys.
        let others: Vec<_> = branch.all("additionalProperties").collect();
        let names_keys =
            !members.is_empty() || branch.has("properties") && ptr::eq(branch.0[0], self.root);
        let is_open = if others.is_empty() {
            !names_keys
        } else {
            !others.contains(&&Value::Bool(false))
        };
        Ok(Object {
            members,
            others: is_open.then(|| self.node(others)),
        })
    }
}
