//! A model with a token for each byte, whose every choice is made by a test.

use std::sync::{Arc, LazyLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use rand::prelude::*;
use regex::Regex;
use serde_json::json;
use tokenweir_core::{Decoder, Finish, Format, Lexicon, Options, Output, TokenKind, Vocabulary};
use tokenweir_grammar::{Constraint, Grammar, Grammars, Steering};

use crate::samples::{call, output};

pub(crate) const END: u32 = 256;

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\]<\]minimax\[>\[|｜DSML｜|<[^<>{}\[\] =\\]+>|\[/?[A-Z_]+\]").unwrap()
});

pub(crate) struct Toy {
    pub(crate) lexicon: Lexicon,
    pub(crate) grammars: Grammars,
    /// The tokens after the bytes, starting with [`END`].
    pub(crate) specials: Vec<String>,
    factory: ParserFactory,
}

impl Toy {
    pub(crate) fn named(name: &str) -> Self {
        Self::new(&Format::named(name).unwrap(), true)
    }

    /// Each format with calls: once with its tags as special tokens, and once with them spelled.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let formats = Format::all().iter().filter(|format| format.has_calls());
        formats.flat_map(|format| [true, false].map(|has_tags| Self::new(format, has_tags)))
    }

    pub(crate) fn new(format: &Format, has_tags: bool) -> Self {
        let mut specials = vec!["<toy_end>".to_owned()];
        let tags = TAG
            .find_iter(format.source())
            .map(|tag| tag.as_str())
            .filter(|_| has_tags);
        for tag in format.end_tokens().iter().map(String::as_str).chain(tags) {
            if !specials.iter().any(|known| known == tag) {
                specials.push(tag.to_owned());
            }
        }
        let bytes = (0..=255).map(|byte| (vec![byte], TokenKind::Ordinary));
        let kinds = [TokenKind::End]
            .into_iter()
            .chain(std::iter::repeat(TokenKind::Special));
        let tokens: Vec<_> = bytes
            .chain(
                specials
                    .iter()
                    .map(|tag| tag.clone().into_bytes())
                    .zip(kinds),
            )
            .collect();
        let marked = |(bytes, kind): &(Vec<u8>, _)| match kind {
            TokenKind::Ordinary if bytes[..] == [TokTrie::SPECIAL_TOKEN_MARKER] => Vec::new(),
            TokenKind::Ordinary => bytes.clone(),
            _ => [&[TokTrie::SPECIAL_TOKEN_MARKER], &bytes[..]].concat(),
        };
        let words: Vec<_> = tokens.iter().map(marked).collect();
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, END), &words);
        let tokenizer: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new(&tokenizer, Default::default(), &[]).unwrap();
        factory.quiet();
        let lexicon = Lexicon::new(format.clone(), Arc::new(Vocabulary::from_iter(tokens)));
        Self {
            grammars: Grammars::new(lexicon.clone()),
            lexicon,
            specials,
            factory,
        }
    }

    pub(crate) fn format(&self) -> &Format {
        self.lexicon.format()
    }

    pub(crate) fn grammar(
        &self,
        constraint: &Constraint,
        options: &Options,
        prompt: &str,
    ) -> Grammar {
        match self.grammars.steer(constraint, options, prompt) {
            Ok(Steering::Grammar(grammar)) => grammar,
            other => panic!("{:?} has no grammar: {other:?}", self.format()),
        }
    }

    pub(crate) fn matcher(&self, grammar: &Grammar) -> Matcher {
        let parser = self
            .factory
            .create_parser(TopLevelGrammar::from_lark(grammar.lark().to_owned()));
        Matcher::new(Ok(
            parser.unwrap_or_else(|error| panic!("{:?}: {error}", self.format()))
        ))
    }

    /// The ids of the text, up to a token that ends the turn.
    pub(crate) fn encode(&self, mut text: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        while let Some(first) = text.chars().next() {
            let special = (END..)
                .zip(&self.specials)
                .find(|(_, special)| text.starts_with(special.as_str()));
            match special {
                Some((id, _)) if self.lexicon.end_ids().contains(&id) => break,
                Some((id, _)) => ids.push(id),
                None => ids.extend(first.to_string().bytes().map(u32::from)),
            }
            text = &text[special.map_or(first.len_utf8(), |(_, special)| special.len())..];
        }
        ids
    }

    pub(crate) fn text(&self, ids: &[u32]) -> String {
        let bytes: Vec<_> = ids
            .iter()
            .flat_map(|&id| self.lexicon.vocabulary().bytes(id))
            .copied()
            .collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub(crate) fn accepts(&self, matcher: &Matcher, text: &str) -> bool {
        let mut matcher = matcher.clone();
        matcher.consume_tokens(&self.encode(text)).is_ok() && matcher.is_accepting().unwrap()
    }

    pub(crate) fn decode(&self, ids: &[u32], options: &Options, prompt: &str) -> Output {
        let mut options = options.clone();
        options.constrained = true;
        let (mut decoder, mut output) = (
            Decoder::new(&self.lexicon, &options, prompt),
            Output::default(),
        );
        ids.iter()
            .chain(&[END])
            .for_each(|&id| decoder.push_token(id, &mut output));
        decoder.finish(Finish::Stop, &mut output);
        output
    }

    /// A whole output that the grammar allows. Wherever it can, it keeps trying to spell the format's markers.
    pub(crate) fn walk(&self, matcher: &Matcher, random: &mut StdRng) -> Vec<u32> {
        let mut matcher = matcher.clone();
        let (mut ids, fragments) = (Vec::new(), self.fragments());
        while !(matcher.is_accepting().unwrap()
            && (matcher.is_stopped() || random.random_bool(0.3)))
        {
            assert!(
                ids.len() < 20_000,
                "{:?} never ends: {:.500}",
                self.format(),
                self.text(&ids)
            );
            let mask = matcher
                .compute_mask()
                .unwrap_or_else(|error| panic!("{}: {error}", self.text(&ids)));
            // Backticks would make the decoder take a spelled marker for a quoted one, and llama.cpp never draws a NUL.
            let allowed: Vec<_> = mask
                .iter()
                .filter(|&id| ![END, b'`'.into(), 0].contains(&id))
                .collect();
            let fitting: Vec<_> = fragments
                .iter()
                .filter(|fragment| mask.is_allowed(fragment[0]))
                .collect();
            let next = match (fitting.choose(random), allowed.choose(random)) {
                (Some(fragment), _) if random.random_bool(0.8) => {
                    fragment[..matcher.validate_tokens(fragment).unwrap()].to_vec()
                }
                (_, Some(&id)) => vec![id],
                _ if mask.is_allowed(END) => break,
                _ => vec![b'`'.into()],
            };
            matcher
                .consume_tokens(&next)
                .unwrap_or_else(|error| panic!("{}: {error}", self.text(&ids)));
            ids.extend(next);
        }
        ids
    }

    /// The format's tags, and what follows each bracket in an output, both as tokens and spelled.
    fn fragments(&self) -> Vec<Vec<u32>> {
        let calls = vec![
            call("plan_trip", json!({"note": "", "first": {"city": ""}})),
            call("write", json!({"text": ""})),
        ];
        let written = self
            .format()
            .write(&output("a", "", calls))
            .replace('`', "");
        let stretches = written
            .match_indices(['<', '[', ']'])
            .map(|(at, _)| &written[at..written.ceil_char_boundary(at + 40)]);
        let tags = TAG
            .find_iter(self.format().source())
            .map(|tag| tag.as_str());
        let others = ["\""; 8]
            .into_iter()
            .chain(["'", "}", "]", ")", "\n", ">>>", "42"]);
        let all = stretches
            .chain(tags)
            .chain(self.format().reasoning_markers())
            .chain(others);
        let both = all.flat_map(|text| [self.encode(text), text.bytes().map(u32::from).collect()]);
        both.filter(|ids| !ids.is_empty()).collect()
    }
}
