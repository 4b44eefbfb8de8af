//! The one builder: from a format's patterns and a request's demands to rules.

mod calls;
mod lists;
mod messages;
mod strings;
mod tags;
mod turn;
mod values;

use tokenweir_core::spec::{ArgumentStyle, Hole, split_at_hole};

use crate::demand::{AnswerShape, Demand};
use crate::markers::Markers;
use crate::onset::Onset;
use crate::rules::{EMPTY, Expr, Rule, RuleSet, chars, sequence, text};
use crate::{ConstraintError, Subject, limits};

use turn::TurnBuilder;
use values::ValueBuilder;

/// The rules for the rest of a turn, the first of which is the root.
pub(crate) fn rules(
    markers: &Markers,
    demand: &Demand,
    onset: Onset,
) -> Result<Vec<Rule>, ConstraintError> {
    let pattern = demand.text_pattern().filter(|_| !demand.forces_call);
    if let Some(problem) = pattern.and_then(|pattern| pattern.loss_in_decoding(markers)) {
        let kind = "pattern";
        return Err(ConstraintError::BadPattern { kind, problem });
    }
    let mut builder = Builder {
        markers,
        rules: RuleSet::default(),
    };
    let arguments: Vec<Vec<Expr>> = (markers.spec().calls.iter())
        .map(|calls| {
            let mut values = ValueBuilder::new(
                &mut builder,
                &demand.schemas,
                calls.argument_style(),
                calls::closers(calls),
            );
            values.arguments_of_each(&demand.tools)
        })
        .collect();
    let answer = demand.answer.as_ref().map(|shape| match shape {
        AnswerShape::Json(node) => {
            let schemas = &demand.schemas;
            ValueBuilder::new(&mut builder, schemas, ArgumentStyle::Json, Vec::new()).answer(*node)
        }
        AnswerShape::Text(pattern) => pattern.add_to(&mut builder.rules),
    });
    let root = TurnBuilder {
        builder: &mut builder,
        demand,
        arguments: &arguments,
        answer: answer.clone(),
    }
    .rest_from(onset);

    let rules = builder.rules.seal();
    let tools = demand
        .tools
        .iter()
        .zip(arguments.first().into_iter().flatten());
    let mut values = tools.map(|(tool, arguments)| (Subject::Tool(tool.name.clone()), arguments));
    let impossible = values
        .find(|(_, arguments)| !rules.can_match(arguments))
        .map(|(subject, _)| subject);
    let has_no_answer = answer.is_some_and(|answer| !rules.can_match(&answer));
    if has_no_answer && demand.text_pattern().is_some() {
        let (kind, problem) = ("pattern", "no text fits it".to_owned());
        return Err(ConstraintError::BadPattern { kind, problem });
    }
    match impossible.or(has_no_answer.then_some(Subject::Answer)) {
        Some(subject) => Err(ConstraintError::Unsatisfiable(subject)),
        None if !rules.can_match(&root) => Err(ConstraintError::NoWayToCall),
        None => Ok(rules.rooted_at(&root)),
    }
}

/// What to put in the holes of a pattern.
type Fillings<'a> = &'a [(Hole, Expr)];

struct Builder<'a> {
    markers: &'a Markers,
    rules: RuleSet,
}

impl Builder<'_> {
    /// The pattern, with its markers as tokens where the vocabulary has them.
    fn fill(&self, mut pattern: &str, fillings: Fillings) -> Expr {
        let mut parts = Vec::new();
        while !pattern.is_empty() {
            let (mut literal, hole, rest) = split_at_hole(pattern);
            while let Some((before, id, after)) = self.markers.split_at_token(literal) {
                parts.extend([text(before), Expr::Token(id)]);
                literal = after;
            }
            parts.push(text(literal));
            parts.extend(match hole {
                Some(Hole::Id) => {
                    Some(chars(&[('0', '9'), ('A', 'Z'), ('a', 'z')]).repeat(9, Some(9)))
                }
                Some(Hole::Index | Hole::Number) => Some(chars(&[('0', '9')]).repeat(1, Some(4))),
                _ => fillings
                    .iter()
                    .find(|(own, _)| Some(*own) == hole)
                    .map(|(_, filling)| filling.clone()),
            });
            pattern = rest;
        }
        sequence(parts)
    }

    /// A pattern without holes, less the whitespace around it.
    fn marker(&mut self, pattern: &str) -> Expr {
        self.then(EMPTY, pattern.trim_end(), &[])
    }

    /// `before` and then the pattern, less its leading whitespace. One lexeme runs on through the first marker.
    fn then(&mut self, before: Expr, pattern: &str, fillings: Fillings) -> Expr {
        let (pattern, marker) = (pattern.trim_start(), self.markers.first(pattern));
        let spelled = self
            .markers
            .split_at_token(marker)
            .map_or(marker, |(spelled, ..)| spelled);
        sequence([
            self.rules.lexeme(sequence([before, text(spelled)])),
            self.fill(&pattern[spelled.len()..], fillings),
        ])
    }
}

/// The whitespace that the decoder drops between a marker and any text.
fn line_breaks() -> Expr {
    chars(&[('\n', '\n')]).repeat(0, Some(limits::GAP))
}

/// The whitespace that may stand between markers.
fn gap() -> Expr {
    chars(&[(' ', ' '), ('\n', '\n')]).repeat(0, Some(limits::GAP))
}
