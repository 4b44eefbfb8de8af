//! Arguments that cannot be mended pass through as written, so that the client sees the error and nothing is invented.

use super::ArgumentDraft;
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;
use crate::{DropReason, Finish, Status, limits};

#[derive(Debug)]
pub(crate) struct Malformed {
    /// The brackets still open, where the call has no closer and so ends with them.
    depth: Option<usize>,
    /// A guess, since the quotes are what is most often wrong. It never hides a closer.
    in_string: bool,
    after_backslash: bool,
    /// The last visible byte. A closing brace there says that a quote is missing, and not the rest of a string.
    last: u8,
}

impl Malformed {
    pub(crate) fn new(depth: Option<usize>) -> Self {
        Self {
            depth,
            in_string: false,
            after_backslash: false,
            last: 0,
        }
    }

    pub(crate) fn read(
        &mut self,
        input: &mut Cursor,
        out: &mut ArgumentDraft,
    ) -> Result<Status, Wait> {
        while let Some(byte) = input.peek()? {
            if past_line_breaks(*input)?.is_at(Roles::ENDS_CALL)? {
                return Ok(Status::Malformed);
            }
            if let Some(stray) = input
                .marker()?
                .filter(|hit| !hit.is_prose && !self.in_string)
            {
                out.omit(input, stray.end, DropReason::ControlToken);
                continue;
            }
            let closes = !self.in_string && matches!(byte, b')' | b']' | b'}');
            if closes && self.depth == Some(0) {
                return Ok(Status::Malformed);
            }
            out.text.push_str(input.take_char());
            self.note(byte);
            if closes && self.depth == Some(0) {
                return Ok(Status::Malformed);
            }
        }
        Ok(
            if input.finish()? == Finish::Length || self.in_string && self.last != b'}' {
                Status::Truncated
            } else {
                Status::Malformed
            },
        )
    }

    fn note(&mut self, byte: u8) {
        if !byte.is_ascii_whitespace() {
            self.last = byte;
        }
        let is_escaped = std::mem::take(&mut self.after_backslash);
        match (byte, &mut self.depth) {
            (b'\\', _) => self.after_backslash = !is_escaped,
            (b'"', _) => self.in_string ^= !is_escaped,
            (b'(' | b'[' | b'{', Some(depth)) if !self.in_string => *depth += 1,
            (b')' | b']' | b'}', Some(depth)) if !self.in_string => *depth -= 1,
            _ => {}
        }
    }
}

fn past_line_breaks(mut input: Cursor) -> Result<Cursor, Wait> {
    let limit = input.at + limits::GAP;
    while input.at < limit && matches!(input.peek()?, Some(b'\n' | b'\r')) {
        input.at += 1;
    }
    Ok(input)
}
