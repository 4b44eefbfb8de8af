//! Calls, in each of the ways that a format has for them. The model picks the one that it was trained on.

use tokenweir_core::spec::{CallSpec, Hole, split_at_hole};

use super::gap;
use super::turn::TurnBuilder;
use crate::markers::Markers;
use crate::rules::{EMPTY, Expr, choice, sequence, text};

/// One choice of pattern for each layer, put together: `open call between call … close`.
struct CallForm {
    /// The index of the format's `[[calls]]` table.
    table: usize,
    is_bare: bool,
    open: String,
    call: String,
    between: String,
    close: String,
}

impl CallForm {
    fn all(markers: &Markers) -> Vec<Self> {
        let or = |patterns: &[String], hole: &str| {
            if patterns.is_empty() {
                vec![hole.to_owned()]
            } else {
                patterns.to_vec()
            }
        };
        let mut forms = Vec::new();
        for (table, spec) in markers.spec().calls.iter().enumerate() {
            for section in or(&spec.section, "{calls}") {
                for wrapper in or(&spec.wrapper, "{call}") {
                    let calls = spec.call.iter().map(|call| wrapper.replace("{call}", call));
                    forms.extend(calls.map(|call| Self::new(markers, table, &section, &call)));
                }
            }
        }
        forms
    }

    /// Whitespace that ends a call goes with what follows it, so that the last call can do without.
    fn new(markers: &Markers, table: usize, section: &str, call: &str) -> Self {
        let between = &markers.spec().calls[table].between;
        let (open, close) = Hole::Calls.split(section);
        let (call, space) = call.split_at(call.trim_end().len());
        let (between, close) = (
            format!("{space}{between}"),
            format!("{space}{close}").trim_end().to_owned(),
        );
        Self {
            table,
            is_bare: markers.is_bare(&format!("{open}{call}")),
            open: open.to_owned(),
            call: call.to_owned(),
            between,
            close,
        }
    }

    /// The text that tells a bare call to this tool from an answer, and the pattern of the rest of the call.
    fn bare_opening(&self, name: &str) -> (String, &str) {
        let (lead, hole, rest) = split_at_hole(&self.call);
        let open = self.open.trim_start();
        if hole != Some(Hole::Name) {
            return (format!("{open}{lead}"), &self.call[lead.len()..]);
        }
        let (quote, rest) = rest.split_at(usize::from(rest.starts_with(['"', '\''])));
        (format!("{open}{lead}{name}{quote}"), rest)
    }
}

/// The patterns that follow a call's arguments.
pub(super) fn closers(calls: &CallSpec) -> Vec<&str> {
    let layers = [
        (&calls.call, Hole::Arguments),
        (&calls.wrapper, Hole::Call),
        (&calls.section, Hole::Calls),
        (&calls.message, Hole::Call),
    ];
    layers
        .into_iter()
        .flat_map(|(patterns, hole)| patterns.iter().map(move |pattern| hole.split(pattern).1))
        .collect()
}

impl TurnBuilder<'_, '_> {
    fn forms(&self) -> Vec<CallForm> {
        CallForm::all(self.builder.markers)
    }

    fn spell_name(&self, form: &CallForm, name: &str) -> String {
        self.builder.markers.spec().calls[form.table].spell_name(&form.call, name)
    }

    /// For each tool that may be called, its name as this form spells it, and what goes in a call's holes.
    fn fillings(&self, form: &CallForm) -> Vec<(String, [(Hole, Expr); 2])> {
        let tools = self.demand.tools.iter().zip(&self.arguments[form.table]);
        let fillings = tools.map(|(tool, arguments)| {
            let name = self.spell_name(form, &tool.name);
            let fillings = [
                (Hole::Name, text(&name)),
                (Hole::Arguments, arguments.clone()),
            ];
            (name, fillings)
        });
        fillings.collect()
    }

    /// The pattern, filled for any one tool.
    fn any_tool(&mut self, form: &CallForm, pattern: &str) -> Expr {
        let (lead, tail) = pattern.split_at(split_at_hole(pattern).0.len());
        let tools = choice(
            self.fillings(form)
                .iter()
                .map(|(_, fillings)| self.builder.fill(tail, fillings)),
        );
        sequence([
            self.builder.fill(lead, &[]),
            self.builder.rules.phrase(tools),
        ])
    }

    fn after_first_call(&mut self, form: &CallForm) -> Expr {
        let more = if self.demand.single_call {
            EMPTY
        } else {
            self.any_tool(form, &format!("{}{}", form.between, form.call))
        };
        let rest = sequence([more.many(), self.builder.fill(&form.close, &[]), gap()]);
        self.builder.rules.phrase(rest)
    }

    /// `before`, and then calls that begin with a marker.
    pub(super) fn marked_calls(&mut self, before: &Expr) -> Expr {
        choice(
            self.forms()
                .iter()
                .filter(|form| !form.is_bare)
                .map(|form| {
                    let first = format!("{}{}", form.open, form.call);
                    let (lead, tail) = first.split_at(split_at_hole(&first).0.len());
                    sequence([
                        self.builder.then(before.clone(), lead, &[]),
                        self.any_tool(form, tail),
                        self.after_first_call(form),
                    ])
                }),
        )
    }

    /// Calls without a marker, if that is how the format usually writes them.
    pub(super) fn bare_calls(&mut self) -> Expr {
        choice(
            self.forms()
                .iter()
                .filter(|form| form.is_bare && form.table == 0)
                .map(|form| {
                    let tools: Vec<_> = (self.fillings(form).iter())
                        .map(|(name, fillings)| {
                            let (opening, rest) = form.bare_opening(name);
                            (opening, self.builder.fill(rest, fillings))
                        })
                        .collect();
                    let first = choice(
                        tools
                            .into_iter()
                            .map(|(opening, rest)| sequence([self.bare_lead(&opening), rest])),
                    );
                    sequence([first, self.after_first_call(form)])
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
        let forms = self.forms();
        let bare = forms.iter().filter(|form| form.is_bare);
        bare.flat_map(|form| {
            self.demand
                .offered
                .iter()
                .map(|name| form.bare_opening(&self.spell_name(form, name)).0)
        })
        .collect()
    }

    /// Calls that are a message each. There is only one if its closer ends the turn.
    pub(super) fn call_messages(&mut self, start: &str) -> Expr {
        let spec = self.builder.markers.spec();
        let forms = self.forms();
        let messages = forms.iter().flat_map(|form| {
            spec.calls[form.table]
                .message
                .iter()
                .map(move |message| (form, message))
        });
        choice(messages.map(|(form, message)| {
            let (header, closer) = Hole::Call.split(message);
            let call = self.any_tool(
                form,
                &format!("{header}{}{}{}", form.open, form.call, form.close),
            );
            if spec.end_tokens.iter().any(|token| token == closer) {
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
