//! The JSON object that holds a call's name and arguments, read a member at a time.

use std::ops::Range;

use crate::Finish;
use crate::arguments::strings::short_string;
use crate::arguments::{
    ArgumentDraft, ArgumentReader, ArgumentsEnd, Next, may_be_arguments, next_outside_string,
};
use crate::cursor::{Cursor, Wait};
use crate::format::syntax::ObjectHead;

#[derive(Debug, Default)]
pub(super) struct CallEnvelope {
    has_name: bool,
    has_arguments: bool,
    /// The reader of a value that is being passed over.
    skipping: Option<ArgumentReader>,
}

#[derive(Debug)]
pub(super) enum EnvelopeMember {
    Name(String, Range<usize>),
    /// The cursor is at their value.
    Arguments,
    /// The cursor is at the value of this key.
    Other(String),
    /// The object has closed.
    Close,
    /// A marker, or the end of its list or of the output, came between two members.
    End(Finish),
    /// The output ended inside a member.
    Cut,
    /// The text at the cursor is not JSON.
    Broken,
}

impl CallEnvelope {
    /// One whose name is known from elsewhere.
    pub(super) fn named() -> Self {
        Self {
            has_name: true,
            ..Self::default()
        }
    }

    /// One whose arguments the caller reads, and that goes on after them.
    pub(super) fn past_name_and_arguments() -> Self {
        Self {
            has_arguments: true,
            ..Self::named()
        }
    }

    pub(super) fn next(
        &mut self,
        input: &mut Cursor,
        head: &ObjectHead,
    ) -> Result<EnvelopeMember, Wait> {
        if let Some(reader) = &mut self.skipping {
            let ending = reader.skip(input)?;
            self.skipping = None;
            match ending {
                ArgumentsEnd::Whole => {}
                _ if input.is_at_end() => return Ok(EnvelopeMember::Cut),
                _ => return Ok(EnvelopeMember::Broken),
            }
        }
        if self.has_name && !self.has_arguments && head.name_keys.is_empty() {
            return Ok(self.arguments(input, head));
        }
        // A key is read again as each of its tokens comes, so its quote gets a short way.
        while input.peek()? != Some(b'"') || input.marker()?.is_some() {
            match next_outside_string(input, &mut ArgumentDraft::default())? {
                Next::End(finish) => return Ok(EnvelopeMember::End(finish)),
                Next::Byte(b']') => return Ok(EnvelopeMember::End(Finish::Stop)),
                Next::Stray => {}
                Next::Byte(byte) if byte == b',' || byte.is_ascii_whitespace() => input.at += 1,
                Next::Byte(b'}') => {
                    input.at += 1;
                    return Ok(EnvelopeMember::Close);
                }
                Next::Byte(_) => break,
            }
        }
        let mut ahead = *input;
        let Some(member) = self.member(&mut ahead, head)? else {
            return Ok(if ahead.peek()?.is_none() {
                EnvelopeMember::Cut
            } else {
                EnvelopeMember::Broken
            });
        };
        *input = ahead;
        Ok(member)
    }

    fn member(
        &mut self,
        input: &mut Cursor,
        head: &ObjectHead,
    ) -> Result<Option<EnvelopeMember>, Wait> {
        let key_start = input.at;
        let Some(key) = short_string(input)? else {
            return Ok(None);
        };
        let key_span = key_start..input.at;
        let is_among = |keys: &[String]| keys.iter().any(|known| *known == key);
        if !input.eat(":")? {
            *input = input.past_gap()?;
            if !input.eat(":")? {
                return Ok(None);
            }
        }
        if !self.has_name && head.name_keys.is_empty() {
            // Only arguments after it show that a key is a name.
            return Ok(may_be_arguments(*input)?.then(|| self.name(key.into(), key_span)));
        }
        if !self.has_name && is_among(&head.name_keys) {
            *input = input.past_gap()?;
            let start = input.at;
            match short_string(input)?.filter(|name| !name.is_empty()) {
                Some(name) => return Ok(Some(self.name(name.into(), start..input.at))),
                None => input.at = start,
            }
        }
        if !self.has_arguments && is_among(&head.arguments_keys) {
            return Ok(Some(self.arguments(input, head)));
        }
        self.skipping = Some(ArgumentReader::any_json());
        Ok(Some(EnvelopeMember::Other(key.into())))
    }

    fn name(&mut self, name: String, span: Range<usize>) -> EnvelopeMember {
        self.has_name = true;
        EnvelopeMember::Name(name, span)
    }

    fn arguments(&mut self, input: &Cursor, head: &ObjectHead) -> EnvelopeMember {
        self.has_arguments = true;
        self.skipping = Some(ArgumentReader::new(&input.syntax.arguments[head.arguments]));
        EnvelopeMember::Arguments
    }
}
