//! Deriving a format from the samples: a turn rendered with made-up words is a pattern with its holes filled in.

mod text;

pub(super) use text::{blocks, without_empty_blocks};
