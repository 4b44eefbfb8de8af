//! A format as the decoder reads it: flat lists of markers and heads.
//!
//! Reading is more lenient than writing. Any of a format's openers may lead to any of its heads, and a list of calls
//! is read wherever one call is.

use std::sync::Arc;

use super::matcher::{Matcher, agree};
use super::roles::Roles;

#[derive(Debug, Default)]
pub(crate) struct Syntax {
    /// The heaviest first.
    pub(crate) markers: Vec<Marker>,
    /// Heads that spell out the name between literals.
    pub(crate) heads: Vec<Head>,
    /// The head that is a JSON object, if calls can be one.
    pub(crate) object: Option<ObjectHead>,
    /// The argument syntax of each way to write calls, which heads refer to by index.
    pub(crate) arguments: Vec<ArgumentSyntax>,
    pub(crate) headers: Option<Headers>,
    /// The text, as it is written, that each opener and each head which needs no opener begins with.
    pub(crate) call_openers: Vec<String>,
    /// The whitespace that comes before every answer.
    pub(crate) padding: String,
    /// The text that each marker and tag begins with.
    pub(crate) leads: Vec<String>,
    pub(crate) lead_bytes: ByteSet,
}

#[derive(Debug)]
pub(crate) struct Marker {
    pub(crate) matcher: Matcher,
    pub(crate) roles: Roles,
    /// The role of the marker that closes what this one opens.
    pub(crate) closer: Roles,
    pub(crate) is_prose: bool,
}

#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) matcher: Matcher,
    pub(crate) arguments: usize,
    /// [`Roles::CALL_CLOSE`] if a marker follows the arguments.
    pub(crate) closer: Roles,
    pub(crate) bareness: Bareness,
}

/// Where a head needs no opener, at the start of the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bareness {
    Never,
    InList,
    Anywhere,
}

#[derive(Debug)]
pub(crate) struct ObjectHead {
    /// Empty if the name is itself the key of the arguments.
    pub(crate) name_keys: Vec<String>,
    pub(crate) arguments_keys: Vec<String>,
    pub(crate) arguments: usize,
    pub(crate) is_bare: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum ArgumentSyntax {
    Json,
    Python,
    BareKeys(Arc<Quote>),
    Tags(Arc<Tags>),
}

/// The markers around a string that has no escapes.
#[derive(Debug)]
pub(crate) struct Quote {
    pub(crate) open: Matcher,
    pub(crate) close: Matcher,
}

#[derive(Debug)]
pub(crate) struct Tags {
    pub(crate) openers: Vec<Matcher>,
    pub(crate) closer: Matcher,
    /// The whitespace before and after each value that is not part of it.
    pub(crate) padding: (String, String),
    pub(crate) quote: Option<Quote>,
    /// The tag of an array's entries, where values nest as tags.
    pub(crate) item: Option<String>,
    /// The markers that close a call, innermost first.
    pub(crate) call_closers: Vec<Roles>,
}

#[derive(Debug)]
pub(crate) struct Headers {
    pub(crate) starts: Vec<Matcher>,
    pub(crate) recipients: Vec<Matcher>,
    pub(crate) reasoning_labels: Vec<Matcher>,
    pub(crate) content_labels: Vec<Matcher>,
    /// No marker ends a header; its line's end does.
    pub(crate) is_line: bool,
}

#[derive(Debug)]
pub(crate) struct ByteSet([bool; 256]);

impl ByteSet {
    #[inline]
    pub(crate) fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// The first bytes of these texts.
    pub(crate) fn of_first(texts: &[String]) -> Self {
        texts
            .iter()
            .filter_map(|text| text.bytes().next())
            .collect()
    }
}

impl FromIterator<u8> for ByteSet {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Self {
        let mut set = Self::default();
        for byte in bytes {
            set.0[usize::from(byte)] = true;
        }
        set
    }
}

impl Default for ByteSet {
    fn default() -> Self {
        Self([false; 256])
    }
}

impl Syntax {
    pub(crate) fn has_bare_calls(&self) -> bool {
        self.object.as_ref().is_some_and(|object| object.is_bare)
            || self
                .heads
                .iter()
                .any(|head| head.bareness != Bareness::Never)
    }

    /// Whether a marker or tag could begin anywhere in `text`, whatever follows it.
    pub(crate) fn may_start_marker(&self, text: &[u8]) -> bool {
        let agrees = |at: usize| {
            self.leads
                .iter()
                .any(|lead| agree(&text[at..], lead.as_bytes()))
        };
        (0..text.len()).any(|at| self.lead_bytes.has(text[at]) && agrees(at))
    }
}
