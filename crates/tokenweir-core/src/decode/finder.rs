//! Finding the next call in a block or a bare value: a head, or a JSON object, alone or in a list.
//!
//! In `[1, {"name": "ping"}]` the finder enters the list, skips the `1`, and reads the object a member at a time. A
//! marked call is found as soon as its name is. A bare one must be whole, and meet the rest of R4.

use std::ops::Range;

use super::envelope::{CallEnvelope, EnvelopeMember};
use super::{head, slips};
use crate::arguments::{ArgumentReader, ArgumentsEnd};
use crate::cursor::{Cursor, Hit, Wait};
use crate::format::roles::Roles;
use crate::format::syntax::{Bareness, ObjectHead};
use crate::{Mend, Tool, limits};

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
    /// Its head stops short, after the name.
    pub(super) is_partial: bool,
    pub(super) mend: Option<Mend>,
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
    /// Calls after a marker, whose heads may have a slip (R9).
    #[default]
    Marked,
    /// Calls after a marker that is in doubt itself, whose heads must be sound.
    Exact,
    Bare,
    /// Whole calls of any kind, with nothing between them.
    Unopened,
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
    /// Where the object that is being read began.
    object_start: usize,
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
    /// After an object that named no offered tool, and came to this. It may be a call with a slip.
    Doubting(Option<Finding>),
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

    pub(super) fn exact() -> Self {
        Self {
            sought: Sought::Exact,
            ..Self::default()
        }
    }

    pub(super) fn unopened() -> Self {
        Self {
            sought: Sought::Unopened,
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
            FinderState::Object(_) => {
                let mut finding = self.next_member(input, tools)?;
                if let Some(Finding::Call(found)) = &mut finding
                    && input.syntax.object.is_none()
                {
                    // An object is foreign to this format, so only an offered name makes it a call.
                    found.mend = Some(Mend::JsonCall);
                    if !is_offered(&found.name, tools) {
                        finding = Some(Finding::Nothing);
                    }
                }
                Ok(self.unless_doubtful(finding, tools))
            }
            FinderState::Doubting(finding) => {
                let mended = mend_head(self.object_start, input, tools)?;
                let finding = mended.or(finding.take());
                if finding.is_none() {
                    self.state = FinderState::Between;
                }
                Ok(finding)
            }
            FinderState::BareArguments(reader, _) | FinderState::Skipping(reader) => {
                let end = reader.skip(input)?;
                Ok(self.end_value(end, input))
            }
        }
    }

    /// Holds back what came of an object that has ended without the name of an offered tool.
    fn unless_doubtful(&mut self, finding: Option<Finding>, tools: &[Tool]) -> Option<Finding> {
        let goes_on = finding.is_none() && matches!(self.state, FinderState::Object(_));
        let is_sound =
            matches!(&finding, Some(Finding::Call(found)) if is_offered(&found.name, tools));
        if goes_on || is_sound || self.sought != Sought::Marked {
            return finding;
        }
        self.state = FinderState::Doubting(finding);
        None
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
            FinderState::BareArguments(..) | FinderState::Doubting(_) => true,
            FinderState::Between | FinderState::Skipping(_) => false,
        };
        input.at >= deadline && !may_be_in_call
    }

    /// What a value that is no call means: a list goes on to its next entry, and any other search ends.
    fn no_call_here(&self) -> Option<Finding> {
        (!self.skips_other_values()).then_some(Finding::Nothing)
    }

    fn skips_other_values(&self) -> bool {
        self.in_list() && self.sought != Sought::Unopened
    }

    fn between(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        let Some(byte) = input.peek()? else {
            return Ok(Some(Finding::Cut));
        };
        let is_separator = byte.is_ascii_whitespace() || byte == b',' && self.in_list();
        match (input.marker()?, byte) {
            _ if input.is_at_any(input.context.odd_names.iter().map(String::as_str))? => {
                return self.head(input, tools);
            }
            (Some(hit), _) if is_stray(hit) => {
                // A special token that is part of a tag may be all that is sound of a head.
                if self.sought == Sought::Marked
                    && let Some(mended) = mend_head(input.at, input, tools)?
                {
                    return Ok(Some(mended));
                }
                input.at = hit.end;
            }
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
                self.object_start = input.at;
                input.at += 1;
                self.state = FinderState::Object(CallCandidate::default());
            }
            _ => return self.head(input, tools),
        }
        Ok(None)
    }

    fn object_head<'a>(&self, input: &Cursor<'a>) -> Option<&'a ObjectHead> {
        let Some(head) = &input.syntax.object else {
            return input
                .spellings()
                .json_call
                .as_ref()
                .filter(|_| self.sought == Sought::Marked && input.context.mends_slips);
        };
        (head.is_bare || self.sought != Sought::Bare).then_some(head)
    }

    fn head(&mut self, input: &mut Cursor, tools: &[Tool]) -> MaybeFinding {
        let finding = match self.sought {
            Sought::Marked => read_or_mend_head(input, tools)?,
            Sought::Exact => head::read(input, tools)?,
            Sought::Bare => head::read_bare(input, self.in_list(), |head| head.bareness, tools)?,
            Sought::Unopened => head::read_bare(input, false, |_| Bareness::Anywhere, tools)?,
        };
        self.state = match finding {
            Finding::Call(found) if matches!(self.sought, Sought::Bare | Sought::Unopened) => {
                let reader = ArgumentReader::new(&input.syntax.arguments[found.syntax]);
                if is_offered(&found.name, tools) {
                    FinderState::BareArguments(reader, found)
                } else {
                    FinderState::Skipping(reader)
                }
            }
            Finding::Nothing if self.skips_other_values() => {
                FinderState::Skipping(ArgumentReader::any_json())
            }
            finding => return Ok(Some(finding)),
        };
        Ok(None)
    }

    fn end_value(&mut self, end: ArgumentsEnd, input: &Cursor) -> Option<Finding> {
        match (end, std::mem::take(&mut self.state)) {
            (ArgumentsEnd::Whole, FinderState::BareArguments(_, found)) => {
                Some(Finding::Call(found))
            }
            (ArgumentsEnd::Whole, _) if self.skips_other_values() => None,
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
            Sought::Bare | Sought::Unopened => candidate.closes_bare_call(&member, tools),
            Sought::Marked | Sought::Exact => matches!(member, EnvelopeMember::Name(..)),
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

/// Moves past the head here. If it is not sound, or names no offered tool, one with a slip comes first.
fn read_or_mend_head(input: &mut Cursor, tools: &[Tool]) -> Result<Finding, Wait> {
    let mut ahead = *input;
    let finding = head::read(&mut ahead, tools)?;
    let is_sound = matches!(&finding, Finding::Call(found) if !found.is_partial && is_offered(&found.name, tools));
    if !is_sound && let Some(mended) = mend_head(input.at, input, tools)? {
        return Ok(mended);
    }
    *input = ahead;
    Ok(finding)
}

/// Moves past the head at `start`, if it is one but for a slip.
fn mend_head(start: usize, input: &mut Cursor, tools: &[Tool]) -> Result<Option<Finding>, Wait> {
    Ok(
        slips::head(input.moved_to(start), tools)?.map(|(found, end)| {
            input.at = end;
            Finding::Call(found)
        }),
    )
}

/// Whether a marker between two values means nothing there.
fn is_stray(hit: Hit) -> bool {
    hit.roles.has(Roles::CONTROL) && !hit.roles.has(Roles::ENDS_CALL) && !hit.is_prose
}

pub(super) fn is_offered(name: &str, tools: &[Tool]) -> bool {
    tools.iter().any(|tool| tool.name == name)
}
