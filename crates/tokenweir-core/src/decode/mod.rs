//! The decoder: tokens or text in, events out.
//!
//! Most tokens cannot change its state, and go from the vocabulary straight to the sink. The others go on the tape,
//! where a machine with one file for each state reads as far as it can decide.

mod bare;
mod block;
mod call;
mod closing;
mod envelope;
mod finder;
mod head;
mod header;
mod lane;
mod machine;
mod markdown;
mod position;
mod prompt;
mod slips;
mod text;
mod unopened;

use crate::arguments::ArgumentDraft;
use crate::context::DecodeContext;
use crate::cursor::Cursor;
use crate::lexicon::inert_places;
use crate::stages::{Io, Stages};
use crate::tape::Tape;
use crate::{Event, Finish, Lexicon, Options, Outcome, Sink, TokenKind, limits};

use header::Header;
use lane::FastLane;
use machine::{Machine, MachineState, TurnState};
pub use position::Position;
use prompt::Opening;

/// Decodes one output.
///
/// Push its tokens or its text, in chunks of any size, and then [`finish`](Self::finish). No output makes that fail,
/// and how it is cut never changes the result.
#[derive(Debug)]
pub struct Decoder {
    context: DecodeContext,
    ignore_end: bool,
    tape: Tape,
    /// The position on the tape that the machine has read to.
    at: usize,
    state: MachineState,
    turn: TurnState,
    draft: ArgumentDraft,
    stages: Stages,
    lane: FastLane,
    /// The lane that was open before the line breaks which now wait on the tape, unread.
    paused_lane: Option<FastLane>,
    /// How the output ended, if the decoder saw that itself.
    ended: Option<Finish>,
    end_token_len: usize,
    prompt_began_call: bool,
}

impl Decoder {
    /// A decoder for what follows `prompt`. The prompt's last turn is enough, and `""` stands for none.
    pub fn new(lexicon: &Lexicon, options: &Options, prompt: &str) -> Self {
        let mut decoder = Self::with_unread_prompt(lexicon, options, prompt);
        let mut has_events = false;
        if decoder.tape.len() > 0 {
            // The prompt's end sets the state.
            decoder.read(&mut |_: Event| has_events = true);
        }
        if has_events {
            // It began a call. Those events need a sink, so it is read again with the first of the output.
            decoder = Self::with_unread_prompt(lexicon, options, prompt);
            decoder.prompt_began_call = true;
        }
        decoder
    }

    fn with_unread_prompt(lexicon: &Lexicon, options: &Options, prompt: &str) -> Self {
        let syntax = lexicon.format().syntax();
        let mut decoder = Self {
            context: DecodeContext::new(lexicon, options),
            ignore_end: options.ignore_end,
            tape: Tape::new(),
            at: 0,
            state: if syntax.headers.is_some() {
                MachineState::Header(Header::at(0))
            } else {
                MachineState::Text
            },
            turn: TurnState::new(
                syntax.has_bare_calls() && !options.tools.is_empty() && !options.continues_answer,
            ),
            draft: ArgumentDraft::default(),
            stages: Stages::new(options, &syntax.padding),
            lane: FastLane::CLOSED,
            paused_lane: None,
            ended: None,
            end_token_len: 0,
            prompt_began_call: false,
        };
        match prompt::opening(prompt, lexicon.format(), options.continues_answer) {
            Opening::Replay(tail) => decoder.tape.push_str(tail),
            _ if options.continues_answer => {
                decoder.state = MachineState::Text;
                decoder.stages.continue_answer();
            }
            Opening::AfterMarker => {
                decoder.turn.has_closed_reasoning = true;
                decoder.stages.boundary(&mut Io {
                    tape: &decoder.tape,
                    sink: &mut |_: Event| {},
                });
            }
            Opening::Fresh => {}
        }
        decoder.tape.prompt_end = decoder.tape.end();
        decoder.tape.spelling_counts_until = if options.constrained {
            usize::MAX
        } else {
            decoder.tape.end()
        };
        decoder
    }

    /// Takes the next token.
    #[inline]
    pub fn push_token(&mut self, id: u32, sink: &mut impl Sink) {
        let token = self.context.lexicon.inert(id);
        if !token.is_some_and(|(text, places)| {
            self.lane
                .pass(text, places, &mut self.turn, &mut self.stages, sink)
        }) {
            self.read_token(id, sink);
        }
    }

    /// Takes the bytes of ordinary tokens whose ids are not known. They may begin or end inside a character.
    pub fn push_lost(&mut self, bytes: &[u8], sink: &mut impl Sink) {
        if !self.is_done() {
            self.tape.push_bytes(bytes);
            self.read(sink);
        }
    }

    /// Takes the next text, with its markers and special tokens spelled out.
    pub fn push_text(&mut self, mut text: &str, sink: &mut impl Sink) {
        let places = if self.lane.is_open() {
            inert_places(text, self.context.lexicon.format())
        } else {
            0
        };
        if self
            .lane
            .pass(text, places, &mut self.turn, &mut self.stages, sink)
        {
            return;
        }
        while !text.is_empty() && !self.is_done() {
            let (piece, rest) =
                text.split_at(text.ceil_char_boundary(limits::HELD - self.tape.len()));
            self.tape.push_str(piece);
            self.tape.spelling_counts_until = self.tape.spelling_counts_until.max(self.tape.end());
            self.read(sink);
            text = rest;
        }
    }

    /// Whether the output has ended of itself, at a stop sequence or an end-of-turn id, so that the engine can be
    /// stopped. Whatever is pushed after that is ignored.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.ended.is_some()
    }

    /// Ends the output, which releases all that was held back. Call it once.
    pub fn finish(&mut self, finish: Finish, sink: &mut impl Sink) -> Outcome {
        let finish = *self.ended.get_or_insert(finish);
        self.tape.close(finish);
        self.read(sink);
        let io = &mut Io {
            tape: &self.tape,
            sink,
        };
        self.stages.flush(io);
        self.stages
            .blocks()
            .finish(finish, std::mem::take(&mut self.end_token_len), io)
    }

    fn read_token(&mut self, id: u32, sink: &mut dyn Sink) {
        if self.is_done() || self.pass_line_end(id, sink) || self.pass_line_start(id, sink) {
            return;
        }
        match self.context.lexicon.inert(id) {
            Some((text, _)) if !text.is_empty() => self.tape.push_str(text),
            _ => self.put_unusual_token(id),
        }
        self.read(sink);
    }

    /// Puts a token on the tape that the lexicon has no text for, or ends the output at it.
    fn put_unusual_token(&mut self, id: u32) {
        let vocabulary = self.context.lexicon.vocabulary();
        match (vocabulary.kind(id), vocabulary.text(id)) {
            (TokenKind::Ordinary, Some(text)) if !text.is_empty() => self.tape.push_str(text),
            _ if !self.ignore_end && self.context.lexicon.end_ids().contains(&id) => {
                (self.ended, self.end_token_len) = (Some(Finish::Stop), vocabulary.bytes(id).len());
            }
            (_, Some(text)) if !text.is_empty() => self.tape.push_special(text),
            _ => self.tape.push_bytes(vocabulary.bytes(id)),
        }
    }

    /// Runs the machine over the tape until it has to wait.
    fn read(&mut self, sink: &mut dyn Sink) {
        let syntax = self.context.lexicon.format().syntax();
        let mut machine = Machine {
            input: Cursor {
                tape: &self.tape,
                syntax,
                context: &self.context,
                at: self.at,
            },
            tools: &self.context.tools,
            turn: &mut self.turn,
            draft: &mut self.draft,
            stages: &mut self.stages,
            io: Io {
                tape: &self.tape,
                sink,
            },
        };
        while let Ok(next) = self.state.run(&mut machine) {
            self.state = next;
        }
        self.at = machine.input.at;
        self.tape.forget_before(self.stages.blocks().reported);
        if self.stages.blocks().has_stopped() {
            self.ended = Some(Finish::Stop);
        } else if self.tape.len() >= limits::HELD {
            self.ended.get_or_insert(Finish::Length);
        }
        (self.lane, self.paused_lane) = (self.open_lane().unwrap_or(FastLane::CLOSED), None);
    }
}
