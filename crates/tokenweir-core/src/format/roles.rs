//! What a marker can mean.

use std::ops::{BitOr, BitOrAssign};

/// A set of meanings, since one spelling can have several. Where the marker stands picks one, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roles(u32);

impl Roles {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const REASONING_OPEN: Self = Self(1);
    pub(crate) const REASONING_CLOSE: Self = Self(1 << 1);
    pub(crate) const CONTENT_OPEN: Self = Self(1 << 2);
    pub(crate) const CONTENT_CLOSE: Self = Self(1 << 3);
    pub(crate) const SECTION_OPEN: Self = Self(1 << 4);
    pub(crate) const SECTION_CLOSE: Self = Self(1 << 5);
    pub(crate) const WRAPPER_OPEN: Self = Self(1 << 6);
    pub(crate) const WRAPPER_CLOSE: Self = Self(1 << 7);
    /// The part of a call that holds its name.
    pub(crate) const HEAD: Self = Self(1 << 8);
    /// What follows a call's arguments inside its wrapper.
    pub(crate) const CALL_CLOSE: Self = Self(1 << 9);
    /// Belongs to calls alone, unlike an inner tag, which may also be ordinary text.
    pub(crate) const CALL_MARKER: Self = Self(1 << 10);
    pub(crate) const MESSAGE_START: Self = Self(1 << 11);
    /// A header that comes without its message's start.
    pub(crate) const NEXT_HEADER: Self = Self(1 << 12);
    pub(crate) const BODY: Self = Self(1 << 13);
    pub(crate) const MESSAGE_END: Self = Self(1 << 14);
    pub(crate) const END_OF_TURN: Self = Self(1 << 15);
    /// Never text: a turn token, or a marker of reasoning, content or messages.
    pub(crate) const CONTROL: Self = Self(1 << 16);
    /// Marks the turns of a conversation, and has no other meaning here.
    pub(crate) const TURN: Self = Self(1 << 17);

    pub(crate) const OPENER: Self = Self(Self::SECTION_OPEN.0 | Self::WRAPPER_OPEN.0);
    pub(crate) const CLOSER: Self =
        Self(Self::SECTION_CLOSE.0 | Self::WRAPPER_CLOSE.0 | Self::CALL_CLOSE.0);
    pub(crate) const MESSAGE_EDGE: Self =
        Self(Self::MESSAGE_START.0 | Self::NEXT_HEADER.0 | Self::MESSAGE_END.0);
    pub(crate) const ENDS_CALL: Self =
        Self(Self::OPENER.0 | Self::HEAD.0 | Self::CLOSER.0 | Self::MESSAGE_EDGE.0);

    /// Whether the two sets share a role.
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn only(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Roles {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Roles {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
