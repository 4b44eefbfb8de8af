//! Values written with brackets: JSON, Python's literals, and JSON with bare keys and marked strings.

use std::collections::HashMap;

use serde_json::Value;
use tokenweir_core::spec::{ArgumentStyle, Hole};

use super::Builder;
use super::lists::Entries;
use crate::demand::CallableTool;
use crate::limits;
use crate::markers::sides;
use crate::rules::{EMPTY, Expr, NEVER, chars, choice, sequence, text};
use crate::schema::{ANY, Array, Digits, Object, SchemaId, Schemas, Shape};

/// A rule that values can refer to before it is written, which is what lets schemas recurse.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum ValueRule {
    Value(SchemaId),
    /// The tags inside a value, for the node's shape with this index.
    Nested(SchemaId, usize),
}

/// The values of one syntax.
pub(super) struct ValueBuilder<'a, 'b> {
    pub(super) builder: &'a mut Builder<'b>,
    pub(super) schemas: &'a Schemas,
    pub(super) syntax: ArgumentStyle<'a>,
    /// What would end a raw value, or the call around it.
    pub(super) enders: Vec<String>,
    known: HashMap<ValueRule, usize>,
    unwritten: Vec<(ValueRule, usize)>,
}

impl<'a, 'b> ValueBuilder<'a, 'b> {
    /// `closers` are the patterns that follow the arguments.
    pub(super) fn new(
        builder: &'a mut Builder<'b>,
        schemas: &'a Schemas,
        syntax: ArgumentStyle<'a>,
        closers: Vec<&str>,
    ) -> Self {
        let own = match syntax {
            ArgumentStyle::Tags { argument, .. } => {
                Some(<[_; 2]>::from(Hole::Value.split(argument)).to_vec())
            }
            ArgumentStyle::BareKeys { quote } => Some(vec![sides(quote).1]),
            _ => None,
        };
        let end_tokens = builder.markers.spec().end_tokens.iter().map(String::as_str);
        let enders = own.map_or_else(Vec::new, |own| {
            builder
                .markers
                .firsts(own.into_iter().chain(closers).chain(end_tokens))
        });
        Self {
            builder,
            schemas,
            syntax,
            enders,
            known: HashMap::new(),
            unwritten: Vec::new(),
        }
    }

    pub(super) fn answer(&mut self, node: SchemaId) -> Expr {
        let value = self.rule(ValueRule::Value(node));
        self.write_rules();
        value
    }

    pub(super) fn arguments_of_each(&mut self, tools: &[CallableTool]) -> Vec<Expr> {
        let mut all = Vec::from_iter(tools.iter().map(|tool| self.arguments(tool.arguments)));
        let live = self.builder.rules.live();
        for (tool, arguments) in tools.iter().zip(&mut all) {
            if tool.is_best_effort && !arguments.can_match(&live) {
                tracing::info!("nothing fits a tool's schema, so it goes unenforced");
                *arguments = self.arguments(ANY);
            }
        }
        all
    }

    /// A call's arguments, which are always an object.
    fn arguments(&mut self, node: SchemaId) -> Expr {
        let arguments =
            choice(
                self.schemas
                    .shapes(node)
                    .iter()
                    .map(|shape| match (shape, self.syntax) {
                        (Shape::Object(object), ArgumentStyle::Tags { .. }) => {
                            self.member_tags(object)
                        }
                        (Shape::Object(object), ArgumentStyle::Python { keywords: true }) => {
                            self.object(object, ["(", "=", ")"], true)
                        }
                        (Shape::Object(_), _) => self.shape(shape, node),
                        _ => NEVER,
                    }),
            );
        self.write_rules();
        self.builder.rules.phrase(arguments)
    }

    pub(super) fn rule(&mut self, wanted: ValueRule) -> Expr {
        Expr::Rule(*self.known.entry(wanted).or_insert_with(|| {
            let rule = self.builder.rules.declare();
            self.unwritten.push((wanted, rule));
            rule
        }))
    }

    fn write_rules(&mut self) {
        while let Some((wanted, rule)) = self.unwritten.pop() {
            let expr = match wanted {
                ValueRule::Value(node) => self.union(self.schemas.shapes(node), node),
                ValueRule::Nested(node, index) => {
                    self.nested_tags(&self.schemas.shapes(node)[index])
                }
            };
            self.builder.rules.define(rule, expr);
        }
    }

    /// Any of these shapes of `node`.
    fn union(&mut self, shapes: &[Shape], node: SchemaId) -> Expr {
        let is_marked = matches!(self.syntax, ArgumentStyle::BareKeys { .. });
        // One lexeme for a whole enum keeps a long one cheap.
        let (words, others): (Vec<_>, Vec<_>) = shapes.iter().partition(
            |shape| matches!(shape, Shape::Scalar(value) if !(is_marked && value.is_string())),
        );
        let words = choice(words.into_iter().map(|shape| {
            if let Shape::Scalar(value) = shape {
                self.word(value)
            } else {
                NEVER
            }
        }));
        let words = self.builder.rules.lexeme(words);
        choice(
            [words]
                .into_iter()
                .chain(others.into_iter().map(|shape| self.shape(shape, node))),
        )
    }

    pub(super) fn shape(&mut self, shape: &Shape, node: SchemaId) -> Expr {
        match (shape, self.syntax) {
            (
                Shape::Scalar(Value::String(_)) | Shape::String(..),
                ArgumentStyle::BareKeys { quote },
            ) => self.marked_string(&[shape], node, quote, self.enders.clone()),
            (Shape::Scalar(value), _) => {
                let word = self.word(value);
                self.builder.rules.lexeme(word)
            }
            (Shape::Number(digits), _) => self.number(digits),
            (Shape::String(content, strictness), _) => {
                self.quoted_string(content, *strictness, Vec::new())
            }
            (Shape::Array(array), _) => {
                let (space, comma) = self.punctuation();
                let items = self.items(array, &comma, |values, item| {
                    values.rule(ValueRule::Value(item))
                });
                sequence([text("["), space.clone(), items.then(space), text("]")])
            }
            (Shape::Object(object), syntax) => self.object(
                object,
                ["{", ":", "}"],
                matches!(syntax, ArgumentStyle::BareKeys { .. }),
            ),
        }
    }

    fn number(&mut self, digits: &Digits) -> Expr {
        let mut lexemes: Vec<Expr> = Vec::new();
        for expr in digits.rules.iter().chain([&digits.number]) {
            let linked = expr.map(&mut |leaf| match *leaf {
                Expr::Rule(earlier) => lexemes[earlier].clone(),
                _ => leaf.clone(),
            });
            lexemes.push(self.builder.rules.lexeme(linked));
        }
        lexemes.pop().unwrap_or(NEVER)
    }

    fn word(&self, value: &Value) -> Expr {
        let is_python = matches!(self.syntax, ArgumentStyle::Python { .. });
        match value {
            Value::Null if is_python => text("None"),
            Value::Bool(truth) if is_python => text(if *truth { "True" } else { "False" }),
            Value::String(string) => self.quoted_literal(string),
            _ => text(&value.to_string()),
        }
    }

    /// The whitespace that may stand inside brackets, and a comma with that after it.
    fn punctuation(&mut self) -> (Expr, Expr) {
        let line = sequence([
            text("\n"),
            chars(&[(' ', ' '), ('\t', '\t')]).repeat(0, Some(limits::INDENT)),
        ]);
        let space = self
            .builder
            .rules
            .lexeme(choice([text(" "), line]))
            .optional();
        (space.clone(), sequence([text(","), space]))
    }

    fn object(
        &mut self,
        object: &Object,
        [open, colon, close]: [&str; 3],
        has_bare_keys: bool,
    ) -> Expr {
        let (space, comma) = self.punctuation();
        let colon = sequence([text(colon), text(" ").optional()]);
        let members = self.members(object, &comma, |values, key, value| {
            let key = match key {
                Some(key) if has_bare_keys && is_bare_key(key) => {
                    values.builder.rules.lexeme(text(key))
                }
                Some(key) => values.shape(&Shape::Scalar(key.into()), value),
                None if has_bare_keys => values.other_bare_key(object),
                None => values.other_quoted_key(object),
            };
            sequence([key, colon.clone(), values.rule(ValueRule::Value(value))])
        });
        sequence([text(open), space.clone(), members.then(space), text(close)])
    }

    /// A key without quotes, where the schema names none. Beside named ones, it could repeat one of them.
    pub(super) fn other_bare_key(&mut self, object: &Object) -> Expr {
        let letter = chars(&[('A', 'Z'), ('a', 'z'), ('0', '9'), ('_', '_'), ('-', '.')]);
        if object.members.is_empty() {
            self.builder.rules.lexeme(letter.repeat(1, Some(64)))
        } else {
            NEVER
        }
    }

    /// An object's members in the schema's order. `member` gets no key for one that the schema does not name.
    pub(super) fn members(
        &mut self,
        object: &Object,
        separator: &Expr,
        mut member: impl FnMut(&mut Self, Option<&str>, SchemaId) -> Expr,
    ) -> Entries {
        let named = object.members.iter().map(|named| {
            (
                Some(named.key.as_str()),
                named.value,
                named.is_required.into(),
                Some(1),
            )
        });
        let lists = named
            .chain(object.others.map(|value| (None, value, 0, None)))
            .map(|(key, value, min, max)| {
                let member = member(self, key, value);
                Entries::repeated(self.builder.rules.phrase(member), separator, min, max)
            });
        Entries::joined(lists.collect(), &mut self.builder.rules)
    }

    /// An array's items. It has all of its leading ones, as far as its length allows.
    pub(super) fn items(
        &mut self,
        array: &Array,
        separator: &Expr,
        mut item: impl FnMut(&mut Self, SchemaId) -> Expr,
    ) -> Entries {
        let count = array.max.map_or(array.leading.len() as u32, |max| {
            max.min(array.leading.len() as u32)
        });
        let mut lists: Vec<_> = (array.leading[..count as usize].iter())
            .map(|&node| Entries::repeated(item(self, node), separator, 1, Some(1)))
            .collect();
        let rest = array.rest.map_or(NEVER, |node| item(self, node));
        lists.push(Entries::repeated(
            rest,
            separator,
            array.min.saturating_sub(count),
            array.max.map(|max| max - count),
        ));
        Entries::joined(lists, &mut self.builder.rules)
    }

    /// What is inside a value that is made of tags.
    fn nested_tags(&mut self, shape: &Shape) -> Expr {
        match (shape, self.syntax) {
            (
                Shape::Array(array),
                ArgumentStyle::Tags {
                    nested_item_key: Some(item),
                    ..
                },
            ) => self
                .items(array, &EMPTY, |values, node| values.tag(text(item), node))
                .then(EMPTY),
            (Shape::Object(object), _) => self.member_tags(object),
            _ => NEVER,
        }
    }
}

fn is_bare_key(key: &str) -> bool {
    !key.is_empty()
        && key.trim() == key
        && !key.contains([
            ',', '(', ')', '[', ']', '{', '}', '<', '"', '\'', '\n', ':', '=',
        ])
}
