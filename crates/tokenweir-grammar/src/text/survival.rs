//! Patterns that the decoder would not leave whole.

use super::{Problem, TextPattern};
use crate::markers::Markers;
use crate::rules::Expr;

/// Stands for text that differs from one match to another.
const VARIES: char = '\0';

impl TextPattern {
    /// Why the content would not match although the output does, as far as the pattern's fixed text tells.
    pub(crate) fn loss_in_decoding(&self, markers: &Markers) -> Option<Problem> {
        let answers = match self {
            Self::Regular(Expr::Choice(options)) => options.as_slice(),
            Self::Regular(expr) => std::slice::from_ref(expr),
            Self::Rules(rules) => &rules[..1],
        };
        let may_follow_marker = !markers.spec().reasoning.is_empty();
        answers.iter().find_map(|answer| {
            let mut fixed = String::new();
            write_fixed_text(answer, &mut fixed);
            if may_follow_marker && fixed.starts_with('\n') {
                return Some("it begins with a line break, which is dropped after reasoning".to_owned());
            }
            let marker = markers.text_markers().find(|marker| fixed.contains(marker))?;
            Some(format!(
                "it has `{marker}`, a marker of this model's that is never content; describe only the answer"
            ))
        })
    }
}

/// Writes the text that every match has.
fn write_fixed_text(expr: &Expr, fixed: &mut String) {
    match expr {
        Expr::Text(text) => fixed.push_str(text),
        Expr::Class(class) => fixed.push(match class.0[..] {
            [(first, last)] if first == last => first,
            _ => VARIES,
        }),
        Expr::Sequence(parts) => parts.iter().for_each(|part| write_fixed_text(part, fixed)),
        Expr::Repeat(part, 1.., _) => {
            write_fixed_text(part, fixed);
            fixed.push(VARIES);
        }
        _ => fixed.push(VARIES),
    }
}
