//! From a format file to the [`Syntax`] that the decoder reads by.
//!
//! Each pattern is cut at its hole, and each side becomes a marker with a role. `<think>{text}</think>` gives `<think>`,
//! which opens reasoning, and `</think>`, which closes it. A marker that several patterns have gets all of their roles.

mod calls;
mod object;

use std::cmp::Reverse;

use super::matcher::Matcher;
use super::pattern::{Hole, is_marker, leading_literal};
use super::roles::Roles;
use super::spec::{FormatSpec, MessageSpec, Mistake, SpecTable};
use super::syntax::{ArgumentSyntax, ByteSet, Headers, Marker, Syntax};

/// The roles of the markers on either side of a hole.
#[derive(Clone, Copy)]
struct Enclosure {
    opens: Roles,
    closes: Roles,
    /// What both are besides.
    both: Roles,
}

const REASONING: Enclosure = Enclosure {
    opens: Roles::REASONING_OPEN,
    closes: Roles::REASONING_CLOSE,
    both: Roles::CONTROL,
};

const CONTENT: Enclosure = Enclosure {
    opens: Roles::CONTENT_OPEN,
    closes: Roles::CONTENT_CLOSE,
    both: Roles::CONTROL,
};

pub(super) fn compile(spec: &FormatSpec) -> Result<Syntax, Mistake> {
    let mut syntax = Syntax::default();
    let turn_token = Roles::CONTROL | Roles::TURN;
    syntax.add_markers(&spec.end_tokens, turn_token | Roles::END_OF_TURN);
    syntax.add_markers(&spec.turn_tokens, turn_token);
    match &spec.messages {
        Some(messages) => syntax.add_messages(messages, spec),
        None => syntax.add_text_blocks(spec),
    }
    for (index, calls) in spec.calls.iter().enumerate() {
        syntax.add_calls(calls, spec, SpecTable::Calls(index))?;
    }
    if syntax.arguments.is_empty() {
        // A header's recipient makes a call even where no table describes one.
        syntax.arguments.push(ArgumentSyntax::Json);
    }
    syntax
        .markers
        .sort_by_key(|marker| Reverse(marker.matcher.weight()));
    syntax.collect_leads();
    syntax.end_names_before_leads();
    Ok(syntax)
}

/// Whether the decoder can look for this pattern: it must begin with text, and not with a hole.
fn is_searchable(pattern: &str) -> bool {
    searchable(pattern).is_some()
}

fn searchable(pattern: &str) -> Option<Matcher> {
    Matcher::new(pattern).filter(|matcher| !matcher.lead().is_empty())
}

fn matchers(patterns: &[String]) -> Vec<Matcher> {
    let patterns = patterns.iter().map(String::as_str);
    patterns.filter_map(Matcher::new).collect()
}

/// `role` if this pattern makes a marker, and else none.
fn role_if_searchable(pattern: &str, role: Roles) -> Roles {
    if is_searchable(pattern) {
        role
    } else {
        Roles::NONE
    }
}

impl Syntax {
    /// Adds a marker, or more roles to one already there. A pattern that cannot be searched for is skipped.
    fn add_marker(&mut self, pattern: &str, roles: Roles) {
        self.add_opener(pattern, roles, Roles::NONE);
    }

    /// The same, for a marker after which one with the role `closer` is expected.
    fn add_opener(&mut self, pattern: &str, roles: Roles, closer: Roles) {
        let Some(matcher) = searchable(pattern) else {
            return;
        };
        let mut markers = self.markers.iter_mut();
        match markers.find(|marker| marker.matcher == matcher) {
            Some(known) => {
                known.roles |= roles;
                known.closer |= closer;
            }
            None => self.markers.push(Marker {
                matcher,
                roles,
                closer,
                is_prose: !is_marker(leading_literal(pattern)),
            }),
        }
    }

    fn add_markers(&mut self, patterns: &[String], roles: Roles) {
        for pattern in patterns {
            self.add_marker(pattern, roles);
        }
    }

    fn add_enclosure(&mut self, (open, close): (&str, &str), roles: Enclosure) {
        self.add_marker(close, roles.closes | roles.both);
        let closer = role_if_searchable(close, roles.closes);
        self.add_opener(open, roles.opens | roles.both, closer);
    }

    fn add_text_blocks(&mut self, spec: &FormatSpec) {
        for block in &spec.reasoning {
            self.add_enclosure(Hole::Text.split(block), REASONING);
        }
        for block in &spec.content {
            let (open, close) = Hole::Text.split(block);
            self.add_enclosure((open, close), CONTENT);
            if !is_searchable(open) {
                self.padding = open.to_owned();
            }
        }
    }

    fn add_messages(&mut self, messages: &MessageSpec, spec: &FormatSpec) {
        for start in messages.start.iter().filter(|start| is_marker(start)) {
            self.add_marker(start, Roles::MESSAGE_START | Roles::CONTROL);
        }
        self.add_markers(&messages.body, Roles::BODY | Roles::CONTROL);
        self.add_markers(&messages.end, Roles::MESSAGE_END | Roles::CONTROL);
        self.add_markers(&messages.next, Roles::NEXT_HEADER);
        let labels = |blocks: &[String]| {
            let labels = blocks.iter().filter_map(|block| label(block, messages));
            labels.collect()
        };
        self.headers = Some(Headers {
            starts: matchers(&messages.start),
            recipients: matchers(&messages.recipient),
            reasoning_labels: labels(&spec.reasoning),
            content_labels: labels(&spec.content),
            is_line: messages.line_headers,
        });
    }

    /// Adds the markers' leads to those of the arguments' tags.
    fn collect_leads(&mut self) {
        let leads = self.markers.iter().map(|marker| marker.matcher.lead());
        self.leads.extend(leads.map(str::to_owned));
        self.leads.sort();
        self.leads.dedup();
        self.lead_bytes = ByteSet::of_first(&self.leads);
    }

    fn end_names_before_leads(&mut self) {
        let heads = self.heads.iter_mut().map(|head| &mut head.matcher);
        let headers = self.headers.iter_mut();
        let recipients = headers.flat_map(|headers| &mut headers.recipients);
        for matcher in heads.chain(recipients) {
            matcher.end_name_before(&self.leads);
        }
    }
}

/// What tells the kind of this block's message: its header less the marker that ends it, as in `<|channel|>final`, or
/// else that marker itself.
fn label(block: &str, messages: &MessageSpec) -> Option<Matcher> {
    let header = Hole::Text.split(block).0.trim();
    let mut bodies = messages.body.iter();
    let words = bodies.find_map(|body| header.strip_suffix(body.as_str()));
    words
        .and_then(Matcher::new)
        .or_else(|| Matcher::new(header))
}
