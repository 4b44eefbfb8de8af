//! Knows the tools and the messages of earlier requests by their bytes, so that a turn parses only what is new.

use std::ops::Range;
use std::sync::Arc;

use tokenweir_types::{Message, Role};

use super::body::{count_values, parse_scanned, scan, without_bom};
use super::{DeclaredTools, Fields};
use crate::Result;
use crate::known::ApiName;

/// To parse a shorter part takes no longer than to look it up.
const MIN_PART_BYTES: usize = 96;
const MAX_COPIED_FOR_A_KNOWN_BYTE: usize = 8;
const NULL: &[u8] = b"null";
/// A larger part is not even copied, as it would push many conversations out.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// What a string takes beyond its text, with its share of what holds it.
const BYTES_FOR_A_VALUE: usize = 128;
/// A tool's schema is held for the template, for the decoder, and to compare it.
const TOOL_COPIES: usize = 3;

/// A server's memory of what one key has sent.
#[doc(hidden)]
pub trait PartMemory {
    /// What was [inserted](Self::insert) for just these bytes.
    fn get(&self, kind: PartKind, json: &[u8]) -> Option<KnownPart>;
    /// Offers a part to keep.
    fn insert(&self, kind: PartKind, json: &[u8], part: KnownPart);
}

/// The same bytes can mean something else in another API or place.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartKind {
    api: ApiName,
    is_tools: bool,
}

/// What a part of a body was read as.
#[doc(hidden)]
#[derive(Clone)]
pub struct KnownPart {
    content: PartContent,
    bytes: usize,
}

#[derive(Clone)]
enum PartContent {
    Tools(Arc<DeclaredTools>),
    Entry(Arc<ReadEntry>),
}

/// An entry of `messages` that does nothing but add these messages.
pub(crate) struct ReadEntry {
    /// That of the entry. Its results have their own.
    pub(crate) role: Role,
    pub(crate) messages: Vec<Message>,
}

impl KnownPart {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// The parts of one body.
#[derive(Default)]
pub(crate) struct Recall<'a> {
    memory: Option<(&'a dyn PartMemory, ApiName)>,
    tools: BodyPart<'a>,
    messages: Vec<BodyPart<'a>>,
}

#[derive(Default)]
enum BodyPart<'a> {
    Known(PartContent),
    New(&'a [u8]),
    #[default]
    NotWorthKeeping,
}

impl<'a> Recall<'a> {
    /// Parses a body, with null in the place of each part that is known.
    pub(crate) fn parse(
        body: &'a [u8],
        api: ApiName,
        memory: Option<&'a dyn PartMemory>,
    ) -> Result<(Fields, Self)> {
        let body = without_bom(body);
        let layout = scan(body)?;
        let Some(memory) = memory else {
            return Ok((parse_scanned(body)?, Self::default()));
        };
        let mut known_places = Vec::new();
        let mut look_up = |place: Range<usize>, is_tools| {
            let json = &body[place.clone()];
            if json.len() < MIN_PART_BYTES {
                return BodyPart::NotWorthKeeping;
            }
            let Some(part) = memory.get(PartKind { api, is_tools }, json) else {
                return BodyPart::New(json);
            };
            known_places.push(place);
            BodyPart::Known(part.content)
        };
        let tools = layout.tools.map(|place| look_up(place, true));
        let messages = layout.messages.into_iter();
        let mut recall = Self {
            memory: Some((memory, api)),
            tools: tools.unwrap_or_default(),
            messages: messages.map(|place| look_up(place, false)).collect(),
        };
        let Some(rest) = without_known(body, known_places) else {
            recall.forget_known();
            return Ok((parse_scanned(body)?, recall));
        };
        match parse_scanned(&rest) {
            Ok(fields) => Ok((fields, recall)),
            // The error must give a place in the body as it was sent.
            Err(_) => Ok((parse_scanned(body)?, Self::default())),
        }
    }

    fn forget_known(&mut self) {
        for part in self.messages.iter_mut().chain([&mut self.tools]) {
            if matches!(part, BodyPart::Known(_)) {
                *part = BodyPart::NotWorthKeeping;
            }
        }
    }

    /// The request's `tools`, which `read` reads unless they are known.
    pub(crate) fn tools(
        &self,
        read: impl FnOnce() -> Result<DeclaredTools>,
    ) -> Result<DeclaredTools> {
        let json = match &self.tools {
            BodyPart::Known(PartContent::Tools(known)) => return Ok(DeclaredTools::clone(known)),
            BodyPart::New(json) => json,
            _ => return read(),
        };
        let mut tools = read()?;
        let bytes = TOOL_COPIES * (json.len() + BYTES_FOR_A_VALUE * count_values(json));
        if bytes <= MAX_KEPT_BYTES {
            tools.toolbox.prepare_for_copies();
            let content = PartContent::Tools(Arc::new(tools.clone()));
            self.insert(true, json, KnownPart { content, bytes });
        }
        Ok(tools)
    }

    /// What the entry of `messages` at this index was read as, if it is known. The body has null for it then.
    pub(crate) fn entry(&self, index: usize) -> Option<&ReadEntry> {
        match self.messages.get(index)? {
            BodyPart::Known(PartContent::Entry(known)) => Some(known),
            _ => None,
        }
    }

    /// Keeps what an entry was read as, unless it has media, which are large. That must be all that it does, and must not depend on the rest of the request.
    pub(crate) fn remember_entry(&self, index: usize, role: Role, messages: &[Message]) {
        let Some(BodyPart::New(json)) = self.messages.get(index) else {
            return;
        };
        let count_strings = |message: &Message| 2 + message.content.len() + message.calls.len();
        let strings: usize = messages.iter().map(count_strings).sum();
        let bytes = json.len() + BYTES_FOR_A_VALUE * strings;
        let has_media = messages.iter().any(|message| !message.media.is_empty());
        if bytes <= MAX_KEPT_BYTES && !has_media {
            let messages = messages.to_vec();
            let content = PartContent::Entry(Arc::new(ReadEntry { role, messages }));
            self.insert(false, json, KnownPart { content, bytes });
        }
    }

    fn insert(&self, is_tools: bool, json: &[u8], part: KnownPart) {
        if let Some((memory, api)) = self.memory {
            memory.insert(PartKind { api, is_tools }, json, part);
        }
    }
}

/// A copy of a body with null in these places. There is none if it would cost more than it spares, as beside images.
fn without_known(body: &[u8], mut places: Vec<Range<usize>>) -> Option<Vec<u8>> {
    let known_bytes: usize = places.iter().map(Range::len).sum();
    let other_bytes = body.len() - known_bytes;
    if other_bytes > MAX_COPIED_FOR_A_KNOWN_BYTE * known_bytes {
        return None;
    }
    places.sort_by_key(|place| place.start);
    let mut rest = Vec::with_capacity(other_bytes + NULL.len() * places.len());
    let mut copied = 0;
    for place in places {
        rest.extend_from_slice(&body[copied..place.start]);
        rest.extend_from_slice(NULL);
        copied = place.end;
    }
    rest.extend_from_slice(&body[copied..]);
    Some(rest)
}
