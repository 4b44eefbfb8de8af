//! Rule R7: stop sequences, matched in the content as it is delivered.

use std::collections::BTreeMap;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::noncontiguous::NFA;

use super::blocks::Blocks;
use super::hold::{Hold, Run};
use super::{Field, Io};
use crate::format::syntax::ByteSet;
use crate::{DropReason, Options};

/// Holds the end of the content while it could be the start of a sequence.
#[derive(Debug)]
pub(super) struct Stop {
    pub(super) next: Blocks,
    search: Option<Box<Search>>,
    hold: Hold,
}

#[derive(Debug)]
struct Search {
    sequences: Vec<String>,
    include: bool,
    automaton: NFA,
    first_bytes: ByteSet,
    /// How many bytes of a sequence each state has matched.
    depths: BTreeMap<StateID, usize>,
    start: StateID,
    state: StateID,
}

impl Search {
    fn new(options: &Options) -> Option<Self> {
        let sequences: Vec<_> = options.stop.iter().filter(|sequence| !sequence.is_empty()).cloned().collect();
        if sequences.is_empty() {
            return None;
        }
        let automaton =
            NFA::builder().prefilter(false).dense_depth(1).build(&sequences).expect("stop sequences are under 2 GiB");
        let start = automaton.start_state(Anchored::No).expect("this automaton has both kinds of start");
        let mut depths = BTreeMap::from([(start, 0)]);
        for sequence in &sequences {
            let mut state = start;
            for (depth, byte) in (1..).zip(sequence.bytes()) {
                state = automaton.next_state(Anchored::No, state, byte);
                depths.insert(state, depth);
            }
        }
        let first_bytes = ByteSet::of_first(&sequences);
        Some(Self { sequences, include: options.include_stop, automaton, first_bytes, depths, start, state: start })
    }

    /// The state after `text`, or after its first bytes that complete a sequence, and how many bytes that is.
    #[inline]
    fn run(&self, text: &str) -> (StateID, usize) {
        let mut state = self.state;
        for (len, byte) in (1..).zip(text.bytes()) {
            state = self.automaton.next_state(Anchored::No, state, byte);
            if self.automaton.is_match(state) {
                return (state, len);
            }
        }
        (state, text.len())
    }

    fn longest_match(&self) -> Option<&String> {
        let count = if self.automaton.is_match(self.state) { self.automaton.match_len(self.state) } else { 0 };
        (0..count)
            .map(|index| &self.sequences[self.automaton.match_pattern(self.state, index)])
            .max_by_key(|found| found.len())
    }
}

impl Stop {
    pub(super) fn new(options: &Options, next: Blocks) -> Self {
        Self { next, search: Search::new(options).map(Box::new), hold: Hold::default() }
    }

    #[inline]
    pub(super) fn is_clear(&self, text: &str) -> bool {
        self.search.as_ref().is_none_or(|search| {
            !text.bytes().any(|byte| search.first_bytes.has(byte)) || search.run(text).0 == search.start
        })
    }

    #[inline]
    pub(super) fn push(&mut self, mut run: Run, io: &mut Io) {
        // The prompt's end has set the state of the stages before this one, and has no more to do.
        if run.span.start < io.tape.prompt_end {
            let prompt = run.split_front(run.span.len().min(io.tape.prompt_end - run.span.start));
            self.next.push(prompt.dropped(DropReason::Scaffold), io);
        }
        match run.field() {
            _ if run.span.is_empty() => {}
            Some(Field::Content) if self.search.is_some() => self.content(run, io),
            None if !self.hold.is_empty() => self.hold.push(run),
            _ => {
                self.flush(io);
                self.next.push(run, io);
            }
        }
    }

    #[inline]
    pub(super) fn flush(&mut self, io: &mut Io) {
        if let Some(search) = &mut self.search {
            search.state = search.start;
            self.hold.release_all(|run| self.next.push(run, io));
        }
    }

    fn content(&mut self, mut run: Run, io: &mut Io) {
        let Some(search) = &mut self.search else { return };
        let (state, len) = search.run(run.text(io.tape));
        search.state = state;
        self.hold.push(run.split_front(len));
        let Some(found) = search.longest_match().cloned() else {
            return self.hold.release(self.hold.text_len() - search.depths[&state], |run| self.next.push(run, io));
        };
        let trimmed = if search.include { 0 } else { found.len() };
        self.hold.release(self.hold.text_len() - trimmed, |run| self.next.push(run, io));
        self.hold.release_all(|run| self.next.push(run.dropped(DropReason::StopSequence), io));
        self.search = None;
        self.next.stop(found);
        self.next.push(run, io);
    }
}
