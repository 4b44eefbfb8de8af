//! The entries of arrays and objects, in any syntax.

use crate::rules::{EMPTY, Expr, NEVER, RuleSet, choice, sequence};

/// Entries that come in order, some of which may be left out.
pub(super) struct Entries {
    /// One or more of them.
    pub(super) some: Expr,
    pub(super) may_be_empty: bool,
    /// As many as may follow an earlier entry, each after a separator.
    following: Expr,
}

impl Entries {
    pub(super) fn none() -> Self {
        Self {
            some: NEVER,
            may_be_empty: true,
            following: EMPTY,
        }
    }

    /// One entry, from `min` to `max` times.
    pub(super) fn repeated(entry: Expr, separator: &Expr, min: u32, max: Option<u32>) -> Self {
        if max == Some(0) && min == 0 {
            return Self::none();
        }
        let next = sequence([separator.clone(), entry.clone()]);
        let more = if max == Some(0) {
            NEVER
        } else {
            next.clone()
                .repeat(min.saturating_sub(1), max.map(|max| max - 1))
        };
        Self {
            some: sequence([entry, more]),
            may_be_empty: min == 0,
            following: next.repeat(min, max),
        }
    }

    /// All of the lists, one after the other. Halving keeps the rules both few and shallow.
    pub(super) fn joined(mut lists: Vec<Self>, rules: &mut RuleSet) -> Self {
        if lists.len() < 2 {
            return lists.pop().unwrap_or_else(Self::none);
        }
        let second = Self::joined(lists.split_off(lists.len() / 2), rules);
        let first = Self::joined(lists, rules);
        let following = rules.phrase(second.following);
        let skipping_first = if first.may_be_empty {
            second.some
        } else {
            NEVER
        };
        Self {
            some: rules.phrase(choice([
                sequence([first.some, following.clone()]),
                skipping_first,
            ])),
            may_be_empty: first.may_be_empty && second.may_be_empty,
            following: sequence([first.following, following]),
        }
    }

    /// The entries and then `after`, or nothing if there may be none.
    pub(super) fn then(self, after: Expr) -> Expr {
        let some = sequence([self.some, after]);
        if self.may_be_empty {
            some.optional()
        } else {
            some
        }
    }
}
