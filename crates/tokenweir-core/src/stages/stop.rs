//! Rule R7: stop sequences, matched in the content as it is delivered.

use super::blocks::Blocks;
use super::hold::{Hold, Stretch};
use super::sequences::{SequenceProgress, Sequences};
use super::{Io, TextField};
use crate::{DropReason, Options};

/// Holds the end of the content while it could be the start of a sequence.
#[derive(Debug)]
pub(super) struct StopSequences {
    pub(super) next: Blocks,
    search: Option<Box<Search>>,
    hold: Hold,
}

#[derive(Debug)]
struct Search {
    texts: Vec<String>,
    sequences: Sequences,
    progress: SequenceProgress,
    include: bool,
}

impl StopSequences {
    pub(super) fn new(options: &Options, next: Blocks) -> Self {
        let search = (!options.stop.is_empty()).then(|| Search {
            texts: options.stop.clone(),
            sequences: Sequences::new(&options.stop),
            progress: SequenceProgress::default(),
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
        let mut progress = SequenceProgress::default();
        if let Some(search) = &self.search {
            search.sequences.advance(&mut progress, text);
        }
        progress == SequenceProgress::default()
    }

    #[inline]
    pub(super) fn push(&mut self, mut stretch: Stretch, io: &mut Io) {
        // The prompt's end has set the state of the stages before this one, and has no more to do.
        if stretch.span.start < io.tape.prompt_end {
            let prompt = stretch.split_front(
                stretch
                    .span
                    .len()
                    .min(io.tape.prompt_end - stretch.span.start),
            );
            self.next.push(prompt.dropped(DropReason::Scaffold), io);
        }
        match stretch.field() {
            _ if stretch.span.is_empty() => {}
            Some(TextField::Content) if self.search.is_some() => self.content(stretch, io),
            None if !self.hold.is_empty() => self.hold.push(stretch),
            _ => {
                self.flush(io);
                self.next.push(stretch, io);
            }
        }
    }

    #[inline]
    pub(super) fn flush(&mut self, io: &mut Io) {
        if let Some(search) = &mut self.search {
            search.progress = SequenceProgress::default();
            self.hold.release_all(|stretch| self.next.push(stretch, io));
        }
    }

    fn content(&mut self, mut stretch: Stretch, io: &mut Io) {
        let Some(search) = &mut self.search else {
            return;
        };
        let len = search
            .sequences
            .advance(&mut search.progress, stretch.text(io.tape));
        let (found, under_way) = (
            search.sequences.found(search.progress),
            search.sequences.under_way(search.progress),
        );
        if under_way == 0 && self.hold.is_empty() {
            return self.next.push(stretch, io);
        }
        self.hold.push(stretch.split_front(len));
        let Some(found) = found.map(|index| search.texts.swap_remove(index)) else {
            return self
                .hold
                .release(self.hold.text_len() - under_way, |stretch| {
                    self.next.push(stretch, io)
                });
        };
        let trimmed = if search.include { 0 } else { found.len() };
        self.hold
            .release(self.hold.text_len() - trimmed, |stretch| {
                self.next.push(stretch, io)
            });
        self.hold.release_all(|stretch| {
            self.next
                .push(stretch.dropped(DropReason::StopSequence), io)
        });
        self.search = None;
        self.next.stop(found);
        self.next.push(stretch, io);
    }
}
