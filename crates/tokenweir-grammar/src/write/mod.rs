//! The rules as text, for each engine.

mod automaton;
mod ebnf;
mod lark;

pub(crate) use ebnf::{gbnf, structural_tag};
pub(crate) use lark::lark;

/// The operator for a repetition, which is the same in every dialect.
fn quantifier(min: u32, max: Option<u32>) -> String {
    match (min, max) {
        (0, None) => "*".to_owned(),
        (0, Some(1)) => "?".to_owned(),
        (min, None) => format!("{{{min},}}"),
        (min, Some(max)) => format!("{{{min},{max}}}"),
    }
}
