//! Finding the next call in a block or a bare value: a head, or a JSON object, alone or in a list.

use std::ops::Range;

use super::envelope::{Envelope, Member};
use super::head;
use crate::arguments::{Ending, Reader};
use crate::cursor::{Cursor, Wait};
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
    pub(super) envelope: Option<Envelope>,
}

#[derive(Debug)]
pub(super) enum Finding {
    Call(Found),
    ListEnd,
    /// What is here cannot be a call.
    Nothing,
    /// The output ended while it still could have been one.
    Cut,
}

/// A marked call is found as soon as its name is. A bare one must be whole, and meet the rest of R4.
#[derive(Debug, Default)]
pub(super) struct Finder {
    is_bare: bool,
    in_list: bool,
    /// Where the list's first call must have begun by, until it has.
    lead_end: Option<usize>,
    entry: Entry,
}

#[derive(Debug, Default)]
enum Entry {
    #[default]
    Between,
    Object(Candidate),
    /// The arguments of a bare call, or with none a value that is no call.
    Value(Reader, Option<Found>),
}

#[derive(Debug, Default)]
struct Candidate {
    envelope: Envelope,
    found: Found,
    has_members: bool,
    /// It cannot be a bare call.
    is_refuted: bool,
}

type Progress = Result<Option<Finding>, Wait>;

impl Finder {
    pub(super) fn bare() -> Self {
        Self {
            is_bare: true,
            ..Self::default()
        }
    }

    pub(super) fn after_call(in_list: bool) -> Self {
        Self {
            in_list,
            ..Self::default()
        }
    }

    pub(super) fn in_list(&self) -> bool {
        self.in_list
    }

    /// Whether it has gone into a list or an object.
    pub(super) fn has_begun(&self) -> bool {
        self.in_list || !matches!(self.entry, Entry::Between)
    }

    pub(super) fn next(&mut self, input: &mut Cursor, tools: &[Tool]) -> Result<Finding, Wait> {
        loop {
            let progress = match &mut self.entry {
                Entry::Between => self.between(input, tools),
                Entry::Object(_) => self.object(input, tools),
                Entry::Value(reader, _) => reader
                    .skip(input)
                    .map(|ending| self.end_value(ending, input)),
            };
            match progress {
                Ok(Some(Finding::Call(found))) => {
                    (self.lead_end, self.entry) = (None, Entry::Between);
                    return Ok(Finding::Call(found));
                }
                _ if self.is_past_lead(input) => return Ok(Finding::Nothing),
                Ok(None) => {}
                Ok(Some(finding)) => return Ok(finding),
                Err(wait) => return Err(wait),
            }
        }
    }

    /// Whether a list has gone on too long without a call for one to be waited for.
    fn is_past_lead(&self, input: &Cursor) -> bool {
        let may_be_call = matches!(
            self.entry,
            Entry::Object(Candidate {
                is_refuted: false,
                ..
            }) | Entry::Value(_, Some(_))
        );
        !may_be_call && self.lead_end.is_some_and(|end| input.at >= end)
    }

    fn between(&mut self, input: &mut Cursor, tools: &[Tool]) -> Progress {
        let Some(byte) = input.peek()? else {
            return Ok(Some(Finding::Cut));
        };
        match input.marker()? {
            Some(hit)
                if hit.roles.has(Roles::CONTROL)
                    && !hit.roles.has(Roles::ENDS_CALL)
                    && !hit.is_prose =>
            {
                input.at = hit.end
            }
            _ if byte.is_ascii_whitespace() || byte == b',' && self.in_list => input.at += 1,
            None if byte == b'[' && !self.in_list => {
                (self.in_list, self.lead_end) = (true, Some(input.at + limits::LIST_LEAD));
                input.at += 1;
            }
            None if byte == b']' && self.in_list => {
                input.at += 1;
                return Ok(Some(if self.lead_end.is_none() {
                    Finding::ListEnd
                } else {
                    Finding::Nothing
                }));
            }
            None if byte == b'{' && self.object_head(input).is_some() => {
                input.at += 1;
                self.entry = Entry::Object(Candidate::default());
            }
            _ => return self.head(input, tools),
        }
        Ok(None)
    }

    fn object_head<'a>(&self, input: &Cursor<'a>) -> Option<&'a ObjectHead> {
        input
            .syntax
            .object
            .as_ref()
            .filter(|head| head.is_bare || !self.is_bare)
    }

    fn head(&mut self, input: &mut Cursor, tools: &[Tool]) -> Progress {
        let finding = if self.is_bare {
            head::read_bare(input, self.in_list, tools)?
        } else {
            head::read(input, tools)?
        };
        self.entry = match finding {
            Finding::Call(found) if self.is_bare => {
                let reader = Reader::new(&input.syntax.arguments[found.syntax]);
                Entry::Value(
                    reader,
                    Some(found).filter(|found| is_offered(&found.name, tools)),
                )
            }
            Finding::Nothing if self.in_list => Entry::Value(Reader::any_json(), None),
            finding => return Ok(Some(finding)),
        };
        Ok(None)
    }

    fn end_value(&mut self, ending: Ending, input: &Cursor) -> Option<Finding> {
        match (ending, std::mem::take(&mut self.entry)) {
            (Ending::Whole, Entry::Value(_, Some(found))) => Some(Finding::Call(found)),
            (Ending::Whole, _) if self.in_list => None,
            _ if input.is_at_end() => Some(Finding::Cut),
            _ => Some(Finding::Nothing),
        }
    }

    fn object(&mut self, input: &mut Cursor, tools: &[Tool]) -> Progress {
        let (Some(head), Entry::Object(candidate)) = (self.object_head(input), &mut self.entry)
        else {
            return Ok(Some(Finding::Nothing));
        };
        let member = candidate.envelope.next(input, head)?;
        let is_call = if self.is_bare {
            candidate.closes_bare_call(&member, tools)
        } else {
            matches!(member, Member::Name(..))
        };
        match member {
            Member::Name(name, span) => {
                (candidate.found.name, candidate.found.name_span) = (name, span)
            }
            Member::Arguments => candidate.found.arguments_at = Some(input.at),
            Member::Close if !is_call => {
                self.entry = Entry::Between;
                return Ok((!self.in_list).then_some(Finding::Nothing));
            }
            Member::Close | Member::Other(_) => {}
            Member::Cut => return Ok(Some(Finding::Cut)),
            Member::End(_) if input.peek()?.is_none() => return Ok(Some(Finding::Cut)),
            Member::End(_) | Member::Broken => return Ok(Some(Finding::Nothing)),
        }
        if is_call {
            let Candidate {
                envelope, found, ..
            } = std::mem::take(candidate);
            return Ok(Some(Finding::Call(Found {
                syntax: head.arguments,
                envelope: Some(envelope),
                ..found
            })));
        }
        Ok((candidate.is_refuted && !self.in_list).then_some(Finding::Nothing))
    }
}

impl Candidate {
    /// Holds the next member to R4, and says whether the object has closed as a bare call.
    fn closes_bare_call(&mut self, member: &Member, tools: &[Tool]) -> bool {
        let is_first = !std::mem::replace(&mut self.has_members, true);
        self.is_refuted |= match member {
            Member::Name(name, _) => !is_offered(name, tools),
            Member::Other(key) => is_first && key != "type" && key != "id",
            _ => false,
        };
        let is_whole = !self.found.name.is_empty() && self.found.arguments_at.is_some();
        matches!(member, Member::Close) && is_whole && !self.is_refuted
    }
}

pub(super) fn is_offered(name: &str, tools: &[Tool]) -> bool {
    tools.iter().any(|tool| tool.name == name)
}
