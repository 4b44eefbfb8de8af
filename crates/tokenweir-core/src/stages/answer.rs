//! Rule R8: an answer that was asked for as JSON is its first value, with no fence and nothing after it.

use super::hold::{Hold, Stretch};
use super::stop::StopSequences;
use super::{Io, TextField};
use crate::DropReason;
use crate::arguments::ArgumentDraft;
use crate::arguments::json::Json;
use crate::lexicon::inert;

#[derive(Debug)]
pub(super) struct JsonAnswer {
    pub(super) next: StopSequences,
    state: AnswerState,
    hold: Hold,
}

#[derive(Debug)]
enum AnswerState {
    /// No JSON was asked for, or none came.
    LeftAlone,
    Before(Lead),
    Inside(Box<(Json, ArgumentDraft)>),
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

impl JsonAnswer {
    pub(super) fn new(is_json: bool, next: StopSequences) -> Self {
        Self {
            next,
            state: if is_json {
                AnswerState::Before(Lead::Space)
            } else {
                AnswerState::LeftAlone
            },
            hold: Hold::default(),
        }
    }

    pub(super) fn in_string(&self) -> Option<bool> {
        match &self.state {
            AnswerState::Inside(value) => Some(value.0.in_string()),
            AnswerState::After => Some(false),
            AnswerState::LeftAlone | AnswerState::Before(_) => None,
        }
    }

    pub(super) fn inert_place(&self) -> Option<u8> {
        match &self.state {
            AnswerState::LeftAlone => Some(0),
            AnswerState::Inside(value) => {
                value.0.in_plain_string().then_some(inert::IN_JSON_STRING)
            }
            AnswerState::Before(_) | AnswerState::After => None,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, stretch: Stretch, io: &mut Io) {
        match (&self.state, stretch.field()) {
            (AnswerState::LeftAlone, _) => self.next.push(stretch, io),
            (_, Some(TextField::Content)) => self.content(stretch, io),
            (_, None) if !self.hold.is_empty() => self.hold.push(stretch),
            _ => {
                self.give_up_lead(io);
                self.next.push(stretch, io);
            }
        }
    }

    pub(super) fn flush(&mut self, io: &mut Io) {
        self.give_up_lead(io);
        self.next.flush(io);
    }

    fn content(&mut self, mut stretch: Stretch, io: &mut Io) {
        while !stretch.span.is_empty() {
            let text = stretch.text(io.tape);
            match &mut self.state {
                AnswerState::Before(lead) => match lead.then(text.as_bytes()[0]) {
                    Some(next) => {
                        *lead = next;
                        self.hold
                            .push(stretch.split_front(text.ceil_char_boundary(1)));
                    }
                    None if text.starts_with(['{', '[']) && !matches!(lead, Lead::Fence(..3)) => {
                        self.hold.release_all(|stretch| {
                            self.next.push(stretch.dropped(DropReason::JsonWrapper), io)
                        });
                        self.state = AnswerState::Inside(Box::default());
                    }
                    None => {
                        self.give_up_lead(io);
                        self.state = AnswerState::LeftAlone;
                    }
                },
                AnswerState::Inside(value) => {
                    let (json, unused) = &mut **value;
                    unused.text.clear();
                    let Ok(len) = json.feed(text, unused) else {
                        self.state = AnswerState::LeftAlone;
                        continue;
                    };
                    if json.is_whole() {
                        self.state = AnswerState::After;
                    }
                    self.next.push(stretch.split_front(len), io);
                }
                AnswerState::After => {
                    return self.next.push(stretch.dropped(DropReason::JsonWrapper), io);
                }
                AnswerState::LeftAlone => return self.next.push(stretch, io),
            }
        }
    }

    fn give_up_lead(&mut self, io: &mut Io) {
        if !self.hold.is_empty() {
            self.hold.release_all(|stretch| self.next.push(stretch, io));
            self.state = AnswerState::LeftAlone;
        }
    }
}
