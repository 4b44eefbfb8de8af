//! A model's patterns, and the tokens that its vocabulary has for their markers.

use std::cmp::Reverse;

use tokenweir_core::layout::{Arguments, CallLayout, Layout};
use tokenweir_core::{Lexicon, TokenKind};

/// The holes that can be left in a pattern once its layers are put together.
const HOLES: [&str; 12] = [
    "{text}",
    "{calls}",
    "{call}",
    "{name}",
    "{arguments}",
    "{key}",
    "{value}",
    "{type}",
    "{is_string}",
    "{id}",
    "{index}",
    "{number}",
];

#[derive(Debug)]
pub(crate) struct Markers {
    pub(crate) layout: Layout,
    /// The longest first.
    tokens: Vec<(String, u32)>,
}

impl Markers {
    pub(crate) fn new(lexicon: &Lexicon) -> Self {
        let (format, vocabulary) = (lexicon.format(), lexicon.vocabulary());
        let tags = (0..vocabulary.len() as u32).filter_map(|id| {
            let text = vocabulary.text(id).filter(|text| text.trim().len() > 1)?;
            (vocabulary.kind(id) != TokenKind::Ordinary || is_tag(text))
                .then(|| (text.to_owned(), id))
        });
        let mut tokens: Vec<_> = tags.collect();
        let layout = Layout::new(format, suffix(&Layout::new(format, "{suffix}"), &tokens));
        tokens.retain(|(text, _)| patterns(&layout).any(|pattern| pattern.contains(text.as_str())));
        tokens.sort_by_key(|(text, _)| Reverse(text.len()));
        Self { layout, tokens }
    }

    /// The text before the first token in `text`, the token's id, and the text after it.
    pub(crate) fn split_at_token<'t>(&self, text: &'t str) -> Option<(&'t str, u32, &'t str)> {
        let found = self
            .tokens
            .iter()
            .filter_map(|(token, id)| Some((text.find(token.as_str())?, token.len(), *id)));
        found
            .min_by_key(|&(at, ..)| at)
            .map(|(at, len, id)| (&text[..at], id, &text[at + len..]))
    }

    /// The marker that a pattern begins with: up to the end of its first tag or token, and no further than a hole.
    pub(crate) fn first<'p>(&self, pattern: &'p str) -> &'p str {
        let line = split_at_hole(pattern.trim_start())
            .0
            .lines()
            .next()
            .unwrap_or("")
            .trim_end();
        let tag_end = [('<', '>'), ('[', ']')]
            .into_iter()
            .find_map(|(open, close)| {
                line.starts_with(open)
                    .then(|| line.find(close))?
                    .map(|at| at + 1)
            });
        let token_end = self
            .split_at_token(line)
            .map(|(.., after)| line.len() - after.len());
        &line[..token_end
            .into_iter()
            .chain(tag_end)
            .min()
            .unwrap_or(line.len())]
    }

    /// The markers that begin these patterns, once each.
    pub(crate) fn firsts<'p>(&self, patterns: impl IntoIterator<Item = &'p str>) -> Vec<String> {
        let markers = patterns
            .into_iter()
            .map(|pattern| self.first(pattern))
            .filter(|marker| !marker.is_empty());
        let mut markers: Vec<_> = markers.map(str::to_owned).collect();
        markers.sort();
        markers.dedup();
        markers
    }

    /// The markers at which the decoder starts a call, wherever they stand.
    pub(crate) fn call_openers(&self) -> Vec<String> {
        let layers = self.layout.calls.iter().flat_map(|calls| {
            let heads = calls
                .calls
                .iter()
                .filter(|call| call.starts_with(['<', ']']));
            calls.sections.iter().chain(&calls.wrappers).chain(heads)
        });
        self.firsts(
            layers
                .map(String::as_str)
                .filter(|pattern| !is_bare(pattern)),
        )
    }

    /// The markers around reasoning and content, and between turns. Those that are plain words are left out.
    pub(crate) fn text_markers(&self) -> impl Iterator<Item = &str> {
        let Layout {
            reasoning,
            content,
            turn_tokens,
            ..
        } = &self.layout;
        let sides = reasoning
            .iter()
            .chain(content)
            .chain(turn_tokens)
            .flat_map(|block| <[_; 2]>::from(sides(block)));
        sides.map(str::trim).filter(|marker| is_marker(marker))
    }

    /// The ids to ban so that no call starts, if banning some does that and nothing else.
    pub(crate) fn opener_ids(&self) -> Option<Vec<u32>> {
        let usual = self.layout.calls.first()?;
        let outermost = usual
            .sections
            .iter()
            .chain(&usual.wrappers)
            .chain(&usual.calls)
            .next()?;
        if !usual.messages.is_empty() || is_bare(outermost) {
            return None;
        }
        let id = |opener: &String| match self.split_at_token(opener)? {
            ("", id, "")
                if !self
                    .text_markers()
                    .any(|marker| marker.contains(opener.as_str())) =>
            {
                Some(id)
            }
            _ => None,
        };
        self.call_openers().iter().map(id).collect()
    }
}

/// Tokenizers add markers such as `<tool_call>` without flagging them as special.
fn is_tag(text: &str) -> bool {
    text.len() > 4
        && text.starts_with(['<', '['])
        && text.ends_with(['>', ']'])
        && text.contains(char::is_alphabetic)
}

pub(crate) fn is_marker(text: &str) -> bool {
    text.trim_start()
        .starts_with(|c: char| !c.is_alphanumeric())
}

/// Whether calls that begin with this pattern have no marker, and so count only at the start of the answer.
pub(crate) fn is_bare(pattern: &str) -> bool {
    let lead = split_at_hole(pattern)
        .0
        .trim_start()
        .trim_start_matches('[')
        .trim_start();
    lead.is_empty() || lead.starts_with('{')
}

/// The text before and after `{text}`.
pub(crate) fn sides(block: &str) -> (&str, &str) {
    around(block, "{text}")
}

pub(crate) fn around<'p>(pattern: &'p str, hole: &str) -> (&'p str, &'p str) {
    pattern.split_once(hole).unwrap_or((pattern, ""))
}

/// The text before the first hole, that hole, and the rest. Without a hole, the last two are empty.
pub(crate) fn split_at_hole(pattern: &str) -> (&str, &str, &str) {
    let first = HOLES
        .into_iter()
        .filter_map(|hole| Some((pattern.find(hole)?, hole)))
        .min();
    first.map_or((pattern, "", ""), |(at, hole)| {
        (&pattern[..at], hole, &pattern[at + hole.len()..])
    })
}

/// What this checkpoint's markers have in place of `{suffix}`.
fn suffix<'t>(layout: &Layout, tokens: &'t [(String, u32)]) -> &'t str {
    let mut stems = patterns(layout).filter_map(|pattern| pattern.split_once("{suffix}"));
    let found = stems.find_map(|(stem, rest)| {
        let suffixes = tokens
            .iter()
            .filter_map(|(token, _)| token.strip_prefix(stem)?.rsplit_once(rest.chars().next()?));
        suffixes
            .map(|(suffix, _)| suffix)
            .find(|suffix| suffix.starts_with(':'))
    });
    found.unwrap_or("")
}

fn patterns(layout: &Layout) -> impl Iterator<Item = &String> {
    let calls = layout.calls.iter().flat_map(
        |CallLayout {
             messages,
             sections,
             wrappers,
             calls,
             arguments,
             ..
         }| {
            let values = match arguments {
                Arguments::BareKeys { quote } => [Some(quote), None],
                Arguments::Tags {
                    argument, quote, ..
                } => [Some(argument), quote.as_ref()],
                _ => [None, None],
            };
            [messages, sections, wrappers, calls]
                .into_iter()
                .flatten()
                .chain(values.into_iter().flatten())
        },
    );
    let Layout {
        reasoning,
        content,
        turn_tokens,
        message_starts,
        ..
    } = layout;
    [reasoning, content, turn_tokens, message_starts]
        .into_iter()
        .flatten()
        .chain(calls)
}
