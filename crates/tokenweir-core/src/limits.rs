//! Bounds on what the decoder holds back. They keep its work linear and its memory finite on any output.

/// The longest tool name or argument key, in bytes. Anything longer is not one.
pub(crate) const NAME: usize = 256;

/// The most whitespace that is looked past to decide what a marker means, in bytes.
pub(crate) const GAP: usize = 256;

/// The longest message header, in bytes. Anything longer is text.
pub(crate) const HEADER: usize = 512;

/// A list is one of calls only if the first starts within this many bytes.
pub(crate) const LIST_LEAD: usize = 256;

/// The deepest nesting of arguments. Deeper ones are malformed, as common JSON libraries would refuse them.
pub(crate) const DEPTH: usize = 100;

/// The most subschemas visited to type one value.
pub(crate) const SCHEMA_VISITS: usize = 1024;

/// The most undecided text, in bytes. An output that reaches it is cut off there.
pub(crate) const HELD: usize = 16 << 20;

/// The longest string whose opening quote can be put back, in bytes.
pub(crate) const SLIP: usize = 512;

/// The most searches that may come to nothing, of those whose cost grows with the output: for a slip in one call's
/// JSON, and for calls without their opener in one output.
pub(crate) const FRUITLESS_SEARCHES: usize = 8;
