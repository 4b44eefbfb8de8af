//! One `[[calls]]` table, from the outside in: the markers around its calls, their heads, and their arguments.

use std::sync::Arc;

use super::object::ObjectPattern;
use super::{Enclosure, is_searchable, role_if_searchable};
use crate::format::matcher::Matcher;
use crate::format::pattern::{Hole, is_marker, leading_literal};
use crate::format::roles::Roles;
use crate::format::spec::{ArgumentStyle, CallSpec, FormatSpec, Mistake, SpecTable};
use crate::format::syntax::{ArgumentSyntax, Bareness, Head, ObjectHead, Quote, Syntax, Tags};

const SECTION: Enclosure = Enclosure {
    opens: Roles::SECTION_OPEN,
    closes: Roles::SECTION_CLOSE,
    both: Roles::CALL_MARKER,
};

const WRAPPER: Enclosure = Enclosure {
    opens: Roles::WRAPPER_OPEN,
    closes: Roles::WRAPPER_CLOSE,
    both: Roles::CALL_MARKER,
};

impl Syntax {
    pub(super) fn add_calls(
        &mut self,
        calls: &CallSpec,
        spec: &FormatSpec,
        table: SpecTable,
    ) -> Result<(), Mistake> {
        self.add_markers(&calls.markers, Roles::CALL_MARKER);
        let openers_before = self.call_openers.len();
        for section in &calls.section {
            self.add_section(Hole::Calls.split(section));
        }
        for wrapper in &calls.wrapper {
            self.add_wrapper(Hole::Call.split(wrapper));
        }
        let has_opener = self.call_openers.len() > openers_before;
        let bareness = if has_opener || spec.messages.is_some() {
            Bareness::Never
        } else if calls.section.is_empty() {
            Bareness::Anywhere
        } else {
            Bareness::InList
        };
        // Without a name of its own, a call is known by its message's header alone.
        for call in calls.call.iter().filter(|call| Hole::Name.is_in(call)) {
            match calls.object_in(call) {
                Some(object) => self.add_object_head(&object, bareness),
                None => self.add_head(call, bareness).ok_or_else(|| {
                    table.mistake("call", "`call` needs {name} before {arguments}")
                })?,
            }
        }
        let arguments = argument_syntax(calls, spec)
            .expect("the file's check found the markers of `argument` and `quote`");
        self.add_argument_leads(calls, &arguments);
        self.arguments.push(arguments);
        Ok(())
    }

    /// The brackets of a list are no part of its markers, since a list is read wherever one call is.
    fn add_section(&mut self, (open, close): (&str, &str)) {
        let outside_brackets = Option::zip(
            open.trim_end().strip_suffix('['),
            close.trim_start().strip_prefix(']'),
        );
        let markers = outside_brackets.unwrap_or((open, close));
        self.add_enclosure(markers, SECTION);
        if is_searchable(markers.0) {
            self.call_openers.push(leading_literal(open).to_owned());
        }
    }

    fn add_wrapper(&mut self, (open, close): (&str, &str)) {
        self.add_enclosure((open, close), WRAPPER);
        if is_searchable(open) {
            self.call_openers.push(leading_literal(open).to_owned());
        }
    }

    /// Adds a head such as `<function={name}>`, unless the name is not in it. `bareness` is that of its table.
    fn add_head(&mut self, call: &str, bareness: Bareness) -> Option<()> {
        let (head, close) = Hole::Arguments.split(call);
        let matcher = Matcher::new(head).filter(|_| Hole::Name.is_in(head))?;
        let lead = leading_literal(head).trim_end_matches('"');
        let is_enclosed = bareness == Bareness::Never;
        // The `function` of `function<sep>{name}` starts a call only after an opener.
        let is_inner_word = is_enclosed && lead.starts_with(char::is_alphanumeric);
        let starts_call = is_marker(lead) && !is_inner_word;

        // An inner tag may be ordinary text elsewhere. With nothing around it, it is the format's own marker.
        let is_outermost = starts_call && !is_enclosed;
        let outermost = if is_outermost {
            Roles::CALL_MARKER
        } else {
            Roles::NONE
        };
        if starts_call {
            self.add_marker(head, Roles::HEAD | outermost);
            self.call_openers.push(lead.to_owned());
        }
        if is_outermost {
            self.add_marker(lead, Roles::HEAD | outermost);
        }
        self.add_marker(close, Roles::CALL_CLOSE | outermost);
        self.heads.push(Head {
            matcher,
            arguments: self.arguments.len(),
            closer: role_if_searchable(close, Roles::CALL_CLOSE),
            bareness: if starts_call {
                Bareness::Never
            } else {
                bareness
            },
        });
        Some(())
    }

    /// All of a format's objects make one head, which takes the keys of each and the usual ones too.
    fn add_object_head(&mut self, object: &ObjectPattern, bareness: Bareness) {
        self.add_wrapper(object.around);
        let head = self.object.get_or_insert_with(|| ObjectHead {
            name_keys: Vec::new(),
            arguments_keys: vec!["arguments".to_owned(), "parameters".to_owned()],
            arguments: self.arguments.len(),
            is_bare: false,
        });
        head.is_bare |= bareness != Bareness::Never && !is_searchable(object.around.0);
        for key in object.keys_of(Hole::Name) {
            head.name_keys.extend([key, "name".to_owned()]);
        }
        head.arguments_keys.extend(object.keys_of(Hole::Arguments));
    }

    fn add_argument_leads(&mut self, calls: &CallSpec, arguments: &ArgumentSyntax) {
        let quote = calls.quote.written().and_then(quote);
        let mut matchers =
            Vec::from_iter(quote.iter().flat_map(|quote| [&quote.open, &quote.close]));
        if let ArgumentSyntax::Tags(tags) = arguments {
            matchers.extend(tags.openers.iter().chain([&tags.closer]));
        }
        let leads = matchers.iter().map(|matcher| matcher.lead().to_owned());
        self.leads.extend(leads);
    }
}

fn argument_syntax(calls: &CallSpec, spec: &FormatSpec) -> Option<ArgumentSyntax> {
    Some(match calls.argument_style() {
        ArgumentStyle::Json => ArgumentSyntax::Json,
        ArgumentStyle::Python { .. } => ArgumentSyntax::Python,
        ArgumentStyle::BareKeys { quote: pattern } => {
            ArgumentSyntax::BareKeys(Arc::new(quote(pattern)?))
        }
        ArgumentStyle::Tags {
            argument,
            quote: pattern,
            nested_item_key,
        } => {
            let (open, close) = Hole::Value.split(argument);
            let space_before_value = &open[open.trim_end().len()..];
            let space_after_value = &close[..close.len() - close.trim_start().len()];
            let opener = |argument: &String| Matcher::new(Hole::Value.split(argument).0);
            ArgumentSyntax::Tags(Arc::new(Tags {
                openers: calls.argument.iter().filter_map(opener).collect(),
                closer: Matcher::new(close)?,
                padding: (space_before_value.to_owned(), space_after_value.to_owned()),
                quote: pattern.and_then(quote),
                item: nested_item_key.map(str::to_owned),
                call_closers: call_closers(calls, spec),
            }))
        }
    })
}

fn quote(pattern: &str) -> Option<Quote> {
    let (open, close) = Hole::Text.split(pattern);
    Some(Quote {
        open: Matcher::new(open)?,
        close: Matcher::new(close)?,
    })
}

/// The markers which, in a row, end a call even in the middle of a value: the innermost two that the format has.
fn call_closers(calls: &CallSpec, spec: &FormatSpec) -> Vec<Roles> {
    let closes = |pattern: &str, hole: Hole| !hole.split(pattern).1.trim().is_empty();
    let mut closers = Vec::new();
    if closes(calls.call.or(""), Hole::Arguments) {
        closers.push(Roles::CALL_CLOSE);
    }
    if closes(calls.wrapper.or(""), Hole::Call) {
        closers.push(Roles::WRAPPER_CLOSE);
    }
    let has_section_closer = closes(calls.section.or(""), Hole::Calls);
    match closers.len() {
        0 if has_section_closer => closers.push(Roles::SECTION_CLOSE),
        0 if spec.messages.is_some() => closers.push(Roles::MESSAGE_END),
        // In place of the section's end, the next call may begin.
        1 if has_section_closer => {
            closers.push(Roles::SECTION_CLOSE | Roles::WRAPPER_OPEN | Roles::HEAD)
        }
        _ => {}
    }
    closers
}
