//! From the machine's verdicts on spans to events.
//!
//! The machine says what each span is. Three stages then refine what it called text, each holding back only what it
//! cannot yet decide: whitespace, the JSON answer, stop sequences. The last step opens and closes blocks.

mod answer;
pub(crate) mod blocks;
mod hold;
mod sequences;
mod stop;
mod whitespace;

use std::ops::Range;

use crate::lexicon::inert;
use crate::tape::Tape;
use crate::{DropReason, Options, Sink};

use answer::JsonAnswer;
use blocks::Blocks;
use hold::{Label, Stretch};
use stop::StopSequences;
use whitespace::Whitespace;

pub(crate) const LINE_BREAKS: [char; 2] = ['\n', '\r'];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TextField {
    Reasoning,
    #[default]
    Content,
}

/// Where the stages read text from, and where they send events.
pub(crate) struct Io<'a> {
    pub(crate) tape: &'a Tape,
    pub(crate) sink: &'a mut dyn Sink,
}

#[derive(Debug)]
pub(crate) struct Stages {
    /// The position up to which the machine has given its verdicts.
    decided: usize,
    first: Whitespace,
}

impl Stages {
    pub(crate) fn new(options: &Options, padding: &str) -> Self {
        let stop = StopSequences::new(options, Blocks::new(options.max_calls));
        let answer = JsonAnswer::new(options.json_answer && !options.continues_answer, stop);
        Self {
            decided: 0,
            first: Whitespace::new(padding, answer),
        }
    }

    /// The text up to `end` belongs to `field`.
    #[inline]
    pub(crate) fn text(&mut self, field: TextField, end: usize, io: &mut Io) {
        let span = self.decide(end);
        self.first.text(field, span, io);
    }

    /// The text up to `end` belongs to no field.
    pub(crate) fn drop(&mut self, reason: DropReason, end: usize, io: &mut Io) {
        let span = self.decide(end);
        if !span.is_empty() {
            self.first.dropped(
                Stretch {
                    label: Label::Dropped(reason),
                    span,
                },
                io,
            );
        }
    }

    /// A call, or a marker with a role, comes next.
    pub(crate) fn boundary(&mut self, io: &mut Io) {
        self.first.boundary(io);
    }

    /// The text up to `end` ends a header, and stands for the line break that joins its message to an earlier one.
    pub(crate) fn joint(&mut self, field: TextField, end: usize) {
        let span = self.decide(end);
        self.first.joint(field, span);
    }

    /// Lets go of all that is held, for a call whose own events then go straight to [`Blocks`].
    pub(crate) fn flush(&mut self, io: &mut Io) {
        self.first.flush(io);
    }

    /// Takes the span up to `end` out of the stages' hands.
    #[inline]
    pub(crate) fn decide(&mut self, end: usize) -> Range<usize> {
        std::mem::replace(&mut self.decided, end)..end
    }

    #[inline]
    pub(crate) fn blocks(&mut self) -> &mut Blocks {
        &mut self.first.next.next.next
    }

    /// The output continues an answer that the prompt began.
    pub(crate) fn continue_answer(&mut self) {
        self.first.continue_answer();
    }

    /// Whether there has been only whitespace since the last boundary.
    pub(crate) fn is_blank(&self) -> bool {
        self.first.is_blank()
    }

    pub(crate) fn has_content(&self) -> bool {
        self.first.has_written(TextField::Content)
    }

    /// Whether the content so far ends inside a string, if it is a JSON answer.
    pub(crate) fn in_json_string(&self) -> Option<bool> {
        self.first.next.in_string()
    }

    /// The [`inert`] places that text of `field` must fit to pass every stage unchanged, given that none holds any.
    pub(crate) fn inert_places(&mut self, field: TextField) -> Option<u8> {
        let json = if field == TextField::Content {
            self.first.next.inert_place()?
        } else {
            0
        };
        (!self.is_blank() && self.blocks().is_open(field)).then_some(inert::IN_PROSE | json)
    }

    /// Whether this content has no part in a stop sequence, given that none is under way.
    #[inline]
    pub(crate) fn is_clear_of_stops(&self, text: &str) -> bool {
        self.first.next.next.is_clear(text)
    }
}
