//! Rule R7: stop sequences, matched in the content as it is delivered.

use super::blocks::Blocks;
use super::hold::{Hold, Run};
use super::sequences::{Progress, Sequences};
use super::{Field, Io};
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
    texts: Vec<String>,
    sequences: Sequences,
    progress: Progress,
    include: bool,
}

impl Stop {
    pub(super) fn new(options: &Options, next: Blocks) -> Self {
        let search = (!options.stop.is_empty()).then(|| Search {
            texts: options.stop.clone(),
            sequences: Sequences::new(&options.stop),
            progress: Progress::default(),
            include: options.include_stop,
        });
        Self {
            next,
            search: search.map(Box::new),
            hold: Hold::default(),
        }
    }

    #[inline]
    pub(super) fn is_clear(&self, text: &str) -> bool {
        let mut progress = Progress::default();
        if let Some(search) = &self.search {
            search.sequences.advance(&mut progress, text);
        }
        progress == Progress::default()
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
            search.progress = Progress::default();
            self.hold.release_all(|run| self.next.push(run, io));
        }
    }

    fn content(&mut self, mut run: Run, io: &mut Io) {
        let Some(search) = &mut self.search else {
            return;
        };
        let len = search
            .sequences
            .advance(&mut search.progress, run.text(io.tape));
        let (found, under_way) = (
            search.sequences.found(search.progress),
            search.sequences.under_way(search.progress),
        );
        if under_way == 0 && self.hold.is_empty() {
            return self.next.push(run, io);
        }
        self.hold.push(run.split_front(len));
        let Some(found) = found.map(|index| search.texts.swap_remove(index)) else {
            return self.hold.release(self.hold.text_len() - under_way, |run| {
                self.next.push(run, io)
            });
        };
        let trimmed = if search.include { 0 } else { found.len() };
        self.hold.release(self.hold.text_len() - trimmed, |run| {
            self.next.push(run, io)
        });
        self.hold
            .release_all(|run| self.next.push(run.dropped(DropReason::StopSequence), io));
        self.search = None;
        self.next.stop(found);
        self.next.push(run, io);
    }
}
