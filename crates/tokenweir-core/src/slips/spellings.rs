//! A format's patterns as spellings, and the quick test that keeps ordinary text away from them.

use super::spelling::{SpelledAtom, SpelledPattern, SpelledUnit};
use crate::Format;
use crate::cursor::{Cursor, Wait};
use crate::format::matcher::{Matcher, agree};
use crate::format::pattern::{Hole, leading_literal};
use crate::format::roles::Roles;
use crate::format::spec::{CallSpec, FormatSpec};
use crate::format::syntax::{ByteSet, Marker, ObjectHead, Syntax};

/// Text resembles a marker if no more than one of this many bytes is foreign to the format's markers.
const TELLING_BYTES: usize = 6;

#[derive(Debug, Default)]
pub(crate) struct Spellings {
    /// The markers that have a role in reasoning or content, each with its index among the format's.
    pub(crate) markers: Vec<(SpelledPattern, usize)>,
    pub(crate) heads: Vec<HeadSpelling>,
    /// An envelope from its name's closing quote to its arguments.
    pub(crate) before_arguments: Vec<SpelledPattern>,
    /// An envelope from its arguments on.
    pub(crate) after_arguments: Vec<SpelledPattern>,
    pub(crate) recipients: Vec<SpelledPattern>,
    /// Those of the format's tags for arguments, if it has any.
    pub(crate) tags: TagSpellings,
    /// The markers that open a string.
    pub(crate) quote_openers: Vec<SpelledPattern>,
    /// The object that models write in place of their format's own call, where that is none.
    pub(crate) json_call: Option<ObjectHead>,
    /// A marker ends its calls.
    pub(crate) has_closer: bool,
    /// The keys that an envelope has for itself.
    pub(crate) envelope_keys: Vec<String>,
    /// How a marker or head begins that has lost its own beginning.
    pub(crate) beginnings: Vec<String>,
    /// What can be stray, or stand for another marker, besides the markers that have roles. The longest first.
    pub(super) markup: Vec<Matcher>,
    marker_bytes: ByteSet,
    first_bytes: ByteSet,
    text_stops: ByteSet,
    value_stops: ByteSet,
}

#[derive(Debug)]
pub(crate) struct HeadSpelling {
    pub(crate) spelling: SpelledPattern,
    /// The index of its arguments' syntax.
    pub(crate) arguments: usize,
    pub(crate) closer: Roles,
    /// It is the start of a JSON object.
    pub(crate) is_envelope: bool,
}

#[derive(Debug, Default)]
pub(crate) struct TagSpellings {
    pub(crate) openers: Vec<SpelledPattern>,
    pub(crate) closers: Vec<SpelledPattern>,
    /// The markers that follow a call's last argument.
    pub(crate) call_ends: Vec<SpelledPattern>,

    /// The marker that ends an opener, such as `<arg_value>`.
    pub(crate) opener_end: Option<Matcher>,
    /// How a closer begins that has lost its first character, or has it second.
    pub(crate) closer_remains: Vec<String>,
    /// The letters of the closer, in threes.
    pub(crate) closer_syllables: Vec<String>,
    /// Each argument begins a line.
    pub(crate) breaks_lines: bool,
}

impl Spellings {
    pub(crate) fn new(format: &Format) -> Self {
        let (spec, syntax) = (format.spec(), format.syntax());
        let mut all = Self {
            envelope_keys: ["id", "type", "name"].map(str::to_owned).into(),
            ..Self::default()
        };
        all.add_markers(spec, syntax);
        for (index, calls) in spec.calls.iter().enumerate() {
            all.add_heads(calls, index, syntax);
            let openers = calls.quote.iter().map(|quote| Hole::Text.split(quote).0);
            all.quote_openers.extend(openers.map(SpelledPattern::new));
        }
        if syntax.object.is_none() && spec.messages.is_none() && !spec.calls.is_empty() {
            all.json_call = Some(ObjectHead {
                name_keys: vec!["name".to_owned()],
                arguments_keys: ["arguments", "parameters"].map(str::to_owned).into(),
                arguments: 0,
                is_bare: false,
            });
        }
        if let Some(calls) = spec.calls.iter().find(|calls| !calls.argument.is_empty()) {
            all.tags = TagSpellings::new(calls);
        }
        let recipients = spec
            .messages
            .iter()
            .flat_map(|messages| &messages.recipient);
        let named = recipients.filter(|pattern| Hole::Name.is_in(pattern));
        all.recipients = named.map(|pattern| SpelledPattern::new(pattern)).collect();
        let closes = |marker: &Marker| {
            marker
                .roles
                .has(Roles::WRAPPER_CLOSE | Roles::SECTION_CLOSE)
        };
        all.has_closer = spec.messages.is_none() && syntax.markers.iter().any(closes);
        all.index(syntax);
        all
    }

    fn add_markers(&mut self, spec: &FormatSpec, syntax: &Syntax) {
        let mut sides = Vec::new();
        if spec.messages.is_none() {
            let blocks = spec.reasoning.iter().chain(&spec.content);
            sides.extend(blocks.flat_map(|block| <[_; 2]>::from(Hole::Text.split(block))));
            // A turn token cannot be misspelled, but one that is made of several can lose one.
            let tokens = spec.turn_tokens.iter().map(String::as_str);
            sides.extend(tokens.filter(|token| SpelledPattern::new(token).marker_count() > 1));
        }
        for calls in &spec.calls {
            sides.extend(
                calls
                    .section
                    .iter()
                    .flat_map(|section| section_sides(section)),
            );
            sides.extend(
                calls
                    .wrapper
                    .iter()
                    .flat_map(|wrapper| <[_; 2]>::from(Hole::Call.split(wrapper))),
            );
            sides.extend(calls.call.iter().map(|call| Hole::Arguments.split(call).1));
        }
        for side in sides {
            let matcher = Matcher::new(side);
            let mut markers = syntax.markers.iter();
            let index = markers
                .position(|marker| Some(&marker.matcher) == matcher.as_ref() && !marker.is_prose);
            if let Some(index) =
                index.filter(|&index| self.markers.iter().all(|known| known.1 != index))
            {
                self.markers.push((SpelledPattern::new(side), index));
            }
        }
    }

    fn add_heads(&mut self, calls: &CallSpec, arguments: usize, syntax: &Syntax) {
        for call in calls.call.iter().filter(|call| Hole::Name.is_in(call)) {
            if let (Some(object), Some(head)) = (calls.object_text(call), &syntax.object) {
                self.envelope_keys.extend(head.name_keys.iter().cloned());
                self.add_envelope(object, head.arguments, &head.arguments_keys);
                continue;
            }
            let (head, close) = Hole::Arguments.split(call);
            let has_closer = !leading_literal(close).is_empty();
            self.heads.push(HeadSpelling {
                spelling: SpelledPattern::new(head),
                arguments,
                closer: if has_closer {
                    Roles::CALL_CLOSE
                } else {
                    Roles::NONE
                },
                is_envelope: false,
            });
        }
    }

    /// Adds the pattern of an object, once with each of the keys that its arguments may have.
    fn add_envelope(&mut self, object: &str, arguments: usize, keys: &[String]) {
        let (before, after) = Hole::Arguments.split(object);
        if !Hole::Name.is_in(before) {
            return;
        }
        let mut variants = vec![before.to_owned()];
        if let Some(own) = keys
            .iter()
            .find(|key| before.contains(key.as_str()) && !Hole::Name.is_in(key))
        {
            variants.extend(keys.iter().map(|key| before.replace(own, key)));
        }
        for variant in variants {
            let spelling = SpelledPattern::new(&variant);
            if self.heads.iter().any(|known| known.spelling == spelling) {
                continue;
            }
            let after_name = Hole::Name.split(&variant).1;
            self.before_arguments.push(SpelledPattern::new(
                after_name.trim_start_matches(['"', '\'']),
            ));
            self.heads.push(HeadSpelling {
                spelling,
                arguments,
                closer: Roles::NONE,
                is_envelope: true,
            });
        }
        self.after_arguments.push(SpelledPattern::new(after));
    }

    /// Works out the tables that are derived from the spellings.
    fn index(&mut self, syntax: &Syntax) {
        let heads = self
            .heads
            .iter()
            .filter(|head| !head.is_envelope)
            .map(|head| &head.spelling);
        let outer = Vec::from_iter(self.markers.iter().map(|marker| &marker.0).chain(heads));
        let inner = self.tags.openers.iter().chain(&self.tags.closers);
        let units = outer
            .iter()
            .copied()
            .chain(inner)
            .flat_map(|spelling| &spelling.units);
        let markers = Vec::from_iter(units.filter(|unit| unit.is_marker()));

        for unit in &markers {
            let pattern = match unit.evidence_index() {
                Some(index) if index > 1 => leading_literal(&unit.source),
                _ => &unit.source,
            };
            let is_new = |matcher: &Matcher| pattern.len() > 1 && !self.markup.contains(matcher);
            self.markup.extend(Matcher::new(pattern).filter(is_new));
        }
        self.markup
            .sort_by_key(|matcher| std::cmp::Reverse(matcher.weight()));
        self.beginnings = outer.into_iter().flat_map(beginnings).collect();
        self.beginnings.sort();
        self.beginnings.dedup();

        let first_bytes = || markers.iter().map(|unit| unit.source.as_bytes()[0]);
        let first_of = |text: &String| text.as_bytes()[0];
        let text_stops = || first_bytes().chain(syntax.leads.iter().map(first_of));
        self.marker_bytes = markers.iter().flat_map(|unit| bytes_of(unit)).collect();
        self.first_bytes = first_bytes().collect();
        self.text_stops = text_stops().collect();
        self.value_stops = text_stops()
            .chain(self.tags.closer_remains.iter().map(first_of))
            .collect();
    }

    /// Whether an envelope goes on after its arguments.
    pub(crate) fn has_members_after_arguments(&self) -> bool {
        self.after_arguments
            .iter()
            .any(|spelling| spelling.char_count() > 1)
    }

    /// Whether a marker could begin with this byte, be it whole or garbled.
    #[inline]
    pub(crate) fn stops_text(&self, byte: u8) -> bool {
        self.text_stops.has(byte)
    }

    /// The same in a raw value, where the remains of its closer count too.
    #[inline]
    pub(crate) fn stops_value(&self, byte: u8) -> bool {
        self.value_stops.has(byte)
    }

    /// Whether the text at `input` is enough like a marker for a search to be worth its cost.
    #[inline]
    pub(crate) fn resembles_marker(&self, input: Cursor) -> Result<bool, Wait> {
        match self.resemblance(input.rest().as_bytes()) {
            Some(resembles) => Ok(resembles),
            None => input.finish().map(|_| true),
        }
    }

    /// Whether a garbled marker could begin anywhere in `text`, whatever follows it.
    pub(crate) fn may_start_marker(&self, text: &[u8]) -> bool {
        (0..text.len()).any(|at| self.resemblance(&text[at..]) != Some(false))
    }

    /// The same for what may be left of a raw value's closer.
    pub(crate) fn may_start_remains(&self, text: &[u8]) -> bool {
        let agrees = |at: usize| {
            self.tags
                .closer_remains
                .iter()
                .any(|remains| agree(&text[at..], remains.as_bytes()))
        };
        (0..text.len()).any(|at| self.stops_value(text[at]) && agrees(at))
    }

    /// `None` if `text` is too short to tell.
    #[inline]
    fn resemblance(&self, text: &[u8]) -> Option<bool> {
        if !self.first_bytes.has(*text.first()?) || text.get(1).is_some_and(u8::is_ascii_whitespace)
        {
            return Some(false);
        }
        let mut foreign = 0;
        for &byte in text.iter().take(TELLING_BYTES) {
            foreign += usize::from(!self.marker_bytes.has(byte.to_ascii_lowercase()));
            if foreign > 1 {
                return Some(false);
            }
        }
        (text.len() >= TELLING_BYTES).then_some(true)
    }
}

impl TagSpellings {
    fn new(calls: &CallSpec) -> Self {
        let opener = |argument: &String| SpelledPattern::new(Hole::Value.split(argument).0);
        let openers = Vec::from_iter(calls.argument.iter().map(opener));
        let (open, close) = Hole::Value.split(calls.argument.or(""));
        let call_end = [
            Hole::Arguments.split(calls.call.or("")).1,
            Hole::Call.split(calls.wrapper.or("")).1,
        ]
        .concat();
        let call_end = if call_end.trim().is_empty() {
            Hole::Call.split(calls.message.or("")).1.to_owned()
        } else {
            call_end
        };
        let section_end = [&call_end, section_sides(calls.section.or(""))[1]].concat();
        let closer = Vec::from_iter(leading_literal(close).chars());
        let mut closer_remains = Vec::new();
        if let [first, second, _, _, ..] = closer[..] {
            closer_remains.push(String::from_iter(closer[1..].iter().take(TELLING_BYTES)));
            closer_remains.push(String::from_iter([second, first, closer[2]]));
        }
        let syllables = closer
            .windows(3)
            .filter(|three| three.iter().all(|c| c.is_alphabetic()));
        let last_unit = openers.first().and_then(|opener| opener.units.last());
        Self {
            opener_end: last_unit.and_then(|unit| Matcher::new(&unit.source)),
            openers,
            closers: vec![SpelledPattern::of_closer(close)],
            call_ends: [call_end, section_end]
                .iter()
                .map(|end| SpelledPattern::new(end))
                .filter(|end| end.unit_count() > 0)
                .collect(),

            closer_remains,
            closer_syllables: syllables
                .map(|three| String::from_iter(three).to_lowercase())
                .collect(),
            breaks_lines: close.contains('\n') || open.starts_with('\n'),
        }
    }
}

/// The markers around a section, less the brackets of its list.
fn section_sides(section: &str) -> [&str; 2] {
    let (open, close) = Hole::Calls.split(section);
    let outside_brackets = Option::zip(
        open.trim_end().strip_suffix('['),
        close.trim_start().strip_prefix(']'),
    );
    outside_brackets.unwrap_or((open, close)).into()
}

/// The first few characters of a spelling: as it is, without its first character, and without its first unit.
fn beginnings(spelling: &SpelledPattern) -> impl Iterator<Item = String> {
    let lead = |unit: usize| {
        spelling
            .units
            .get(unit)
            .map_or("", |unit| leading_literal(&unit.source))
    };
    let first_few = |(text, skipped): (&str, usize)| {
        String::from_iter(text.chars().skip(skipped).take(TELLING_BYTES))
    };
    let all = [(lead(0), 0), (lead(0), 1), (lead(1), 0)].map(first_few);
    all.into_iter().filter(|beginning| !beginning.is_empty())
}

/// The bytes that the start of a marker can have, in lower case.
fn bytes_of(unit: &SpelledUnit) -> Vec<u8> {
    let mut bytes = Vec::new();
    for atom in &unit.atoms {
        match atom {
            SpelledAtom::Char(c) => {
                bytes.extend(c.to_ascii_lowercase().encode_utf8(&mut [0; 4]).bytes())
            }
            _ if bytes.len() < TELLING_BYTES => {
                bytes.extend((b'a'..=b'z').chain(b'0'..=b'9').chain(*b"_-"))
            }
            _ => {}
        }
    }
    bytes
}
