//! The last step: opening and closing blocks, and turning places on the tape into spans of the output.

use std::ops::Range;

use super::hold::{Label, Stretch};
use super::{Io, TextField};
use crate::{
    Block, DropReason, Event, EventKind, Finish, FinishReason, Mend, Outcome, Sink, Status,
};

#[derive(Debug)]
pub(crate) struct Blocks {
    /// The position on the tape that has been reported.
    pub(crate) reported: usize,
    /// The bytes of output that have been reported.
    offset: usize,
    open_text: Option<TextField>,
    /// The open call is being delivered, and not dropped.
    delivers_call: bool,
    calls: usize,
    max_calls: usize,
    has_truncated_call: bool,
    matched_stop: Option<String>,
}

impl Blocks {
    pub(super) fn new(max_calls: Option<usize>) -> Self {
        Self {
            reported: 0,
            offset: 0,
            open_text: None,
            delivers_call: false,
            calls: 0,
            max_calls: max_calls.unwrap_or(usize::MAX),
            has_truncated_call: false,
            matched_stop: None,
        }
    }

    pub(super) fn is_open(&self, field: TextField) -> bool {
        self.open_text == Some(field)
    }

    pub(crate) fn delivers_call(&self) -> bool {
        self.delivers_call
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.matched_stop.is_some()
    }

    /// From here on, everything is dropped.
    pub(super) fn stop(&mut self, sequence: String) {
        self.matched_stop = Some(sequence);
    }

    /// Sends an event for the next `len` bytes of output.
    #[inline]
    pub(crate) fn send(&mut self, kind: EventKind, len: usize, sink: &mut (impl Sink + ?Sized)) {
        self.offset += len;
        sink.event(Event {
            kind,
            span: self.offset - len..self.offset,
        });
    }

    #[inline]
    pub(super) fn push(&mut self, mut stretch: Stretch, io: &mut Io) {
        let field = match stretch.label {
            Label::Dropped(reason) => return self.drop_span(reason, stretch.span, io),
            _ if self.has_stopped() => {
                return self.drop_span(DropReason::AfterStop, stretch.span, io);
            }
            Label::Text(field) | Label::Joint(field) => field,
        };
        if !self.is_open(field) {
            self.end_text(Status::Complete, io);
            self.open_text = Some(field);
            let block = if field == TextField::Content {
                Block::Content
            } else {
                Block::Reasoning
            };
            self.send(EventKind::Start(block), 0, io.sink);
        }
        self.reported = stretch.span.end;
        // A replacement character goes out alone, so that the text of any other delta is as long as its span.
        while !stretch.span.is_empty() {
            let (end, len) = io.tape.first_piece(stretch.span.clone());
            let text = stretch.split_front(end - stretch.span.start).text(io.tape);
            self.send(
                if field == TextField::Content {
                    EventKind::Content(text)
                } else {
                    EventKind::Reasoning(text)
                },
                len,
                io.sink,
            );
        }
    }

    pub(crate) fn start_call(&mut self, name: &str, span: Range<usize>, io: &mut Io) {
        self.delivers_call = self.calls < self.max_calls && !self.has_stopped();
        if self.delivers_call {
            self.calls += 1;
            self.end_text(Status::Complete, io);
        }
        self.call_event(EventKind::Start(Block::Call(name)), span, io);
    }

    #[inline]
    pub(crate) fn arguments(&mut self, text: &str, span: Range<usize>, io: &mut Io) {
        self.call_event(EventKind::Arguments(text), span, io);
    }

    pub(crate) fn mended(&mut self, mend: Mend, io: &mut Io) {
        self.call_event(EventKind::Mended(mend), self.reported..self.reported, io);
    }

    pub(crate) fn end_call(&mut self, status: Status, io: &mut Io) {
        self.call_event(EventKind::End(status), self.reported..self.reported, io);
        self.has_truncated_call |= self.delivers_call && status == Status::Truncated;
        self.delivers_call = false;
    }

    /// Ends the output, of which `end_token_len` bytes never went on the tape.
    pub(crate) fn finish(&mut self, finish: Finish, end_token_len: usize, io: &mut Io) -> Outcome {
        self.drop_len(DropReason::ControlToken, end_token_len, io);
        let is_cut = finish == Finish::Length && !self.has_stopped();
        self.end_text(
            if is_cut {
                Status::Truncated
            } else {
                Status::Complete
            },
            io,
        );
        let reason = match self.calls {
            _ if is_cut || self.has_truncated_call => FinishReason::Length,
            0 => FinishReason::Stop,
            _ => FinishReason::ToolCalls,
        };
        Outcome {
            reason,
            matched_stop: self.matched_stop.clone(),
        }
    }

    fn end_text(&mut self, status: Status, io: &mut Io) {
        if self.open_text.take().is_some() {
            self.send(EventKind::End(status), 0, io.sink);
        }
    }

    #[inline]
    fn call_event(&mut self, kind: EventKind, span: Range<usize>, io: &mut Io) {
        if !self.delivers_call {
            return self.drop_span(DropReason::SuppressedCall, span, io);
        }
        let len = self.report(span, io);
        self.send(kind, len, io.sink);
    }

    fn drop_span(&mut self, reason: DropReason, span: Range<usize>, io: &mut Io) {
        let len = self.report(span, io);
        self.drop_len(reason, len, io);
    }

    fn drop_len(&mut self, reason: DropReason, len: usize, io: &mut Io) {
        if len > 0 {
            self.send(
                EventKind::Dropped(if self.has_stopped() {
                    DropReason::AfterStop
                } else {
                    reason
                }),
                len,
                io.sink,
            );
        }
    }

    /// Marks a span of the tape as reported, and returns how many bytes of output it is.
    #[inline]
    fn report(&mut self, mut span: Range<usize>, io: &Io) -> usize {
        self.reported = span.end;
        let mut total = 0;
        while !span.is_empty() {
            let (end, len) = io.tape.first_piece(span.clone());
            (span.start, total) = (end, total + len);
        }
        total
    }
}
