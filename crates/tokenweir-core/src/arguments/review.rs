//! The last look at a call's arguments, before their closing bracket is sent (L8).
//!
//! Some slips leave valid JSON, and show only at the end: a bracket that closed the arguments too soon, or one that
//! never came. What was sent cannot be taken back, so such a call ends malformed.

use serde_json::Value;

use super::schema::{PathStep, Subschemas, Types};
use super::{ArgumentDraft, ArgumentsEnd};
use crate::cursor::{Cursor, Wait};
use crate::format::roles::Roles;

/// What stands around a call's arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Review<'r> {
    pub(crate) schema: &'r Value,
    /// They are a member of a JSON object, which closes after them.
    pub(crate) in_envelope: bool,
    /// A marker ends the call, so that no prose should follow them.
    pub(crate) has_closer: bool,
    /// They end with a bracket of their own, and not at a marker.
    pub(crate) is_bracketed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReviewVerdict {
    Sound,
    /// More of the arguments follows their closing bracket.
    EndedEarly,
    /// They are not what was meant, or need not be.
    Unsound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Balance {
    Even,
    /// A closing bracket is missing.
    Short,
    /// There is one too many.
    Surplus,
}

impl Review<'_> {
    /// Whether the arguments that have ended at `input` are the ones that were meant, for all that can be told.
    #[inline]
    pub(crate) fn verdict(
        &self,
        end: ArgumentsEnd,
        input: Cursor,
        draft: &ArgumentDraft,
    ) -> Result<ReviewVerdict, Wait> {
        let mut balance = if end == ArgumentsEnd::Closed {
            Balance::Short
        } else {
            Balance::Even
        };
        if self.is_bracketed && end == ArgumentsEnd::Whole {
            let next = input.past_gap()?;
            if self.goes_on(next, draft)? {
                return Ok(ReviewVerdict::EndedEarly);
            }
            balance = self.balance(next, draft)?;
        }
        let is_plain = balance == Balance::Even && !draft.is_doubtful;
        Ok(if is_plain || self.fits(balance, input, draft) {
            ReviewVerdict::Sound
        } else {
            ReviewVerdict::Unsound
        })
    }

    /// Whether more of the arguments stands after their end.
    fn goes_on(&self, mut next: Cursor, draft: &ArgumentDraft) -> Result<bool, Wait> {
        if matches!(next.peek()?, None | Some(b'}' | b']')) {
            return Ok(false);
        }
        if let Some(hit) = next.marker()? {
            if self.in_envelope || hit.roles.has(Roles::ENDS_CALL | Roles::CONTROL) {
                return Ok(false);
            }
            // It belongs in a call: to a head that had not ended, or to a string in which the bracket stood.
            let is_before_sign = matches!(next.moved_to(hit.end).peek()?, Some(b',' | b'}'));
            return Ok(draft.is_doubtful || is_before_sign);
        }
        if next.eat(",")? {
            next = next.past_gap()?;
        } else if draft.is_doubtful && self.has_closer {
            return Ok(true);
        }
        let quote = if matches!(next.peek()?, Some(b'"' | b'\'')) {
            next.take(1)
        } else {
            ""
        };
        for key in Subschemas::root(self.schema).keys() {
            let mut after = next;
            let is_member =
                after.eat(key)? && after.eat(quote)? && after.is_at_any([":", "="].into_iter())?;
            if is_member && !self.is_envelopes(key, next) {
                return Ok(parse(draft).is_some_and(|given| given.get(key).is_none()));
            }
        }
        Ok(false)
    }

    fn balance(&self, mut next: Cursor, draft: &ArgumentDraft) -> Result<Balance, Wait> {
        if self.in_envelope && !next.eat("}")? {
            let has_member =
                next.eat(",")? && matches!(next.past_gap()?.peek()?, Some(b'"' | b'\''));
            return Ok(if has_member || next.is_cut_off()? {
                Balance::Even
            } else {
                Balance::Short
            });
        }
        // A surplus bracket can have done harm only by closing an inner object.
        let may_nest = draft.text.bytes().skip(1).any(|byte| byte == b'{');
        let is_surplus = may_nest && next.past_gap()?.peek()? == Some(b'}');
        Ok(if is_surplus {
            Balance::Surplus
        } else {
            Balance::Even
        })
    }

    #[cold]
    fn fits(&self, balance: Balance, input: Cursor, draft: &ArgumentDraft) -> bool {
        let Some(Value::Object(members)) = parse(draft) else {
            return !draft.is_doubtful;
        };
        let took_envelopes_key = members
            .keys()
            .next_back()
            .is_some_and(|key| self.is_envelopes(key, input));
        let is_nested = members.values().any(holds_object);
        let (arguments, root) = (Value::Object(members), Subschemas::root(self.schema));
        let is_misplaced = match balance {
            Balance::Even if !draft.has_slipped => false,
            Balance::Short
                if took_envelopes_key && input.spellings().has_members_after_arguments() =>
            {
                true
            }
            Balance::Short if has_outer_key(&arguments, &root) => true,
            _ => is_nested && has_unknown_key(&arguments, &root),
        };
        !is_misplaced && (!draft.is_doubtful || has_its_types(&arguments, &root))
    }

    fn is_envelopes(&self, key: &str, input: Cursor) -> bool {
        self.in_envelope && input.spellings().envelope_keys.iter().any(|own| own == key)
    }
}

fn parse(draft: &ArgumentDraft) -> Option<Value> {
    serde_json::from_str(&draft.text).ok()
}

/// Each value directly inside `value`, with the step to it.
fn entries(value: &Value) -> Vec<(PathStep<'_>, &Value)> {
    match value {
        Value::Object(members) => members
            .iter()
            .map(|(key, inner)| (PathStep::Key(key), inner))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, inner)| (PathStep::Index(index), inner))
            .collect(),
        _ => Vec::new(),
    }
}

fn holds_object(value: &Value) -> bool {
    value.is_object()
        || value
            .as_array()
            .is_some_and(|items| items.iter().any(holds_object))
}

fn has_its_types(value: &Value, schemas: &Subschemas) -> bool {
    let fits = value.is_null() || schemas.types().or_else(Types::ANY).has(Types::of(value));
    fits && entries(value)
        .into_iter()
        .all(|(step, inner)| has_its_types(inner, &schemas.inside(step)))
}

fn has_unknown_key(value: &Value, schemas: &Subschemas) -> bool {
    let lists_keys = schemas.keys().next().is_some();
    entries(value).into_iter().any(|(step, inner)| {
        let is_unknown =
            matches!(step, PathStep::Key(key) if lists_keys && !schemas.has_property(key));
        is_unknown || has_unknown_key(inner, &schemas.inside(step))
    })
}

/// Whether an object that was still open at the end has a key which the object around it could have had instead.
fn has_outer_key(value: &Value, schemas: &Subschemas) -> bool {
    let Some((step, last)) = entries(value).pop() else {
        return false;
    };
    let mut later_keys = last
        .as_object()
        .into_iter()
        .flat_map(|members| members.keys().skip(1));
    later_keys.any(|key| schemas.has_property(key) && value.get(key).is_none())
        || has_outer_key(last, &schemas.inside(step))
}
