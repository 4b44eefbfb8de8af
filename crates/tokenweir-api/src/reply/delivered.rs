//! What a client was sent of a choice, whatever its API.

use tokenweir_core::{Block, Call, Output, Status};

use super::{DeltaField, ReplyPiece};

#[derive(Clone, Default)]
pub(super) struct DeliveredChoice {
    pub(super) output: Output,
    pub(super) call_ids: Vec<String>,
    is_in_call: bool,
}

impl DeliveredChoice {
    /// Adds a piece that the encoder has taken. `call_id` is the id that it made last.
    pub(super) fn add(&mut self, piece: ReplyPiece<'_>, call_id: &str) {
        let open_call = self.output.calls.last_mut().filter(|_| self.is_in_call);
        match (piece, open_call) {
            (ReplyPiece::Start(Block::Call(name)), _) => {
                let mut call = Call::new(name, "");
                call.status = Status::Truncated;
                self.output.calls.push(call);
                self.call_ids.push(call_id.to_owned());
                self.is_in_call = true;
            }
            (ReplyPiece::Delta(delta), Some(call)) => call.arguments.push_str(delta.text),
            (ReplyPiece::Delta(delta), None) => match delta.field {
                DeltaField::Reasoning => self.output.reasoning.push_str(delta.text),
                _ => self.output.content.push_str(delta.text),
            },
            (ReplyPiece::End(status), Some(call)) => {
                call.status = status;
                self.is_in_call = false;
            }
            (ReplyPiece::Start(_) | ReplyPiece::End(_), _) => {}
        }
    }
}
