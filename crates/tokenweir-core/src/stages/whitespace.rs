//! Rule R1: which whitespace is the format's, and which is the model's.

use std::ops::Range;

use super::answer::Answer;
use super::hold::{Hold, Label, Run};
use super::{Field, Io, LINE_BREAKS};
use crate::DropReason;

/// Holds the whitespace that opens a stretch between two boundaries, and the line breaks that end the text so far.
#[derive(Debug)]
pub(super) struct Whitespace {
    pub(super) next: Answer,
    hold: Hold,
    padding: String,
    is_blank: bool,
    after_boundary: bool,
    /// By field.
    written: [bool; 2],
}

impl Whitespace {
    pub(super) fn new(padding: &str, next: Answer) -> Self {
        Self {
            next,
            hold: Hold::default(),
            padding: padding.to_owned(),
            is_blank: true,
            after_boundary: false,
            written: [false; 2],
        }
    }

    pub(super) fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub(super) fn has_written(&self, field: Field) -> bool {
        self.written[field as usize]
    }

    pub(super) fn continue_answer(&mut self) {
        self.is_blank = false;
        self.written[Field::Content as usize] = true;
    }

    #[inline]
    pub(super) fn text(&mut self, field: Field, span: Range<usize>, io: &mut Io) {
        let text = io.tape.slice(span.clone());
        let mut run = Run {
            label: Label::Text(field),
            span,
        };
        if self.is_blank {
            self.hold
                .push(run.split_front(text.len() - text.trim_ascii_start().len()));
            if run.span.is_empty() {
                return;
            }
            self.begin_text(field, io);
        }
        let body_len = run.text(io.tape).trim_end_matches(LINE_BREAKS).len();
        if body_len > 0 {
            self.release(io);
            self.next.push(run.split_front(body_len), io);
        }
        self.hold.push(run);
    }

    pub(super) fn dropped(&mut self, run: Run, io: &mut Io) {
        if self.is_blank && !self.hold.is_empty() {
            return self.hold.push(run);
        }
        self.release(io);
        self.next.push(run, io);
    }

    pub(super) fn boundary(&mut self, io: &mut Io) {
        self.drop_front(self.hold.text_len(), io);
        (self.is_blank, self.after_boundary) = (true, true);
    }

    pub(super) fn joint(&mut self, field: Field, span: Range<usize>) {
        self.hold.push(Run {
            label: Label::Joint(field),
            span,
        });
    }

    pub(super) fn flush(&mut self, io: &mut Io) {
        if self.is_blank && self.after_boundary {
            self.boundary(io);
        } else if self.is_blank {
            self.drop_padding(io);
        }
        self.release(io);
        self.next.flush(io);
    }

    /// Settles the whitespace before the first word of a stretch.
    fn begin_text(&mut self, field: Field, io: &mut Io) {
        let resumes = std::mem::replace(&mut self.written[field as usize], true);
        let has_joint = self
            .hold
            .front()
            .is_some_and(|run| run.label == Label::Joint(field));
        if has_joint && resumes {
            self.hold.release(1, |run| self.next.push(run, io));
        } else if has_joint {
            self.hold
                .release(1, |run| self.next.push(run.dropped(DropReason::Marker), io));
        }
        if self.after_boundary && (has_joint || !resumes) {
            let lead = self.lead(io);
            self.drop_front(lead.len() - lead.trim_start_matches(LINE_BREAKS).len(), io);
        }
        if field == Field::Content && !resumes {
            self.drop_padding(io);
        }
        self.is_blank = false;
    }

    /// The held whitespace that no stray marker comes before.
    fn lead<'a>(&self, io: &Io<'a>) -> &'a str {
        self.hold.front().map_or("", |run| run.text(io.tape))
    }

    fn drop_padding(&mut self, io: &mut Io) {
        if self.lead(io).starts_with(&self.padding) {
            self.drop_front(self.padding.len(), io);
        }
    }

    fn drop_front(&mut self, len: usize, io: &mut Io) {
        self.hold.release(len, |run| {
            self.next.push(run.dropped(DropReason::Scaffold), io)
        });
    }

    #[inline]
    fn release(&mut self, io: &mut Io) {
        self.hold.release_all(|run| self.next.push(run, io));
    }
}
