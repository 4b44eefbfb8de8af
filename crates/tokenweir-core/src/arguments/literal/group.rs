//! Telling `(1)`, which is 1, from `(1,)`, which is a tuple. A tuple's `[` is sent at once, so this has to look ahead.

use serde_json::Value;

use super::{LiteralDialect, LiteralReader, LiteralState};
use crate::arguments::{ArgumentDraft, ArgumentsEnd};
use crate::cursor::{Cursor, Wait};

/// A second reader that goes ahead, and keeps its place while it waits so that it reads nothing twice.
#[derive(Debug)]
pub(super) enum GroupScout {
    Idle,
    Reading {
        reader: Box<LiteralReader>,
        at: usize,
    },
    /// That of a reader which is itself a scout. It only seeks the end of a value, which is the same either way.
    Needless,
}

impl GroupScout {
    /// Whether the `(` here closes right after its first value.
    pub(super) fn finds_group(
        &mut self,
        dialect: &LiteralDialect,
        input: Cursor,
    ) -> Result<bool, Wait> {
        if matches!(self, Self::Idle) {
            let reader = Box::new(LiteralReader {
                state: LiteralState::Value,
                scout: Self::Needless,
                ..LiteralReader::new(dialect.clone())
            });
            *self = Self::Reading {
                reader,
                at: input.at + 1,
            };
        }
        let Self::Reading { reader, at } = self else {
            return Ok(false);
        };
        let mut ahead = input.moved_to(*at);
        let end = reader.read(&mut ahead, &Value::Null, &mut ArgumentDraft::default());
        *at = ahead.at;
        let is_group = end? == ArgumentsEnd::Whole && ahead.past_gap()?.peek()? == Some(b')');
        *self = Self::Idle;
        Ok(is_group)
    }
}
