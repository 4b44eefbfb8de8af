//! Arguments written as tags around raw values, such as `<parameter=city>Oslo</parameter>`.

use tokenweir_core::spec::{ArgumentStyle, Hole};

use super::Fillings;
use super::values::{ValueBuilder, ValueRule};
use crate::markers::sides;
use crate::rules::{EMPTY, Expr, NEVER, choice, sequence, text};
use crate::schema::{Object, SchemaId, Shape};

impl ValueBuilder<'_, '_> {
    pub(super) fn member_tags(&mut self, object: &Object) -> Expr {
        let members = self.members(object, &EMPTY, |values, key, value| {
            let key = match key {
                Some(key) => text(key),
                None if values.closer_repeats_key() => NEVER,
                None => values.other_bare_key(object),
            };
            values.tag(key, value)
        });
        members.then(EMPTY)
    }

    /// No grammar can make a closer repeat a key that the model chose.
    fn closer_repeats_key(&self) -> bool {
        matches!(self.syntax, ArgumentStyle::Tags { argument, .. } if Hole::Key.is_in(Hole::Value.split(argument).1))
    }

    pub(super) fn tag(&mut self, key: Expr, node: SchemaId) -> Expr {
        let ArgumentStyle::Tags {
            argument,
            quote,
            nested_item_key,
        } = self.syntax
        else {
            return NEVER;
        };
        let (open, close) = Hole::Value.split(argument);
        let fillings = |type_name: &str| {
            let is_string = (type_name == "string").to_string();
            [
                (Hole::Key, key.clone()),
                (Hole::Type, text(type_name)),
                (Hole::IsString, text(&is_string)),
            ]
        };
        let shapes = self.schemas.shapes(node);
        let strings: Vec<_> = shapes
            .iter()
            .filter(|shape| shape.type_name() == "string")
            .collect();
        let string = self.string_value(&strings, node, quote, close, &fillings("string"));
        let mut tags = vec![sequence([
            self.builder.fill(open, &fillings("string")),
            string,
        ])];
        for name in ["null", "boolean", "number", "array", "object"] {
            let typed = shapes
                .iter()
                .enumerate()
                .filter(|(_, shape)| shape.type_name() == name);
            let value = choice(typed.map(|(index, shape)| match shape {
                Shape::Array(_) | Shape::Object(Object { others: None, .. })
                    if nested_item_key.is_some() =>
                {
                    self.rule(ValueRule::Nested(node, index))
                }
                _ => self.shape(shape, node),
            }));
            let [open, close] = [open, close].map(|side| self.builder.fill(side, &fillings(name)));
            tags.push(sequence([open, value, close]));
        }
        self.builder.rules.phrase(choice(tags))
    }

    /// A string up to the end of its tag: raw, or inside the format's `quote`.
    fn string_value(
        &mut self,
        shapes: &[&Shape],
        node: SchemaId,
        quote: Option<&str>,
        close: &str,
        fillings: Fillings,
    ) -> Expr {
        let Some(quote) = quote else {
            return self.raw_string(shapes, node, self.enders.clone(), close, fillings);
        };
        let (quote_open, quote_close) = sides(quote);
        let [opener, closer] =
            [quote_open, quote_close].map(|side| self.builder.markers.firsts([side]));
        let raw = self.raw_string(
            shapes,
            node,
            [self.enders.clone(), opener].concat(),
            close,
            fillings,
        );
        let quoted = self.marked_string(shapes, node, quote, closer);
        choice([raw, sequence([quoted, self.builder.fill(close, fillings)])])
    }
}
