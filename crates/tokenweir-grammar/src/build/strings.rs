//! Strings: quoted ones with escapes, and raw ones that run up to a marker.

use std::collections::BTreeSet;

use serde_json::Value;
use tokenweir_core::spec::ArgumentStyle;

use super::Fillings;
use super::values::ValueBuilder;
use crate::markers::sides;
use crate::rules::{Class, Expr, Free, NEVER, chars, choice, one_of, sequence, text};
use crate::schema::{ANY, Object, SchemaId, Shape, Strictness, Text};

/// The characters that have a short escape, but for the quote.
const ESCAPES: [(char, &str); 4] = [('\\', r"\\"), ('\n', r"\n"), ('\r', r"\r"), ('\t', r"\t")];

impl ValueBuilder<'_, '_> {
    fn quotes(&self) -> &'static [char] {
        if matches!(self.syntax, ArgumentStyle::Python { .. }) {
            &['"', '\'']
        } else {
            &['"']
        }
    }

    pub(super) fn quoted_literal(&self, string: &str) -> Expr {
        let json = Value::from(string).to_string();
        let inside = &json[1..json.len() - 1];
        let quotes = self
            .quotes()
            .iter()
            .filter(|&&quote| quote == '"' || !string.contains(quote));
        let quoted = choice(quotes.map(|quote| text(&format!("{quote}{inside}{quote}"))));
        if holds_any(&json, &self.enders) {
            NEVER
        } else {
            quoted
        }
    }

    /// A quoted key that repeats none of those that the schema names.
    pub(super) fn other_quoted_key(&mut self, object: &Object) -> Expr {
        let starts = object
            .members
            .iter()
            .map(|member| member.key.chars().take(32).collect::<String>());
        self.quoted_string(
            &Text::ANY,
            Strictness::Strict,
            starts.filter(|start| !start.trim().is_empty()).collect(),
        )
    }

    pub(super) fn quoted_string(
        &mut self,
        content: &Text,
        strictness: Strictness,
        avoid_first: Vec<String>,
    ) -> Expr {
        let enders = self.enders.clone();
        choice(self.quotes().iter().map(|&quote| {
            let plain = |class: &Class| class.without(('\0'..' ').chain([quote, '\\']));
            let character = |class: &Class| {
                let short = ESCAPES
                    .into_iter()
                    .filter(|&(c, _)| class.has(c))
                    .map(|(_, escape)| text(escape));
                let own = class.has(quote).then(|| text(&format!("\\{quote}")));
                choice(
                    [one_of(plain(&harmless(class, &enders)))]
                        .into_iter()
                        .chain(short)
                        .chain(own),
                )
            };
            let free = Free {
                chars: plain(&Class::any()),
                escape: self.builder.rules.lexeme(escape(quote)),
                avoid: enders.clone(),
                avoid_first: avoid_first.clone(),
            };
            let inside = choice([
                self.counted(content, &free, &character),
                self.counted_until_marker(content, strictness, &free, &character),
            ]);
            let quote = text(&quote.to_string());
            self.builder
                .rules
                .lexeme(sequence([quote.clone(), inside, quote]))
        }))
    }

    /// A raw string of one of these shapes of `node`, between the two markers of `quote`.
    pub(super) fn marked_string(
        &mut self,
        shapes: &[&Shape],
        node: SchemaId,
        quote: &str,
        avoid: Vec<String>,
    ) -> Expr {
        let (open, close) = sides(quote);
        sequence([
            self.builder.marker(open),
            self.raw_string(shapes, node, avoid, close, &[]),
        ])
    }

    /// A raw string of one of these shapes of `node`, and then the pattern `close`.
    pub(super) fn raw_string(
        &mut self,
        shapes: &[&Shape],
        node: SchemaId,
        avoid: Vec<String>,
        close: &str,
        fillings: Fillings,
    ) -> Expr {
        let padding = text(&close[..close.len() - close.trim_start().len()]);
        let character = |class: &Class| one_of(harmless(class, &avoid));
        let content = choice(shapes.iter().map(|shape| match shape {
            Shape::Scalar(Value::String(string)) if !holds_any(string, &avoid) => {
                sequence([text(string), padding.clone()])
            }
            // Free text takes in the padding, so a model that leaves it off can still close the value.
            Shape::String(Text::AtLeast(0), _) => self.builder.rules.free(Free {
                avoid_first: self.rival_starts(node),
                ..Free::text(avoid.clone())
            }),
            Shape::String(content, strictness) => {
                let free = Free::text(avoid.clone());
                choice([
                    sequence([self.counted(content, &free, &character), padding.clone()]),
                    self.counted_until_marker(content, *strictness, &free, &character),
                ])
            }
            _ => NEVER,
        }));
        self.builder.then(content, close, fillings)
    }

    /// The string's characters. `character` spells those that are counted, and any others are `free`.
    fn counted(
        &mut self,
        content: &Text,
        free: &Free,
        character: &impl Fn(&Class) -> Expr,
    ) -> Expr {
        match content {
            Text::Matching(expr) => map_classes(expr, character),
            Text::AtLeast(min) => sequence([
                character(&Class::any()).repeat(*min, Some(*min)),
                self.builder.rules.free(free.clone()),
            ]),
        }
    }

    /// The strings that [`harmless`] rules out, such as HTML in a raw value. They are counted up to the first character
    /// that could begin a marker, and are free from there. A strict schema has them only if nothing is left to count.
    fn counted_until_marker(
        &mut self,
        content: &Text,
        strictness: Strictness,
        free: &Free,
        character: &impl Fn(&Class) -> Expr,
    ) -> Expr {
        if strictness == Strictness::Strict && !matches!(content, Text::AtLeast(1)) {
            return NEVER;
        }
        let firsts =
            BTreeSet::from_iter(free.avoid.iter().filter_map(|marker| marker.chars().next()));
        choice(firsts.into_iter().map(|first| {
            let tails = free
                .avoid
                .iter()
                .filter_map(|marker| marker.strip_prefix(first));
            let avoid_first = Vec::from_iter(tails.map(str::to_owned));
            if !free.chars.has(first) || avoid_first.iter().any(String::is_empty) {
                return NEVER;
            }
            let rest = self.builder.rules.free(Free {
                avoid_first,
                ..free.clone()
            });
            let counted = map_classes(&content.before(first), character);
            sequence([counted, text(&first.to_string()), rest])
        }))
    }

    /// In a union, the decoder takes a raw string that looks like an array or object for one, whatever it holds.
    fn rival_starts(&self, node: SchemaId) -> Vec<String> {
        let start = |shape: &Shape| match shape {
            Shape::Array(_) => Some("[".to_owned()),
            Shape::Object(_) => Some("{".to_owned()),
            _ => None,
        };
        if node == ANY {
            Vec::new()
        } else {
            self.schemas.shapes(node).iter().filter_map(start).collect()
        }
    }
}

/// An escape that JSON and Python read alike. A surrogate comes only in a pair.
fn escape(quote: char) -> Expr {
    let hex = |from: char, to: char| {
        let digits = "0123456789abcdef"
            .chars()
            .filter(|digit| (from..=to).contains(digit));
        one_of(Class::of(
            digits
                .flat_map(|digit| [digit, digit.to_ascii_uppercase()])
                .map(|digit| (digit, digit)),
        ))
    };
    let any = |count| hex('0', 'f').repeat(count, Some(count));
    let surrogate = |from, to| sequence([hex('d', 'd'), hex(from, to), any(2)]);
    let code = choice([
        sequence([choice([hex('0', 'c'), hex('e', 'f')]), any(3)]),
        surrogate('0', '7'),
        sequence([surrogate('8', 'b'), text(r"\u"), surrogate('c', 'f')]),
    ]);
    let short = chars(&[quote, '"', '\\', 'b', 'f', 'n', 'r', 't'].map(|c| (c, c)));
    sequence([text("\\"), choice([short, sequence([text("u"), code])])])
}

/// Characters that are counted cannot also be searched for markers, so they go without what begins one.
fn harmless(class: &Class, markers: &[String]) -> Class {
    class.without(markers.iter().filter_map(|marker| marker.chars().next()))
}

fn holds_any(string: &str, markers: &[String]) -> bool {
    markers
        .iter()
        .any(|marker| string.contains(marker.as_str()))
}

fn map_classes(expr: &Expr, character: impl Fn(&Class) -> Expr) -> Expr {
    expr.map(&mut |leaf| {
        if let Expr::Class(class) = leaf {
            character(class)
        } else {
            leaf.clone()
        }
    })
}
