//! Stretches of the tape on their way through the stages, and the queue in which a stage holds them back.

use std::collections::VecDeque;
use std::ops::Range;

use super::TextField;
use crate::DropReason;
use crate::tape::Tape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Text(TextField),
    /// One byte of a header, which reads as a line break.
    Joint(TextField),
    Dropped(DropReason),
}

#[derive(Clone, Debug)]
pub(super) struct Stretch {
    pub(super) label: Label,
    pub(super) span: Range<usize>,
}

impl Stretch {
    #[inline]
    pub(super) fn field(&self) -> Option<TextField> {
        match self.label {
            Label::Text(field) | Label::Joint(field) => Some(field),
            Label::Dropped(_) => None,
        }
    }

    /// What it adds to its field.
    #[inline]
    pub(super) fn text<'a>(&self, tape: &'a Tape) -> &'a str {
        match self.label {
            Label::Text(_) => tape.slice(self.span.clone()),
            Label::Joint(_) => "\n",
            Label::Dropped(_) => "",
        }
    }

    /// Takes off its first `len` bytes.
    #[inline]
    pub(super) fn split_front(&mut self, len: usize) -> Self {
        self.span.start += len;
        Self {
            label: self.label,
            span: self.span.start - len..self.span.start,
        }
    }

    /// Dropped for this reason, unless it was for another.
    pub(super) fn dropped(self, reason: DropReason) -> Self {
        if self.field().is_some() {
            Self {
                label: Label::Dropped(reason),
                ..self
            }
        } else {
            self
        }
    }
}

/// Undecided text, with whatever was dropped in between, so that spans still go out in order.
#[derive(Debug, Default)]
pub(super) struct Hold {
    stretches: VecDeque<Stretch>,
    text_len: usize,
}

impl Hold {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    #[inline]
    pub(super) fn text_len(&self) -> usize {
        self.text_len
    }

    pub(super) fn front(&self) -> Option<&Stretch> {
        self.stretches.front()
    }

    #[inline]
    pub(super) fn push(&mut self, stretch: Stretch) {
        self.text_len += stretch.field().map_or(0, |_| stretch.span.len());
        match self.stretches.back_mut() {
            _ if stretch.span.is_empty() => {}
            Some(last) if last.label == stretch.label => last.span.end = stretch.span.end,
            _ => self.stretches.push_back(stretch),
        }
    }

    /// Lets go of the first `len` bytes of text, and of the dropped stretches that no held text comes before.
    #[inline]
    pub(super) fn release(&mut self, mut len: usize, mut next: impl FnMut(Stretch)) {
        self.text_len -= len;
        while let Some(first) = self.stretches.front_mut() {
            let text_len = first.field().map_or(0, |_| first.span.len());
            if text_len > len {
                return if len > 0 {
                    next(first.split_front(len))
                };
            }
            len -= text_len;
            self.stretches.pop_front().into_iter().for_each(&mut next);
        }
    }

    #[inline]
    pub(super) fn release_all(&mut self, next: impl FnMut(Stretch)) {
        self.release(self.text_len, next);
    }
}
