//! What an API's encoder is told, and must do.

use tokenweir_core::{Block, Outcome, Status};

use super::{PromptReport, TokenLogprob, TokenReport, Usage};
use crate::ApiError;

/// The decoder's events as clients get them: without spans and drops, and with adjacent deltas merged.
#[derive(Clone, Copy, Debug)]
pub enum ReplyPiece<'a> {
    /// A block begins.
    Start(Block<'a>),
    /// More of the open block.
    Delta(BlockDelta<'a>),
    /// The open block ends.
    End(Status),
}

/// More of a block. Its text is empty only if it brings the logprobs of text that was sent before.
#[derive(Clone, Copy, Debug)]
pub struct BlockDelta<'a> {
    pub(crate) field: DeltaField,
    pub(crate) text: &'a str,
    pub(crate) logprobs: &'a [TokenLogprob],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeltaField {
    Reasoning,
    Content,
    Arguments,
}

impl DeltaField {
    pub(super) fn of(block: Block<'_>) -> Self {
        match block {
            Block::Reasoning => Self::Reasoning,
            Block::Call(_) => Self::Arguments,
            _ => Self::Content,
        }
    }
}

/// Turns pieces into an API's wire events.
///
/// Each wire event is written to `out` if the request is streamed, and folded into the body if it is not, so the two
/// cannot disagree.
pub trait Encoder {
    /// Takes the prompt of a choice, if the request wants to see any of it. That is before the reply opens, unless it has
    /// to wait for its logprobs, and always before the choice's first piece.
    fn prompt(&mut self, _choice: usize, _prompt: PromptReport<'_>, _out: &mut Vec<u8>) {}

    /// Opens the reply.
    fn start(&mut self, usage: &Usage, out: &mut Vec<u8>);

    /// Takes the next piece of a choice.
    fn piece(&mut self, choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>);

    /// Takes the tokens that the pieces so far were made of, if the request wants to see them.
    fn tokens(&mut self, _choice: usize, _tokens: &TokenReport, _out: &mut Vec<u8>) {}

    /// Ends a choice, whose last block has ended.
    fn end_choice(&mut self, choice: usize, outcome: &Outcome, out: &mut Vec<u8>);

    /// Ends the reply, all of whose choices have ended.
    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>);

    /// Ends the reply with an error. No block is open.
    fn fail(&mut self, error: &ApiError, usage: &Usage, out: &mut Vec<u8>);

    /// Breaks a silence.
    fn keep_alive(&mut self, out: &mut Vec<u8>);

    /// Writes the fold of the wire events.
    fn body(&self, out: &mut Vec<u8>);

    /// The id that it gave the latest call, of any choice.
    fn last_call_id(&self) -> &str {
        ""
    }

    /// Whether clients expect this refusal as the end of a stream, and not as an HTTP status.
    fn streams_refusal(&self, _error: &ApiError) -> bool {
        false
    }
}
