//! Finding the next call in a block or a bare value: a head, or a JSON object, alone or in a list.
//!
//! In `[1, {"name": "ping"}]` the finder enters the list, skips the `1`, and reads the object a member at a time. A
//! marked call is found as soon as its name is. A bare one must be whole, and meet the rest of R4.

use std::ops::Range;

use super::envelope::{CallEnvelope, EnvelopeMember};
use super::head;
use crate::arguments::{ArgumentReader, ArgumentsEnd};
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::ObjectHead;
use crate::{Tool, limits};

/// A call whose name is known.
#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) name: String,
    pub(super) name_span: Range<usize>,
    /// Where its arguments begin, unless its envelope has yet to come to them.
    pub(super) arguments_at: Option<usize>,
    /// The index of their syntax.
    pub(super) syntax: usize,
    pub(super) closer: Roles,
    pub(super) envelope: Option<CallEnvelope>,
}

#[derive(Debug)]
pub(super) enum Finding {
    Call(Found),
    /// The end of a list that has had a call.
    ListEnd,
    /// What is here cannot be a call.
    Nothing,
    /// The output ended while it still could have been one.
    Cut,
}

/// The result of one step, which has `None` while the search goes on.
type MaybeFinding = Result<Option<Finding>, Wait>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Sought {
    #[default]
    Marked,
    Bare,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum CallList {
    #[default]
    Outside,
    /// Inside one that has had no call yet. The first must begin before this position.
    Unproven { deadline: usize },
    /// Inside one that has had a call.
    Proven,
}

#[derive(Debug, Default)]
pub(super) struct Finder {
    sought: Sought,
    list: CallList,
    state: FinderState,
}

#[derive(Debug, Default)]
enum FinderState {
    /// Before the first value, or between two.
    #[default]
    Between,
    /// Inside an object that may be a call.
    Object(CallCandidate),
    /// Inside the arguments of a bare call, which counts once they are whole.
    BareArguments(ArgumentReader, Found),
    /// Inside a value that is no call.
    Skipping(ArgumentReader),
}

#[derive(Debug, Default)]
struct CallCandidate {
    envelope: CallEnvelope,
    found: Found,
    has_members: bool,
    /// It cannot be a bare call.
    is_refuted: bool,
}

impl Finder {
    pub(super) fn bare() -> Self {
        Self {
            sought: Sought::Bare,
            ..Self::default()
        }
    }

    /// A finder of marked calls that starts after a call in a list.
    pub(super) fn amid_list() -> Self {
        Self {
            list: CallList::Proven,
            ..Self::default()
        }
    }

    pub(super) fn in_list(&self) -> bool {
        self.list != CallList::Outside
    }

    /// Whether it has gone into a list or an object.
    pub(super) fn has_begun(&self) -> bool {
        self.in_list() || !matches!(self.state, FinderState::Between)
    }

    pub(super) fn next(&mut self, input: &mut Cursor, tools: &[Tool]) -> Result<Finding, Wait> {
        loop {
            let step = self.step(input, tools);
            let is_call = matches!(step, Ok(Some(Finding::Call(_))));
            if is_call {
                self.note_call();
            } else if self.is_past_deadline(input) {
                // This comes before a wait too, or the verdict would depend on the cuts.
                return Ok(Finding::Nothing);
            }
            if let Some(finding) = step? {
                return Ok(finding);
            }
        }
    }

    fn step(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        match &mut self.state {
            FinderState::Between => self.between(input, tools),
            FinderState::Object(_) => self.next_member(input, tools),
            FinderState::BareArguments(reader, _) | FinderState::Skipping(reader) => {
                let end = reader.skip(input)?;
                Ok(self.end_value(end, input))
            }
        }
    }

    fn note_call(&mut self) {
        self.state = FinderState::Between;
        if self.in_list() {
            self.list = CallList::Proven;
        }
    }

    /// Whether a list has gone on too long without a call for one to be waited for.
    fn is_past_deadline(&self, input: &Cursor) -> bool {
        let CallList::Unproven { deadline } = self.list else {
            return false;
        };
        let may_be_in_call = match &self.state {
            FinderState::Object(candidate) => !candidate.is_refuted,
            FinderState::BareArguments(..) => true,
            FinderState::Between | FinderState::Skipping(_) => false,
        };
        input.at >= deadline && !may_be_in_call
    }

    /// What a value that is no call means: a list goes on to its next entry, and any other search ends.
    fn no_call_here(&self) -> Option<Finding> {
        (!self.in_list()).then_some(Finding::Nothing)
    }

    fn between(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        let Some(byte) = input.peek()? else {
            return Ok(Some(Finding::Cut));
        };
        let is_separator = byte.is_ascii_whitespace() || byte == b',' && self.in_list();
        match (input.marker()?, byte) {
            (Some(hit), _) if is_stray(hit) => input.at = hit.end,
            _ if is_separator => input.at += 1,
            (None, b'[') if !self.in_list() => {
                let deadline = input.at + limits::LIST_LEAD;
                self.list = CallList::Unproven { deadline };
                input.at += 1;
            }
            (None, b']') if self.in_list() => {
                input.at += 1;
                return Ok(Some(match self.list {
                    CallList::Proven => Finding::ListEnd,
                    _ => Finding::Nothing,
                }));
            }
            (None, b'{') if self.object_head(input).is_some() => {
                input.at += 1;
                self.state = FinderState::Object(CallCandidate::default());
            }
            _ => return self.head(input, tools),
        }
        Ok(None)
    }

    fn object_head<'a>(&self, input: &Cursor<'a>) -> Option<&'a ObjectHead> {
        let head = input.syntax.object.as_ref()?;
        (head.is_bare || self.sought != Sought::Bare).then_some(head)
    }

    fn head(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        let finding = match self.sought {
            Sought::Bare => head::read_bare(input, self.in_list(), tools)?,
            Sought::Marked => head::read(input, tools)?,
        };
        self.state = match finding {
            Finding::Call(found) if self.sought == Sought::Bare => {
                let reader = ArgumentReader::new(&input.syntax.arguments[found.syntax]);
                if is_offered(&found.name, tools) {
                    FinderState::BareArguments(reader, found)
                } else {
                    FinderState::Skipping(reader)
                }
            }
            Finding::Nothing if self.in_list() => FinderState::Skipping(ArgumentReader::any_json()),
            finding => return Ok(Some(finding)),
        };
        Ok(None)
    }

    fn end_value(&mut self, end: ArgumentsEnd, input: &Cursor) -> Option<Finding> {
        match (end, std::mem::take(&mut self.state)) {
            (ArgumentsEnd::Whole, FinderState::BareArguments(_, found)) => {
                Some(Finding::Call(found))
            }
            (ArgumentsEnd::Whole, _) if self.in_list() => None,
            _ if input.is_at_end() => Some(Finding::Cut),
            _ => Some(Finding::Nothing),
        }
    }

    fn next_member(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        let (Some(head), FinderState::Object(candidate)) =
            (self.object_head(input), &mut self.state)
        else {
            return Ok(Some(Finding::Nothing));
        };
        let member = candidate.envelope.next(input, head)?;
        let is_call = match self.sought {
            Sought::Bare => candidate.closes_bare_call(&member, tools),
            Sought::Marked => matches!(member, EnvelopeMember::Name(..)),
        };
        match member {
            EnvelopeMember::Name(name, span) => {
                candidate.found.name = name;
                candidate.found.name_span = span;
            }
            EnvelopeMember::Arguments => candidate.found.arguments_at = Some(input.at),
            EnvelopeMember::Close if !is_call => {
                self.state = FinderState::Between;
                return Ok(self.no_call_here());
            }
            EnvelopeMember::Close | EnvelopeMember::Other(_) => {}
            EnvelopeMember::Cut => return Ok(Some(Finding::Cut)),
            EnvelopeMember::End(_) if input.peek()?.is_none() => return Ok(Some(Finding::Cut)),
            EnvelopeMember::End(_) | EnvelopeMember::Broken => return Ok(Some(Finding::Nothing)),
        }
        Ok(if is_call {
            Some(Finding::Call(std::mem::take(candidate).into_call(head)))
        } else if candidate.is_refuted {
            self.no_call_here()
        } else {
            None
        })
    }
}

impl CallCandidate {
    /// Holds the next member to R4, and says whether the object has closed as a bare call.
    fn closes_bare_call(&mut self, member: &EnvelopeMember, tools: &[Tool]) -> bool {
        let is_first = !self.has_members;
        self.has_members = true;
        self.is_refuted |= match member {
            EnvelopeMember::Name(name, _) => !is_offered(name, tools),
            EnvelopeMember::Other(key) => is_first && key != "type" && key != "id",
            _ => false,
        };
        let is_whole = !self.found.name.is_empty() && self.found.arguments_at.is_some();
        matches!(member, EnvelopeMember::Close) && is_whole && !self.is_refuted
    }

    fn into_call(self, head: &ObjectHead) -> Found {
        Found {
            syntax: head.arguments,
            envelope: Some(self.envelope),
            ..self.found
        }
    }
}

/// Whether a marker between two values means nothing there.
fn is_stray(hit: Hit) -> bool {
    hit.roles.has(Roles::CONTROL) && !hit.roles.has(Roles::ENDS_CALL) && !hit.is_prose
}

pub(super) fn is_offered(name: &str, tools: &[Tool]) -> bool {
    tools.iter().any(|tool| tool.name == name)
}
