//! The way past the machine, for text that cannot change its state.

use super::Decoder;
use super::machine::{MachineState, TurnState};
use crate::lexicon::inert;
use crate::stages::{LINE_BREAKS, Stages, TextField};
use crate::{EventKind, Sink};

/// Text that is [`inert`] in all of these places is more of this field, or of the arguments.
#[derive(Clone, Copy, Debug)]
pub(super) struct FastLane {
    places: u8,
    field: Option<TextField>,
}

impl FastLane {
    pub(super) const CLOSED: Self = Self {
        places: inert::NOWHERE,
        field: None,
    };

    pub(super) fn is_open(self) -> bool {
        self.places != inert::NOWHERE
    }

    /// Sends on text that is inert in these `places`, if that is enough here and no stop sequence may need it.
    #[inline(always)]
    pub(super) fn pass(
        self,
        text: &str,
        places: u8,
        turn: &mut TurnState,
        stages: &mut Stages,
        sink: &mut (impl Sink + ?Sized),
    ) -> bool {
        let kind = match self.field {
            _ if places & self.places != self.places => return false,
            Some(TextField::Content) if !stages.is_clear_of_stops(text) => return false,
            Some(TextField::Content) => EventKind::Content(text),
            Some(TextField::Reasoning) => EventKind::Reasoning(text),
            None => EventKind::Arguments(text),
        };
        if self.field.is_some() && !(places & inert::IN_MARKDOWN != 0 && turn.markdown.is_steady())
        {
            turn.markdown.read(text);
        }
        stages.blocks().send(kind, text.len(), sink);
        true
    }
}

impl Decoder {
    pub(super) fn open_lane(&mut self) -> Option<FastLane> {
        if self.tape.len() > 0 || self.is_done() {
            return None;
        }
        match &self.state {
            MachineState::Text if !self.turn.watches_for_bare_calls() => Some(FastLane {
                places: self.stages.inert_places(self.turn.field)?,
                field: Some(self.turn.field),
            }),
            MachineState::Call(call) if self.stages.blocks().delivers_call() => Some(FastLane {
                places: call.inert_place()?,
                field: None,
            }),
            _ => None,
        }
    }

    /// Passes a token that ends a line of prose. Its breaks would be held for what follows, so they wait unread.
    pub(super) fn pass_line_end(&mut self, id: u32, sink: &mut dyn Sink) -> bool {
        if self.lane.places != inert::IN_PROSE {
            return false;
        }
        let Some((text, _)) = self.context.lexicon.inert(id) else {
            return false;
        };
        let (line, breaks) = text.split_at(text.trim_end_matches(LINE_BREAKS).len());
        let has_passed = !breaks.is_empty()
            && !self
                .context
                .lexicon
                .format()
                .may_start_marker(text.as_bytes())
            && (line.is_empty()
                || self.lane.pass(
                    line,
                    inert::IN_PROSE,
                    &mut self.turn,
                    &mut self.stages,
                    sink,
                ));
        if has_passed {
            self.tape.push_str(breaks);
            self.paused_lane = Some(std::mem::replace(&mut self.lane, FastLane::CLOSED));
        }
        has_passed
    }

    /// Passes a token of prose after the waiting breaks, which it shows to be prose too.
    pub(super) fn pass_line_start(&mut self, id: u32, sink: &mut dyn Sink) -> bool {
        let Some(lane) = self.paused_lane else {
            return false;
        };
        let Some((text, places)) = self.context.lexicon.inert(id) else {
            return false;
        };
        let (turn, stages) = (&mut self.turn, &mut self.stages);
        if places & inert::IN_PROSE == 0
            || !lane.pass(self.tape.from(self.at), inert::IN_PROSE, turn, stages, sink)
        {
            return false;
        }
        self.tape.take_back(self.at);
        (self.lane, self.paused_lane) = (lane, None);
        lane.pass(text, places, turn, stages, sink)
    }
}
