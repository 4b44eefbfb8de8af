//! A tokenizer's added tokens: which of them are control tokens, and where they let a text be cut.

use std::collections::HashSet;
use std::iter;

use aho_corasick::{AhoCorasick, MatchKind};
use tokenizers::{AddedToken, NormalizerWrapper};

pub(crate) struct AddedTokens {
    /// Finds the tokens as the library does. Its patterns are in the order of `tokens`.
    finder: AhoCorasick,
    tokens: Vec<Added>,
    control_ids: HashSet<u32>,
    /// Whether the normalizer is sure to leave a text as it is.
    is_normal: fn(&str) -> bool,
}

struct Added {
    id: u32,
    text: String,
    /// The text before this token and the text from it on have the same ids apart as together.
    is_cut: bool,
    /// It is matched before all else, whatever is around it, and takes no whitespace with it.
    is_plain: bool,
}

impl AddedTokens {
    pub(super) fn new(library: &tokenizers::Tokenizer) -> Self {
        let all = library.get_added_vocabulary().get_added_tokens_decoder();
        let changes_text = match library.get_normalizer() {
            Some(NormalizerWrapper::Sequence(steps)) => !steps.as_ref().is_empty(),
            normalizer => normalizer.is_some(),
        };
        // Tokens that are matched before normalizing go first, and could claim the end of one matched after.
        let first_pass: HashSet<_> = all
            .values()
            .filter(|t| !t.normalized)
            .flat_map(|t| t.content.chars().next())
            .collect();
        let is_cut = |token: &AddedToken| {
            let may_lose = changes_text
                || token
                    .content
                    .chars()
                    .skip(1)
                    .any(|c| first_pass.contains(&c));
            let looks_around = token.lstrip || token.single_word || (token.normalized && may_lose);
            is_control(token) && !looks_around
        };
        let added = |(&id, token): (&u32, &AddedToken)| Added {
            id,
            text: token.content.clone(),
            is_cut: is_cut(token),
            is_plain: !(token.normalized || token.lstrip || token.rstrip || token.single_word),
        };
        let tokens: Vec<_> = all.iter().map(added).collect();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(tokens.iter().map(|t| &t.text));
        let control_ids = all
            .iter()
            .filter(|(_, token)| is_control(token))
            .map(|(&id, _)| id)
            .collect();
        let is_normal: fn(&str) -> bool = match library.get_normalizer() {
            _ if !changes_text => |_| true,
            Some(NormalizerWrapper::NFC(_)) => str::is_ascii,
            _ => |_| false,
        };
        Self {
            finder: finder.expect("the library has built the same"),
            tokens,
            control_ids,
            is_normal,
        }
    }

    /// The runs of ordinary text, each with the id of the token after it, if that is all the library would find.
    pub(super) fn split_plainly<'a>(&self, text: &'a str) -> Option<Vec<(&'a str, Option<u32>)>> {
        if !(self.is_normal)(text) {
            return None;
        }
        let (mut pieces, mut start) = (Vec::new(), 0);
        for found in self.finder.find_iter(text) {
            let token = Some(&self.tokens[found.pattern()]).filter(|token| token.is_plain)?;
            pieces.push((&text[start..found.start()], Some(token.id)));
            start = found.end();
        }
        pieces.push((&text[start..], None));
        Some(pieces)
    }

    /// The runs of text before, between and after what may be added tokens.
    pub(super) fn between<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let tokens = self.finder.find_iter(text).map(|found| found.range());
        let end = iter::once(text.len()..text.len());
        tokens.chain(end).scan(0, |start, token| {
            Some(&text[std::mem::replace(start, token.end)..token.start])
        })
    }

    pub(crate) fn is_control(&self, id: u32) -> bool {
        self.control_ids.contains(&id)
    }

    pub(crate) fn control_tokens(&self) -> impl Iterator<Item = &str> {
        self.tokens
            .iter()
            .filter(|token| self.is_control(token.id))
            .map(|token| token.text.as_str())
    }

    /// The ids of the control tokens that a text spells, in order.
    pub(crate) fn control_ids_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = u32> + 'a {
        self.finder
            .find_iter(text)
            .map(|found| self.tokens[found.pattern()].id)
            .filter(|&id| self.is_control(id))
    }

    /// Cuts a text into sections whose ids, each encoded alone, join to those of the whole.
    pub(crate) fn sections<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let cuts = self
            .finder
            .find_iter(text)
            .filter(|found| self.tokens[found.pattern()].is_cut);
        let ends = cuts.map(|found| found.start()).chain([text.len()]);
        ends.scan(0, |start, end| {
            Some(&text[std::mem::replace(start, end)..end])
        })
    }
}

/// Tokens that are not flagged special count too, such as `<tool_call>`, unless they are words or whitespace.
fn is_control(token: &AddedToken) -> bool {
    let is_markup = token
        .content
        .starts_with(|c: char| !c.is_alphanumeric() && !c.is_whitespace() && c != '▁');
    (token.special || is_markup) && token.content.chars().count() > 1
}
