//! From a format file to the [`Syntax`] that the decoder reads by.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::file::{Calls, File, Messages, Mistake, ValueSyntax};
use super::matcher::Matcher;
use super::pattern::{Hole, Part, fill, is_prose, parts};
use super::roles::Roles;
use super::syntax::{
    ArgumentSyntax, Bareness, ByteSet, Head, Headers, Marker, ObjectHead, Quote, Syntax, Tags,
};

pub(super) fn compile(file: &File) -> Result<Syntax, Mistake> {
    let mut syntax = Syntax::default();
    syntax.add_markers(
        &file.end_tokens,
        Roles::CONTROL | Roles::TURN | Roles::END_OF_TURN,
    );
    syntax.add_markers(&file.turn_tokens, Roles::CONTROL | Roles::TURN);
    match &file.messages {
        Some(messages) => syntax.add_messages(messages, file),
        None => syntax.add_text_blocks(file),
    }
    for calls in &file.calls {
        syntax.add_calls(calls, file)?;
    }
    if syntax.arguments.is_empty() {
        // A header's recipient makes a call even where no table describes one.
        syntax.arguments.push(ArgumentSyntax::Json);
    }
    syntax
        .markers
        .sort_by_key(|marker| Reverse(marker.matcher.weight()));
    syntax.leads.extend(
        syntax
            .markers
            .iter()
            .map(|marker| marker.matcher.lead().to_owned()),
    );
    syntax.leads.sort();
    syntax.leads.dedup();
    let recipients = syntax
        .headers
        .iter_mut()
        .flat_map(|headers| &mut headers.recipients);
    for matcher in syntax
        .heads
        .iter_mut()
        .map(|head| &mut head.matcher)
        .chain(recipients)
    {
        matcher.end_name_before(&syntax.leads);
    }
    syntax.lead_bytes = ByteSet::of_first(&syntax.leads);
    Ok(syntax)
}

impl Syntax {
    /// Adds a marker, or more roles to one already there. A pattern that does not begin with text is none.
    fn add_marker(&mut self, pattern: &str, roles: Roles) -> Option<&mut Marker> {
        let matcher = Matcher::new(pattern).filter(|matcher| !matcher.lead().is_empty())?;
        let index = self
            .markers
            .iter()
            .position(|marker| marker.matcher == matcher)
            .unwrap_or_else(|| {
                let is_prose = is_prose(leading_literal(pattern));
                self.markers.push(Marker {
                    matcher,
                    roles,
                    closer: Roles::NONE,
                    is_prose,
                });
                self.markers.len() - 1
            });
        self.markers[index].roles |= roles;
        Some(&mut self.markers[index])
    }

    fn add_markers(&mut self, patterns: &[String], roles: Roles) {
        for pattern in patterns {
            self.add_marker(pattern, roles);
        }
    }

    /// Adds an opener and its closer, and says whether there was an opener.
    fn add_pair(
        &mut self,
        (open, close): (&str, &str),
        opens: Roles,
        closes: Roles,
        kind: Roles,
    ) -> bool {
        let closer = self
            .add_marker(close, closes | kind)
            .map_or(Roles::NONE, |_| closes);
        self.add_marker(open, opens | kind)
            .map(|marker| marker.closer |= closer)
            .is_some()
    }

    fn add_text_blocks(&mut self, file: &File) {
        for pattern in file.reasoning.iter() {
            self.add_pair(
                Hole::Text.split(pattern),
                Roles::REASONING_OPEN,
                Roles::REASONING_CLOSE,
                Roles::CONTROL,
            );
        }
        for pattern in file.content.iter() {
            let (open, close) = Hole::Text.split(pattern);
            if !self.add_pair(
                (open, close),
                Roles::CONTENT_OPEN,
                Roles::CONTENT_CLOSE,
                Roles::CONTROL,
            ) {
                self.padding = open.to_owned();
            }
        }
    }

    fn add_messages(&mut self, messages: &Messages, file: &File) {
        for start in messages.start.iter().filter(|start| !is_prose(start)) {
            self.add_marker(start, Roles::MESSAGE_START | Roles::CONTROL);
        }
        self.add_markers(&messages.body, Roles::BODY | Roles::CONTROL);
        self.add_markers(&messages.end, Roles::MESSAGE_END | Roles::CONTROL);
        self.add_markers(&messages.next, Roles::NEXT_HEADER);
        // What tells a header's kind is its text less the marker that ends it, or else that marker itself.
        let label = |pattern: &String| {
            let header = Hole::Text.split(pattern).0.trim();
            let words = messages
                .body
                .iter()
                .find_map(|body| header.strip_suffix(body.as_str()));
            words
                .and_then(Matcher::new)
                .or_else(|| Matcher::new(header))
        };
        self.headers = Some(Headers {
            starts: messages
                .start
                .iter()
                .filter_map(|start| Matcher::new(start))
                .collect(),
            recipients: messages
                .recipient
                .iter()
                .filter_map(|recipient| Matcher::new(recipient))
                .collect(),
            reasoning_labels: file.reasoning.iter().filter_map(label).collect(),
            content_labels: file.content.iter().filter_map(label).collect(),
            is_line: messages.body.is_empty(),
        });
    }

    fn add_calls(&mut self, calls: &Calls, file: &File) -> Result<(), Mistake> {
        self.add_markers(&calls.markers, Roles::CALL_MARKER);
        let mut is_enclosed = file.messages.is_some();
        for section in calls.section.iter() {
            let pair = without_list_brackets(Hole::Calls.split(section));
            is_enclosed |= self.add_pair(
                pair,
                Roles::SECTION_OPEN,
                Roles::SECTION_CLOSE,
                Roles::CALL_MARKER,
            );
        }
        for wrapper in calls.wrapper.iter() {
            is_enclosed |= self.add_wrapper(Hole::Call.split(wrapper));
        }
        for call in calls.call.iter().filter(|call| Hole::Name.is_in(call)) {
            match split_object(call).filter(|_| calls.argument.is_empty()) {
                Some((before, members, after)) => {
                    let is_bare = !self.add_wrapper((before, after)) && !is_enclosed;
                    self.add_object_head(&members, is_bare);
                }
                None => self
                    .add_head(call, is_enclosed, !calls.section.is_empty())
                    .ok_or_else(|| calls.call.mistake("`call` needs {name} before {arguments}"))?,
            }
        }
        let arguments = self
            .argument_syntax(calls, file)
            .expect("the file's check found the markers of `argument` and `quote`");
        self.arguments.push(arguments);
        Ok(())
    }

    fn add_wrapper(&mut self, pair: (&str, &str)) -> bool {
        self.add_pair(
            pair,
            Roles::WRAPPER_OPEN,
            Roles::WRAPPER_CLOSE,
            Roles::CALL_MARKER,
        )
    }

    fn add_head(&mut self, call: &str, is_enclosed: bool, is_listed: bool) -> Option<()> {
        let (head, close) = Hole::Arguments.split(call);
        let matcher = Matcher::new(head).filter(|_| Hole::Name.is_in(head))?;
        let lead = leading_literal(head).trim_end_matches('"');
        let begins_with_word = is_enclosed && lead.starts_with(char::is_alphanumeric);
        let is_tag = !is_prose(lead) && !begins_with_word;
        // With nothing around it, the head's own tags are the format's markers.
        let kind = if is_tag && !is_enclosed {
            Roles::CALL_MARKER
        } else {
            Roles::NONE
        };
        if is_tag {
            self.add_marker(head, Roles::HEAD | kind);
        }
        if kind != Roles::NONE {
            self.add_marker(lead, Roles::HEAD | kind);
        }
        let closer = self
            .add_marker(close, Roles::CALL_CLOSE | kind)
            .map_or(Roles::NONE, |_| Roles::CALL_CLOSE);
        let bareness = match (is_tag || is_enclosed, is_listed) {
            (true, _) => Bareness::Never,
            (false, true) => Bareness::InList,
            (false, false) => Bareness::Anywhere,
        };
        self.heads.push(Head {
            matcher,
            arguments: self.arguments.len(),
            closer,
            bareness,
        });
        Some(())
    }

    fn add_object_head(&mut self, members: &Map<String, Value>, is_bare: bool) {
        let keys_of = |hole: Hole| {
            members
                .iter()
                .filter(move |(_, value)| *value == hole.spelling())
                .map(|(key, _)| key.clone())
        };
        let object = self.object.get_or_insert_with(|| ObjectHead {
            name_keys: Vec::new(),
            arguments_keys: vec!["arguments".to_owned(), "parameters".to_owned()],
            arguments: self.arguments.len(),
            is_bare,
        });
        object.is_bare |= is_bare;
        object
            .name_keys
            .extend(keys_of(Hole::Name).flat_map(|key| [key, "name".to_owned()]));
        object.arguments_keys.extend(keys_of(Hole::Arguments));
    }

    fn argument_syntax(&mut self, calls: &Calls, file: &File) -> Option<ArgumentSyntax> {
        let quote = calls.quote.first().map(|quote| Hole::Text.split(quote));
        let quote = quote.and_then(|(open, close)| {
            Some(Quote {
                open: Matcher::new(open)?,
                close: Matcher::new(close)?,
            })
        });
        self.leads.extend(
            quote
                .iter()
                .flat_map(|quote| [quote.open.lead().to_owned(), quote.close.lead().to_owned()]),
        );
        let Some((open, close)) = calls
            .argument
            .first()
            .map(|argument| Hole::Value.split(argument))
        else {
            return Some(match calls.syntax {
                ValueSyntax::Json => ArgumentSyntax::Json,
                ValueSyntax::Python => ArgumentSyntax::Python,
                ValueSyntax::BareKeys => ArgumentSyntax::BareKeys(Arc::new(quote?)),
            });
        };
        let tags = Tags {
            openers: calls
                .argument
                .iter()
                .filter_map(|argument| Matcher::new(Hole::Value.split(argument).0))
                .collect(),
            closer: Matcher::new(close)?,
            padding: (
                open[open.trim_end().len()..].to_owned(),
                close[..close.len() - close.trim_start().len()].to_owned(),
            ),
            quote,
            item: calls.item.clone(),
            call_closers: call_closers(calls, file),
        };
        self.leads.extend(
            tags.openers
                .iter()
                .chain([&tags.closer])
                .map(|tag| tag.lead().to_owned()),
        );
        Some(ArgumentSyntax::Tags(Arc::new(tags)))
    }
}

fn leading_literal(pattern: &str) -> &str {
    if let Some(Part::Literal(literal)) = parts(pattern.trim()).next() {
        literal
    } else {
        ""
    }
}

fn without_list_brackets<'a>((open, close): (&'a str, &'a str)) -> (&'a str, &'a str) {
    open.trim_end()
        .strip_suffix('[')
        .zip(close.trim_start().strip_prefix(']'))
        .unwrap_or((open, close))
}

/// If the call is a JSON object: the text before it, its members with holes as their spellings, and the text after it.
fn split_object(call: &str) -> Option<(&str, Map<String, Value>, &str)> {
    let opens_object = |at: &usize| call[at + 1..].trim_start().starts_with(['"', '\'']);
    let start = call
        .match_indices('{')
        .map(|(at, _)| at)
        .find(opens_object)?;
    let end = call.rfind('}').filter(|&end| end > start)? + 1;
    let json = fill(&call[start..end].replace('\'', "\""), |hole| match hole {
        Hole::Name => hole.spelling().to_owned(),
        Hole::Arguments => format!("\"{}\"", hole.spelling()),
        _ => "0".to_owned(),
    });
    let members: Map<String, Value> = serde_json::from_str(&json).ok()?;
    let holds = |hole: Hole| {
        members
            .iter()
            .any(|(key, value)| key == hole.spelling() || value == hole.spelling())
    };
    (holds(Hole::Name) && holds(Hole::Arguments))
        .then(|| (&call[..start], members.clone(), &call[end..]))
}

/// The markers which, in a row, end a call even in the middle of a value.
fn call_closers(calls: &Calls, file: &File) -> Vec<Roles> {
    let layers = [
        (&calls.call, Hole::Arguments, Roles::CALL_CLOSE),
        (&calls.wrapper, Hole::Call, Roles::WRAPPER_CLOSE),
        // In place of the section's end, the next call may begin.
        (
            &calls.section,
            Hole::Calls,
            Roles::SECTION_CLOSE | Roles::WRAPPER_OPEN | Roles::HEAD,
        ),
    ];
    let closers: Vec<_> = layers
        .into_iter()
        .filter(|(patterns, hole, _)| !hole.split(patterns.or("")).1.trim().is_empty())
        .map(|(.., roles)| roles)
        .collect();
    match closers[..] {
        [] if file.messages.is_some() => vec![Roles::MESSAGE_END],
        [Roles::CALL_CLOSE, Roles::WRAPPER_CLOSE, _] => closers[..2].to_vec(),
        _ if closers
            .first()
            .is_some_and(|first| first.has(Roles::SECTION_CLOSE)) =>
        {
            vec![Roles::SECTION_CLOSE]
        }
        _ => closers,
    }
}
