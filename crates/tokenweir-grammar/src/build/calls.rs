//! Calls, in each of the ways that a format has for them. The model picks the one that it was trained on.

use tokenweir_core::layout::CallLayout;

use super::gap;
use super::turn::Turn;
use crate::markers::{around, is_bare, split_at_hole};
use crate::rules::{EMPTY, Expr, choice, sequence, text};

/// One choice of pattern for each layer, put together: `open call between call … close`.
struct Way {
    /// The index of the format's `[[calls]]` table.
    table: usize,
    open: String,
    call: String,
    between: String,
    close: String,
}

impl Way {
    fn all(tables: &[CallLayout]) -> Vec<Self> {
        let or = |patterns: &[String], hole: &str| {
            if patterns.is_empty() {
                vec![hole.to_owned()]
            } else {
                patterns.to_vec()
            }
        };
        let mut ways = Vec::new();
        for (table, layout) in tables.iter().enumerate() {
            for section in or(&layout.sections, "{calls}") {
                for wrapper in or(&layout.wrappers, "{call}") {
                    let calls = layout
                        .calls
                        .iter()
                        .map(|call| wrapper.replace("{call}", call));
                    ways.extend(
                        calls.map(|call| Self::new(table, &section, &call, &layout.between)),
                    );
                }
            }
        }
        ways
    }

    /// Whitespace that ends a call goes with what follows it, so that the last call can do without.
    fn new(table: usize, section: &str, call: &str, between: &str) -> Self {
        let (open, close) = around(section, "{calls}");
        let (call, space) = call.split_at(call.trim_end().len());
        let (between, close) = (
            format!("{space}{between}"),
            format!("{space}{close}").trim_end().to_owned(),
        );
        Self {
            table,
            open: open.to_owned(),
            call: call.to_owned(),
            between,
            close,
        }
    }

    fn is_bare(&self) -> bool {
        is_bare(&format!("{}{}", self.open, self.call))
    }

    /// The text that tells a bare call to this tool from an answer, and the pattern of the rest of the call.
    fn bare_opening(&self, name: &str) -> (String, &str) {
        let (lead, hole, rest) = split_at_hole(&self.call);
        let open = self.open.trim_start();
        if hole != "{name}" {
            return (format!("{open}{lead}"), &self.call[lead.len()..]);
        }
        let (quote, rest) = rest.split_at(usize::from(rest.starts_with(['"', '\''])));
        (format!("{open}{lead}{name}{quote}"), rest)
    }
}

/// The patterns that follow a call's arguments.
pub(super) fn closers(calls: &CallLayout) -> Vec<&str> {
    let layers = [
        (&calls.calls, "{arguments}"),
        (&calls.wrappers, "{call}"),
        (&calls.sections, "{calls}"),
        (&calls.messages, "{call}"),
    ];
    layers
        .into_iter()
        .flat_map(|(patterns, hole)| patterns.iter().map(move |pattern| around(pattern, hole).1))
        .collect()
}

impl Turn<'_, '_> {
    fn ways(&self) -> Vec<Way> {
        Way::all(&self.builder.markers.layout.calls)
    }

    /// For each tool that may be called, what goes in a call's holes.
    fn fillings(&self, table: usize) -> Vec<(&str, [(&'static str, Expr); 2])> {
        let tools = self.demand.tools.iter().zip(&self.arguments[table]);
        tools
            .map(|((name, _), arguments)| {
                (
                    name.as_str(),
                    [("{name}", text(name)), ("{arguments}", arguments.clone())],
                )
            })
            .collect()
    }

    /// The pattern, filled for any one tool.
    fn any_tool(&mut self, table: usize, pattern: &str) -> Expr {
        let (lead, tail) = pattern.split_at(split_at_hole(pattern).0.len());
        let tools = choice(
            self.fillings(table)
                .iter()
                .map(|(_, fillings)| self.builder.fill(tail, fillings)),
        );
        sequence([
            self.builder.fill(lead, &[]),
            self.builder.rules.phrase(tools),
        ])
    }

    fn after_first_call(&mut self, way: &Way) -> Expr {
        let more = if self.demand.single_call {
            EMPTY
        } else {
            self.any_tool(way.table, &format!("{}{}", way.between, way.call))
        };
        let rest = sequence([more.many(), self.builder.fill(&way.close, &[]), gap()]);
        self.builder.rules.phrase(rest)
    }

    /// `before`, and then calls that begin with a marker.
    pub(super) fn marked_calls(&mut self, before: &Expr) -> Expr {
        choice(self.ways().iter().filter(|way| !way.is_bare()).map(|way| {
            let first = format!("{}{}", way.open, way.call);
            let (lead, tail) = first.split_at(split_at_hole(&first).0.len());
            sequence([
                self.builder.then(before.clone(), lead, &[]),
                self.any_tool(way.table, tail),
                self.after_first_call(way),
            ])
        }))
    }

    /// Calls without a marker, if that is how the format usually writes them.
    pub(super) fn bare_calls(&mut self) -> Expr {
        choice(
            self.ways()
                .iter()
                .filter(|way| way.is_bare() && way.table == 0)
                .map(|way| {
                    let tools: Vec<_> = (self.fillings(0).iter())
                        .map(|(name, fillings)| {
                            let (opening, rest) = way.bare_opening(name);
                            (opening, self.builder.fill(rest, fillings))
                        })
                        .collect();
                    let first = choice(
                        tools
                            .into_iter()
                            .map(|(opening, rest)| sequence([self.bare_lead(&opening), rest])),
                    );
                    sequence([first, self.after_first_call(way)])
                }),
        )
    }

    /// The start of a bare call, cut into lexemes as its rival is: prose is one, and JSON has one for each string.
    fn bare_lead(&mut self, opening: &str) -> Expr {
        let rules = &mut self.builder.rules;
        if self.demand.allows_prose() {
            return rules.lexeme(sequence([gap(), text(opening)]));
        }
        let (mut parts, mut rest) = (Vec::new(), opening);
        while let [before, string, after] = rest.splitn(3, '"').collect::<Vec<_>>()[..] {
            parts.extend([text(before), rules.lexeme(text(&format!("\"{string}\"")))]);
            rest = after;
        }
        sequence(parts.into_iter().chain([text(rest)]))
    }

    /// What an answer must not begin with, since the decoder would read a call.
    pub(super) fn bare_openings(&self) -> Vec<String> {
        let ways = self.ways();
        let bare = ways.iter().filter(|way| way.is_bare());
        bare.flat_map(|way| {
            self.demand
                .offered
                .iter()
                .map(|name| way.bare_opening(name).0)
        })
        .collect()
    }

    /// Calls that are a message each. There is only one if its closer ends the turn.
    pub(super) fn call_messages(&mut self, start: &str) -> Expr {
        let layout = &self.builder.markers.layout;
        let ways = self.ways();
        let messages = ways.iter().flat_map(|way| {
            layout.calls[way.table]
                .messages
                .iter()
                .map(move |message| (way, message))
        });
        choice(messages.map(|(way, message)| {
            let (header, closer) = around(message, "{call}");
            let call = self.any_tool(
                way.table,
                &format!("{header}{}{}{}", way.open, way.call, way.close),
            );
            if layout.end_tokens.iter().any(|token| token == closer) {
                return call;
            }
            let closer = self.builder.fill(closer, &[]);
            let next = sequence([closer.clone(), self.builder.fill(start, &[]), call.clone()]);
            sequence([
                call,
                if self.demand.single_call {
                    EMPTY
                } else {
                    next.many()
                },
                closer.optional(),
            ])
        }))
    }
}
