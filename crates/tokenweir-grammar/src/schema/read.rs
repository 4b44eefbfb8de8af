//! Reading one JSON Schema into [`Schemas`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ptr;

use serde_json::Value;

use super::branches::Branch;
use super::multiples::Divisor;
use super::{
    ANY, Array, Digits, Object, Property, SchemaId, Schemas, Shape, Strictness, Text, numbers,
};
use crate::{ConstraintError, Subject, limits};

struct TooComplex;

struct SchemaReader<'a> {
    schemas: &'a mut Schemas,
    root: &'a Value,
    strictness: Strictness,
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
        strictness: Strictness,
        subject: &Subject,
    ) -> Result<SchemaId, ConstraintError> {
        let (known, unread, unenforced) = Default::default();
        let mut reader = SchemaReader {
            schemas: self,
            root,
            strictness,
            known,
            unread,
            unenforced,
        };
        let node = reader
            .read_all()
            .map_err(|TooComplex| ConstraintError::TooComplex(subject.clone()))?;
        match reader.unenforced.first() {
            Some(keyword) if strictness == Strictness::Strict => {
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

    /// Pays for a rule that a loose schema can do without, and says whether it could.
    fn afford(&mut self, parts: usize) -> Result<bool, TooComplex> {
        match self.strictness {
            Strictness::Strict => self.spend(parts)?,
            Strictness::Loose => self.schemas.optional_parts += parts,
        }
        Ok(self.has_parts_left())
    }

    fn has_parts_left(&self) -> bool {
        self.strictness == Strictness::Strict
            || self.schemas.optional_parts <= limits::OPTIONAL_PARTS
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
        if let Some(literals) = self.literals(branch)? {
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
                "string" => shapes.push(Shape::String(self.string(branch)?, self.strictness)),
                "array" => shapes.push(Shape::Array(self.array(branch)?)),
                "object" => shapes.push(Shape::Object(self.object(branch)?)),
                _ => shapes.push(Shape::Number(self.number(branch, name == "integer")?)),
            }
        }
        Ok(shapes)
    }

    /// The only values that the branch allows, if it lists them. This also notes the keywords that go unenforced.
    fn literals(&mut self, branch: &Branch<'a>) -> Result<Option<Vec<&'a Value>>, TooComplex> {
        self.unenforced.extend(branch.never_enforced());
        let lists = branch.all("enum").filter_map(Value::as_array);
        self.spend(lists.map(Vec::len).fold(1, usize::saturating_mul))?;
        let literals = branch.literals();
        if literals.is_some() {
            self.unenforced.extend(branch.unenforced_beside_enum());
        }
        Ok(literals)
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

    fn string(&mut self, branch: &Branch) -> Result<Text, TooComplex> {
        if self.has_parts_left() {
            let text = Text::read(branch, self.strictness, &mut self.unenforced);
            if self.afford(text.parts())? {
                return Ok(text);
            }
        }
        let keywords = Text::KEYWORDS.into_iter();
        self.unenforced
            .extend(keywords.filter(|keyword| branch.has(keyword)));
        Ok(Text::ANY)
    }

    fn number(&mut self, branch: &Branch, is_integer: bool) -> Result<Digits, TooComplex> {
        self.spend(8)?;
        if branch.asserts("multipleOf") {
            match self.multiples(branch, is_integer)? {
                Some(multiples) => return Ok(multiples),
                None => self.unenforced.insert("multipleOf"),
            };
        }
        Ok(numbers::within(branch, is_integer).into())
    }

    fn multiples(
        &mut self,
        branch: &Branch,
        is_integer: bool,
    ) -> Result<Option<Digits>, TooComplex> {
        let Some(divisor) = Divisor::of(branch, is_integer).filter(|_| self.has_parts_left())
        else {
            return Ok(None);
        };
        let multiples = divisor.multiples(branch);
        // Giving up took work too.
        let rules = multiples
            .as_ref()
            .map_or(limits::MULTIPLE_RULES, |digits| digits.rules.len());
        let is_paid = self.afford(4 * rules)?;
        Ok(multiples.filter(|_| is_paid))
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
        let listed = self.listed_keys(branch)?;
        let allowed = listed.as_ref().map(HashSet::<&&str>::from_iter);
        let keys = declared
            .map(String::as_str)
            .chain(listed.iter().flatten().copied())
            .chain(branch.required());
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        for key in keys {
            self.spend(branch.0.len() + key.len() / 32)?;
            if seen.insert(key) {
                let is_allowed = allowed.as_ref().is_none_or(|keys| keys.contains(&key));
                let value = if is_allowed {
                    self.node(branch.member(key))
                } else {
                    self.schemas.add(Vec::new())
                };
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
        let others = match listed {
            Some(_) => None,
            // The patterns go unenforced, and must not cost the keys that they allow.
            None if branch.has("patternProperties") => Some(ANY),
            None => is_open.then(|| self.node(others)),
        };
        Ok(Object { members, others })
    }

    /// The only keys that an object may have, if `propertyNames` lists them.
    fn listed_keys(&mut self, branch: &Branch<'a>) -> Result<Option<Vec<&'a str>>, TooComplex> {
        if !branch.has("propertyNames") {
            return Ok(None);
        }
        let mut options = vec![Branch::default()];
        for names in branch.all("propertyNames") {
            options = self.narrow(options, names, &mut Vec::new())?;
        }
        let mut keys = Vec::new();
        for option in &options {
            let Some(literals) = self.literals(option)? else {
                self.unenforced
                    .extend(branch.asserts("propertyNames").then_some("propertyNames"));
                return Ok(None);
            };
            keys.extend(literals.into_iter().filter_map(Value::as_str));
        }
        Ok(Some(keys))
    }
}
