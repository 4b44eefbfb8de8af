//! A model's format, and the tokens that its vocabulary has for the format's markers.

use std::cmp::Reverse;

use tokenweir_core::spec::{FormatSpec, Hole, is_marker, split_at_hole};
use tokenweir_core::{Format, Lexicon, TokenKind};

#[derive(Debug)]
pub(crate) struct Markers {
    /// It has the checkpoint's own suffix.
    format: Format,
    /// The longest first.
    tokens: Vec<(String, u32)>,
}

impl Markers {
    pub(crate) fn new(lexicon: &Lexicon) -> Self {
        let vocabulary = lexicon.vocabulary();
        let added = (0..vocabulary.len() as u32).filter_map(|id| {
            let text = vocabulary.text(id).filter(|text| text.trim().len() > 1)?;
            (vocabulary.kind(id) != TokenKind::Ordinary || looks_added(text))
                .then(|| (text.to_owned(), id))
        });
        let mut tokens: Vec<_> = added.collect();
        let format = with_own_suffix(lexicon.format(), &tokens);
        let spec = format.spec();
        tokens.retain(|(text, _)| {
            let mut patterns = spec.markup().chain(&spec.turn_tokens);
            patterns.any(|pattern| pattern.contains(text.as_str()))
        });
        tokens.sort_by_key(|(text, _)| Reverse(text.len()));
        Self { format, tokens }
    }

    pub(crate) fn format(&self) -> &Format {
        &self.format
    }

    pub(crate) fn spec(&self) -> &FormatSpec {
        self.format.spec()
    }

    /// The text of one of the ids that [`split_at_token`](Self::split_at_token) gives.
    pub(crate) fn spelling(&self, id: u32) -> &str {
        let token = self.tokens.iter().find(|(_, own)| *own == id);
        token.map_or("", |(text, _)| text)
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
        let literal = split_at_hole(pattern.trim_start()).0;
        let line = literal.lines().next().unwrap_or("").trim_end();
        let closing_bracket = match line.chars().next() {
            Some('<') => line.find('>'),
            Some('[') => line.find(']'),
            _ => None,
        };
        let tag_end = closing_bracket.map_or(line.len(), |at| at + 1);
        let after_token = self.split_at_token(line).map_or("", |(.., after)| after);
        &line[..tag_end.min(line.len() - after_token.len())]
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
        self.firsts(self.format.call_openers().iter().map(String::as_str))
    }

    /// Whether calls that begin with this pattern have no opener, and so count only at the start of the answer.
    pub(crate) fn is_bare(&self, pattern: &str) -> bool {
        let lead = split_at_hole(pattern).0;
        let mut openers = self.format.call_openers().iter();
        !openers.any(|opener| lead.contains(opener.trim_end()))
    }

    /// The markers around reasoning and content, and between turns.
    pub(crate) fn text_markers(&self) -> impl Iterator<Item = &str> {
        let spec = self.spec();
        let blocks = [&spec.reasoning, &spec.content, &spec.turn_tokens];
        let blocks = blocks.into_iter().flatten();
        let sides = blocks.flat_map(|block| <[_; 2]>::from(sides(block)));
        sides.map(str::trim).filter(|side| is_marker(side))
    }

    /// The ids to ban so that no call starts, if banning some does that and nothing else.
    pub(crate) fn opener_ids(&self) -> Option<Vec<u32>> {
        let usual = self.spec().calls.first()?;
        let outermost = usual.layers().into_iter().flatten().next()?;
        if self.spec().messages.is_some() || self.is_bare(outermost) {
            return None;
        }
        let opens_only_calls =
            |opener: &str| !self.text_markers().any(|marker| marker.contains(opener));
        let id = |opener: &String| match self.split_at_token(opener)? {
            ("", id, "") if opens_only_calls(opener) => Some(id),
            _ => None,
        };
        self.call_openers().iter().map(id).collect()
    }
}

/// Tokenizers add tokens such as `<tool_call>` without flagging them as special, so only their look tells.
fn looks_added(token: &str) -> bool {
    let is_bracketed = token.starts_with(['<', '[']) && token.ends_with(['>', ']']);
    is_bracketed && token.len() > 4 && token.contains(char::is_alphabetic)
}

/// The text before and after `{text}`.
pub(crate) fn sides(block: &str) -> (&str, &str) {
    Hole::Text.split(block)
}

/// The format with the suffix that these tokens have, or with none.
fn with_own_suffix(format: &Format, tokens: &[(String, u32)]) -> Format {
    let suffix_after = |stem: &str| {
        tokens.iter().find_map(|(token, _)| {
            let rest = token.strip_prefix(stem)?.strip_prefix(':')?;
            let word = rest
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next()?;
            Some(format!(":{word}"))
        })
    };
    let suffix = format.spec().suffix_stems().find_map(suffix_after);
    let filled = format.spec().with_suffix(&suffix.unwrap_or_default());
    // This fails only where a suffix was all of a marker, and then the grammar writes none.
    filled.compile().unwrap_or_else(|_| format.clone())
}
