//! Rule R1: which whitespace is the format's, and which is the model's.

use std::ops::Range;

use super::answer::JsonAnswer;
use super::hold::{Hold, Label, Stretch};
use super::{Io, LINE_BREAKS, TextField};
use crate::DropReason;

/// Holds the whitespace that opens a stretch between two boundaries, and the line breaks that end the text so far.
#[derive(Debug)]
pub(super) struct Whitespace {
    pub(super) next: JsonAnswer,
    hold: Hold,
    padding: String,
    is_blank: bool,
    after_boundary: bool,
    /// By field.
    written: [bool; 2],
}

impl Whitespace {
    pub(super) fn new(padding: &str, next: JsonAnswer) -> Self {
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

    pub(super) fn has_written(&self, field: TextField) -> bool {
        self.written[field as usize]
    }

    pub(super) fn continue_answer(&mut self) {
        self.is_blank = false;
        self.written[TextField::Content as usize] = true;
    }

    #[inline]
    pub(super) fn text(&mut self, field: TextField, span: Range<usize>, io: &mut Io) {
        let text = io.tape.slice(span.clone());
        let mut stretch = Stretch {
            label: Label::Text(field),
            span,
        };
        if self.is_blank {
            self.hold
                .push(stretch.split_front(text.len() - text.trim_ascii_start().len()));
            if stretch.span.is_empty() {
                return;
            }
            self.begin_text(field, io);
        }
        let body_len = stretch.text(io.tape).trim_end_matches(LINE_BREAKS).len();
        if body_len > 0 {
            self.release(io);
            self.next.push(stretch.split_front(body_len), io);
        }
        self.hold.push(stretch);
    }

    pub(super) fn dropped(&mut self, stretch: Stretch, io: &mut Io) {
        if self.is_blank && !self.hold.is_empty() {
            return self.hold.push(stretch);
        }
        self.release(io);
        self.next.push(stretch, io);
    }

    pub(super) fn boundary(&mut self, io: &mut Io) {
        self.drop_front(self.hold.text_len(), io);
        (self.is_blank, self.after_boundary) = (true, true);
    }

    pub(super) fn joint(&mut self, field: TextField, span: Range<usize>) {
        self.hold.push(Stretch {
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
    fn begin_text(&mut self, field: TextField, io: &mut Io) {
        let resumes = std::mem::replace(&mut self.written[field as usize], true);
        let has_joint = self
            .hold
            .front()
            .is_some_and(|stretch| stretch.label == Label::Joint(field));
        if has_joint && resumes {
            self.hold.release(1, |stretch| self.next.push(stretch, io));
        } else if has_joint {
            self.hold.release(1, |stretch| {
                self.next.push(stretch.dropped(DropReason::Marker), io)
            });
        }
        if self.after_boundary && (has_joint || !resumes) {
            let lead = self.lead(io);
            self.drop_front(lead.len() - lead.trim_start_matches(LINE_BREAKS).len(), io);
        }
        if field == TextField::Content && !resumes {
            self.drop_padding(io);
        }
        self.is_blank = false;
    }

    /// The held whitespace that no stray marker comes before.
    fn lead<'a>(&self, io: &Io<'a>) -> &'a str {
        self.hold
            .front()
            .map_or("", |stretch| stretch.text(io.tape))
    }

    fn drop_padding(&mut self, io: &mut Io) {
        if self.lead(io).starts_with(&self.padding) {
            self.drop_front(self.padding.len(), io);
        }
    }

    fn drop_front(&mut self, len: usize, io: &mut Io) {
        self.hold.release(len, |stretch| {
            self.next.push(stretch.dropped(DropReason::Scaffold), io)
        });
    }

    #[inline]
    fn release(&mut self, io: &mut Io) {
        self.hold.release_all(|stretch| self.next.push(stretch, io));
    }
}
