//! Bounds on the work and memory that a request's schemas can cause.

/// The most parts in all of a request's schemas. A part is a subschema each time a union or `allOf` combines it, a key,
/// an enum value, a piece of a pattern, or 32 bytes of their text.
pub(crate) const SCHEMA_PARTS: usize = 100_000;

/// The most parts that a request may spend besides, on rules for the strings and multiples of schemas that are not
/// strict. Past it they go unenforced.
pub(crate) const OPTIONAL_PARTS: usize = 20_000;

/// The most rules for one `multipleOf`. A step takes about 15 times what is left of it without its factors 2 and 5.
pub(crate) const MULTIPLE_RULES: usize = 2_000;

/// The longest chain of `$ref`, `anyOf`, `oneOf` and `allOf` at one place, and the deepest nesting of a pattern.
pub(crate) const SCHEMA_DEPTH: usize = 32;

/// The most different subschemas in one schema.
pub(crate) const SCHEMA_NODES: usize = 5_000;

/// The longest `pattern`, in bytes.
pub(crate) const PATTERN_BYTES: usize = 2_000;

/// The longest regex for an answer, in bytes.
pub(crate) const REGEX_BYTES: usize = 16 << 10;

/// The most bytes in a client's grammar, or in all the choices for an answer.
pub(crate) const TEXT_PATTERN_BYTES: usize = 128 << 10;

/// The most rules in a client's grammar.
pub(crate) const GRAMMAR_RULES: usize = 1_000;

/// The most whitespace between markers, so that no model can loop on it.
pub(crate) const GAP: u32 = 4;

/// The deepest indentation in JSON, for the same reason.
pub(crate) const INDENT: u32 = 32;

/// About how many bytes of grammars are kept for reuse.
pub(crate) const CACHE_BYTES: u64 = 16 << 20;
