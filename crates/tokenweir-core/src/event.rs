//! What the decoder reports.

use std::ops::Range;

/// One fact about the output. An event is never taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event<'a> {
    /// What was found.
    pub kind: EventKind<'a>,
    /// The bytes of the output that the event accounts for. Each span starts where the one before ended, and may be
    /// empty.
    pub span: Range<usize>,
}

/// The output is a run of blocks, each a `Start`, its deltas and an `End`. Blocks do not nest, and no delta is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// A block begins. A block of reasoning or content has at least one delta.
    Start(Block<'a>),
    /// More of the reasoning.
    Reasoning(&'a str),
    /// More of the answer.
    Content(&'a str),
    /// More of the open call's arguments, as JSON text.
    Arguments(&'a str),
    /// The open block ends.
    End(Status),
    /// The span belongs to no field.
    Dropped(DropReason),
    /// A slip in the open call was put right.
    Mended(Mend),
}

/// The kind of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Block<'a> {
    /// The model's reasoning.
    Reasoning,
    /// Text for the user.
    Content,
    /// A call to the tool of this name.
    Call(&'a str),
}

/// Declares an enum without fields whose variants have stable names, for logs, metrics and JSON.
macro_rules! named_variants {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// The variant's stable name, in snake case.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

named_variants! {
    /// How a block ended.
    pub enum Status {
        /// It is whole. A call's arguments are one valid JSON object.
        Complete = "complete",
        /// The output ended inside it. A call's arguments stay as far as they got.
        Truncated = "truncated",
        /// A call's arguments could not be mended, and were passed on as written.
        Malformed = "malformed",
    }
}

named_variants! {
    /// Why a span of the output reached no field.
    #[non_exhaustive]
    pub enum DropReason {
        /// A marker or message header that did its job.
        Marker = "marker",
        /// Whitespace and punctuation that only hold the format together.
        Scaffold = "scaffold",
        /// A control token, or a marker with no role where it stands.
        ControlToken = "control_token",
        /// The stop sequence that ended the output.
        StopSequence = "stop_sequence",
        /// Output after a stop sequence.
        AfterStop = "after_stop",
        /// What surrounds the value of a JSON answer.
        JsonWrapper = "json_wrapper",
        /// A call that the output ended in before its name was whole.
        UnfinishedCall = "unfinished_call",
        /// A call beyond those that the request allows.
        SuppressedCall = "suppressed_call",
        /// Text between a call's arguments and its end.
        AfterArguments = "after_arguments",
        /// Prose after a call that has no markers.
        AfterBareCall = "after_bare_call",
        /// A marker outside a call's name and arguments that had a slip, and was read as the one that was meant.
        GarbledMarker = "garbled_marker",
    }
}

named_variants! {
    /// A slip in a call that has only one reading.
    #[non_exhaustive]
    pub enum Mend {
        /// A raw line break or other control character in a string was escaped.
        ControlCharacter = "control_character",
        /// The backslash of an invalid escape was kept as a backslash.
        InvalidEscape = "invalid_escape",
        /// A comma before a closing bracket was removed.
        TrailingComma = "trailing_comma",
        /// `True`, `False` or `None` was spelled as in JSON.
        PythonLiteral = "python_literal",
        /// A string in single quotes got double ones.
        SingleQuotes = "single_quotes",
        /// Arguments wrapped in a JSON string were unwrapped.
        WrappedInString = "wrapped_in_string",
        /// Brackets that the model left open were closed.
        OpenBrackets = "open_brackets",
        /// A marker or sign was left out.
        MissingSyntax = "missing_syntax",
        /// A marker or sign was doubled, or stood where it has no place.
        StraySyntax = "stray_syntax",
        /// A marker was misspelled.
        MisspelledSyntax = "misspelled_syntax",
        /// One marker or sign stood for another.
        ReplacedSyntax = "replaced_syntax",
        /// The call was a JSON object, in a format that has none.
        JsonCall = "json_call",
        /// An optional parameter that cannot be a string had an empty value, and was left out.
        EmptyValue = "empty_value",
    }
}

named_variants! {
    /// Why the engine stopped generating. There will be no other reasons.
    pub enum Finish {
        /// The model ended its turn.
        Stop = "stop",
        /// The output was cut off, by a token limit or otherwise.
        Length = "length",
    }
}

named_variants! {
    /// How the turn ended, as a client should see it. There will be no other ways, since every API must map each.
    pub enum FinishReason {
        /// The model or a stop sequence ended a turn without calls.
        Stop = "stop",
        /// The model or a stop sequence ended a turn with calls.
        ToolCalls = "tool_calls",
        /// The output or one of its calls was cut off.
        Length = "length",
    }
}

/// The last word on an output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// How the turn ended.
    pub reason: FinishReason,
    /// The stop sequence that ended it, if one did.
    pub matched_stop: Option<String>,
}

/// A receiver of events. Any `FnMut(Event)` is one.
pub trait Sink {
    /// Takes the next event.
    fn event(&mut self, event: Event<'_>);
}

impl<F: FnMut(Event<'_>)> Sink for F {
    #[inline]
    fn event(&mut self, event: Event<'_>) {
        self(event);
    }
}
