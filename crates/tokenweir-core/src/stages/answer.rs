//! Rule R8: an answer that was asked for as JSON is its first value, with no fence and nothing after it.

use super::hold::{Hold, Run};
use super::stop::Stop;
use super::{Field, Io};
use crate::DropReason;
use crate::arguments::Draft;
use crate::arguments::json::Json;
use crate::lexicon::inert;

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) next: Stop,
    state: State,
    hold: Hold,
}

#[derive(Debug)]
enum State {
    /// No JSON was asked for, or none came.
    LeftAlone,
    Before(Lead),
    Inside(Box<(Json, Draft)>),
    After,
}

/// How far the text before the value has got.
#[derive(Clone, Copy, Debug)]
enum Lead {
    Space,
    Fence(usize),
    Label,
    AfterFence,
}

impl Lead {
    /// `None` if the byte is no part of the lead.
    fn then(self, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::Space, b'`' | b'~') => Some(Self::Fence(1)),
            (Self::Fence(len), b'`' | b'~') => Some(Self::Fence(len + 1)),
            (Self::Fence(..3), _) | (_, b'{' | b'[') => None,
            (Self::Fence(_) | Self::Label, b'\n') => Some(Self::AfterFence),
            (Self::Fence(_) | Self::Label, _) => Some(Self::Label),
            (Self::Space | Self::AfterFence, _) => byte.is_ascii_whitespace().then_some(self),
        }
    }
}

impl Answer {
    pub(super) fn new(is_json: bool, next: Stop) -> Self {
        Self {
            next,
            state: if is_json {
                State::Before(Lead::Space)
            } else {
                State::LeftAlone
            },
            hold: Hold::default(),
        }
    }

    pub(super) fn in_string(&self) -> Option<bool> {
        match &self.state {
            State::Inside(value) => Some(value.0.in_string()),
            State::After => Some(false),
            State::LeftAlone | State::Before(_) => None,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        match &self.state {
            State::LeftAlone => Some(0),
            State::Inside(value) => value.0.in_plain_string().then_some(inert::IN_JSON_STRING),
            State::Before(_) | State::After => None,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, run: Run, io: &mut Io) {
        match (&self.state, run.field()) {
            (State::LeftAlone, _) => self.next.push(run, io),
            (_, Some(Field::Content)) => self.content(run, io),
            (_, None) if !self.hold.is_empty() => self.hold.push(run),
            _ => {
                self.give_up_lead(io);
                self.next.push(run, io);
            }
        }
    }

    pub(super) fn flush(&mut self, io: &mut Io) {
        self.give_up_lead(io);
        self.next.flush(io);
    }

    fn content(&mut self, mut run: Run, io: &mut Io) {
        while !run.span.is_empty() {
            let text = run.text(io.tape);
            match &mut self.state {
                State::Before(lead) => match lead.then(text.as_bytes()[0]) {
                    Some(next) => {
                        *lead = next;
                        self.hold.push(run.split_front(text.ceil_char_boundary(1)));
                    }
                    None if text.starts_with(['{', '[']) && !matches!(lead, Lead::Fence(..3)) => {
                        self.hold.release_all(|run| {
                            self.next.push(run.dropped(DropReason::JsonWrapper), io)
                        });
                        self.state = State::Inside(Box::default());
                    }
                    None => {
                        self.give_up_lead(io);
                        self.state = State::LeftAlone;
                    }
                },
                State::Inside(value) => {
                    let (json, unused) = &mut **value;
                    unused.text.clear();
                    let Ok(len) = json.feed(text, unused) else {
                        self.state = State::LeftAlone;
                        continue;
                    };
                    if json.is_whole() {
                        self.state = State::After;
                    }
                    self.next.push(run.split_front(len), io);
                }
                State::After => return self.next.push(run.dropped(DropReason::JsonWrapper), io),
                State::LeftAlone => return self.next.push(run, io),
            }
        }
    }

    fn give_up_lead(&mut self, io: &mut Io) {
        if !self.hold.is_empty() {
            self.hold.release_all(|run| self.next.push(run, io));
            self.state = State::LeftAlone;
        }
    }
}
