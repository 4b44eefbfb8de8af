//! The built-in format that fits a checkpoint best, with the checkpoint's own reasoning, content and turn tokens.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use tokenweir_core::Format;
use tokenweir_core::spec::{CallSpec, FormatSpec, MessageSpec, Patterns};

use super::evidence::{Evidence, RoundTrip};
use super::infer;
use super::markup::{AtomKind, literals};
use super::probes::{Probe, TOOLS};

/// The built-in formats, and what the template shows apart from calls.
pub(super) struct Known<'a> {
    evidence: &'a Evidence<'a>,
    blocks: FormatSpec,
    drafts: Vec<FormatSpec>,
}

impl<'a> Known<'a> {
    pub(super) fn new(evidence: &'a Evidence<'a>) -> Self {
        let drafts: Vec<_> = Format::all()
            .iter()
            .map(|format| with_suffix(format, evidence))
            .collect();
        let reasoning =
            infer::reasoning(evidence).or_else(|| mentioned_reasoning(&drafts, evidence).cloned());
        Self {
            evidence,
            blocks: infer::blocks(evidence, reasoning),
            drafts,
        }
    }

    /// The one that reads the most samples. Of several, it is the one that also writes most like the template.
    pub(super) fn by_round_trip(&self) -> Option<(FormatSpec, RoundTrip)> {
        self.evidence.sample(Probe::OneCall)?;
        let is_mentioned =
            |calls: &CallSpec| self.has_telltales(calls, |marker| self.evidence.mentions(marker));
        // A header may hold any junk, so for messages their start is enough.
        let is_started = |messages: &MessageSpec| {
            messages
                .start
                .iter()
                .any(|start| self.evidence.mentions(start))
        };
        let may_read = |known: &&FormatSpec| {
            known.calls.iter().any(is_mentioned) || known.messages.iter().any(is_started)
        };
        let trials = self.drafts.iter().filter(may_read).filter_map(|known| {
            let draft = self.fit(known);
            let trial = self.evidence.round_trip(&draft).filter(RoundTrip::holds)?;
            let (words, spaces) = self.distance(&trial.format);
            Some((
                (
                    Reverse(trial.read.len()),
                    words,
                    Reverse(self.kinship(known)),
                    spaces,
                ),
                draft,
                trial,
            ))
        });
        trials
            .min_by_key(|(rank, ..)| *rank)
            .map(|(_, draft, trial)| (draft, trial))
    }

    /// The one with the most call markers that `is_there`, where a way of writing calls counts only if all of its are.
    pub(super) fn by_opener(&self, is_there: impl Fn(&str) -> bool) -> Option<FormatSpec> {
        let whole = |known: &FormatSpec| {
            let present = |pattern: &String| {
                self.telltales(pattern)
                    .iter()
                    .map(|m| is_there(m).then_some(1))
                    .sum::<Option<usize>>()
            };
            let count = |layer: &Patterns| layer.iter().filter_map(present).max();
            let tables = known
                .calls
                .iter()
                .filter(|calls| self.has_telltales(calls, &is_there));
            tables
                .map(|calls| calls.layers().into_iter().filter_map(count).sum::<usize>())
                .max()
        };
        let found = self
            .drafts
            .iter()
            .filter_map(|known| Some((whole(known).filter(|&count| count > 0)?, known)));
        let (_, known) =
            found.min_by_key(|(count, known)| Reverse((*count, self.kinship(known))))?;
        Some(self.fit(known))
    }

    /// A known format, with what the checkpoint does not bear out replaced by what it shows.
    pub(super) fn fit(&self, known: &FormatSpec) -> FormatSpec {
        let mut draft = known.clone();
        if draft.messages.is_none() {
            draft.reasoning = self.fit_blocks(&known.reasoning, &self.blocks.reasoning);
            draft.content = self.fit_blocks(&known.content, &self.blocks.content);
            self.blocks
                .turn_tokens
                .iter()
                .for_each(|token| draft.turn_tokens.add(token));
        }
        let call = self
            .evidence
            .text(Probe::OneCall)
            .filter(|_| !self.is_history_bare());
        put_written_first(
            &mut draft.calls,
            &squeezed(call.unwrap_or(&self.evidence.instructions)),
        );
        self.evidence.fit_turns(&mut draft);
        draft
    }

    /// Whether the calls in the history, if it shows any, have no marker before them.
    pub(super) fn is_history_bare(&self) -> bool {
        let call = self.evidence.text(Probe::OneCall).unwrap_or_default();
        let call = infer::without_empty_blocks(call, &self.blocks.reasoning).trim_start();
        let inside = call.trim_start_matches(['[', ' ', '\n']);
        call.is_empty()
            || (inside.starts_with('{') || inside.starts_with(TOOLS[0]))
                && self.evidence.markup.markers(inside).is_empty()
    }

    /// Whether the first of a fitted format's ways to write calls is the template's, whitespace aside.
    pub(super) fn writes_alike(&self, draft: &FormatSpec) -> bool {
        let call = squeezed(self.evidence.text(Probe::OneCall).unwrap_or_default());
        let mut patterns = draft
            .calls
            .iter()
            .take(1)
            .flat_map(|calls| [&calls.section, &calls.wrapper, &calls.call]);
        draft.messages.is_some()
            || patterns.all(|layer| layer.first().is_none_or(|p| covered(p, &call).is_some()))
    }

    /// The known patterns that the checkpoint mentions, after those that it shows.
    fn fit_blocks(&self, known: &Patterns, shown: &Patterns) -> Patterns {
        let as_known = |shown: &String| {
            let same = known
                .iter()
                .find(|known| !literals(known).is_empty() && literals(known) == literals(shown));
            same.unwrap_or(shown).clone()
        };
        let mentioned = known
            .iter()
            .filter(|block| *block == "{text}" || self.evidence.mentions_block(block));
        let blocks: Patterns = shown
            .iter()
            .map(as_known)
            .chain(mentioned.cloned())
            .collect();
        if blocks[..] == ["{text}"] {
            Patterns::default()
        } else {
            blocks
        }
    }

    fn has_telltales(&self, calls: &CallSpec, is_there: impl Fn(&str) -> bool) -> bool {
        let is_whole = |pattern: &String| {
            self.telltales(pattern)
                .iter()
                .all(|marker| is_there(marker))
        };
        let layers = [
            &calls.message,
            &calls.section,
            &calls.wrapper,
            &calls.call,
            &calls.argument,
        ];
        layers
            .iter()
            .all(|layer| layer.is_empty() || layer.iter().any(is_whole))
    }

    /// The literals that set a pattern apart, which the punctuation of JSON and lists does not.
    fn telltales<'p>(&self, pattern: &'p str) -> Vec<&'p str> {
        let is_object =
            pattern.starts_with("{\"") || pattern.starts_with("{'") || pattern.starts_with("[{\"");
        let lines = literals(pattern)
            .into_iter()
            .filter(|_| !is_object)
            .flat_map(str::lines);
        let pieces = lines.map(|line| {
            line.trim()
                .trim_end_matches(['[', '"'])
                .trim_start_matches([']', '"'])
        });
        pieces
            .filter(|piece| piece.contains(char::is_alphanumeric))
            .collect()
    }

    /// How much of a known format the checkpoint bears out, less what it does not.
    fn kinship(&self, known: &FormatSpec) -> isize {
        let evidence = self.evidence;
        let reasons_alike = match known.reasoning[..] {
            [] => self.blocks.reasoning.is_empty(),
            _ => known
                .reasoning
                .iter()
                .any(|block| evidence.mentions_block(block)),
        };
        let tokens = known
            .end_tokens
            .iter()
            .chain(known.turn_tokens.iter())
            .filter(|token| evidence.mentions(token));
        let patterns = known.content.iter().take(1).chain(
            known
                .calls
                .iter()
                .flat_map(CallSpec::layers)
                .flat_map(|l| l.iter()),
        );
        let strangers = patterns.filter(|pattern| {
            self.telltales(pattern)
                .iter()
                .any(|marker| !evidence.mentions(marker))
        });
        (tokens.count() + usize::from(reasons_alike)) as isize - strangers.count() as isize
    }

    /// How many atoms a format writes otherwise than the template does: those that are not whitespace, and the rest.
    fn distance(&self, format: &Format) -> (usize, usize) {
        let Some(sample) = self
            .evidence
            .sample(Probe::TwoCalls)
            .or(self.evidence.sample(Probe::OneCall))
        else {
            return (0, 0);
        };
        let written = format.write(&sample.says);
        let mut surplus: HashMap<_, isize> = HashMap::new();
        for (text, sign) in [(&sample.text, 1), (&written, -1)] {
            for atom in self.evidence.markup.atoms(text) {
                *surplus
                    .entry((atom.kind == AtomKind::Space, atom.text))
                    .or_default() += sign;
            }
        }
        let count = |spaces| {
            surplus
                .iter()
                .filter(|(key, _)| key.0 == spaces)
                .map(|(_, n)| n.unsigned_abs())
                .sum()
        };
        (count(false), count(true))
    }
}

/// Markers in the template count before those that only the vocabulary has.
fn mentioned_reasoning<'a>(drafts: &'a [FormatSpec], evidence: &Evidence) -> Option<&'a String> {
    let blocks = drafts
        .iter()
        .filter(|known| known.messages.is_none())
        .flat_map(|known| known.reasoning.iter());
    let is_in_template = |block: &str| {
        literals(block)
            .iter()
            .any(|marker| evidence.source.contains(marker))
    };
    let blocks: BTreeSet<_> = blocks.collect();
    blocks
        .into_iter()
        .filter(|block| evidence.mentions_block(block))
        .min_by_key(|b| (!is_in_template(b), b.len()))
}

/// A format with its suffix filled in as the checkpoint has it, and without the other names of the built-in one.
pub(super) fn with_suffix(format: &Format, evidence: &Evidence) -> FormatSpec {
    let mut stems = format.spec().suffix_stems();
    let word = stems.find_map(|stem| evidence.word_after(&format!("{stem}:")));
    let suffix = word.map_or(String::new(), |word| format!(":{word}"));
    FormatSpec {
        aliases: Vec::new(),
        ..format.spec().with_suffix(&suffix)
    }
}

/// Puts first the table, and in it the patterns, that account for the most of `text`: a grammar forces the first.
fn put_written_first(tables: &mut [CallSpec], text: &str) {
    let covered = |pattern: &String| covered(pattern, text);
    for calls in tables.iter_mut() {
        for layer in [
            &mut calls.section,
            &mut calls.wrapper,
            &mut calls.call,
            &mut calls.argument,
        ] {
            layer.sort_by_key(|pattern| Reverse(covered(pattern)));
        }
    }
    tables.sort_by_cached_key(|calls| {
        Reverse(
            calls
                .layers()
                .into_iter()
                .filter_map(|layer| covered(layer.first()?))
                .sum::<usize>(),
        )
    });
}

/// How much of a squeezed text a pattern accounts for, if all of its literals are there.
fn covered(pattern: &str, text: &str) -> Option<usize> {
    let pieces: Vec<_> = literals(pattern).into_iter().map(squeezed).collect();
    pieces
        .iter()
        .try_fold(text, |rest, piece| Some(rest.split_once(piece.as_str())?.1))?;
    Some(pieces.iter().map(String::len).sum())
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}
