//! Answers that are not JSON: one of some strings, a match of a regex, or a sentence of the client's own grammar.

mod ebnf;
mod recursion;
mod survival;

use crate::rules::{Expr, RuleSet, choice, text};
use crate::schema::whole_regex;
use crate::{ConstraintError, limits};

/// What is wrong with a pattern, in words for the client.
type Problem = String;

/// All that the answer may be.
pub(crate) enum TextPattern {
    /// It refers to no rule.
    Regular(Expr),
    /// The first rule is the root, and they refer to each other by their places here.
    Rules(Vec<Expr>),
}

impl TextPattern {
    pub(crate) fn choice(options: &[String]) -> Result<Self, ConstraintError> {
        let bytes = options.iter().map(|option| option.len() + 1).sum();
        check(bytes, limits::TEXT_PATTERN_BYTES, "bytes").map_err(bad("choice"))?;
        Ok(Self::Regular(choice(
            options.iter().map(|option| text(option)),
        )))
    }

    pub(crate) fn regex(pattern: &str) -> Result<Self, ConstraintError> {
        let rules = read_regex(pattern).and_then(|expr| finish(vec![expr]));
        Ok(Self::Regular(rules.map_err(bad("regex"))?.swap_remove(0)))
    }

    pub(crate) fn grammar(source: &str) -> Result<Self, ConstraintError> {
        let rules = ebnf::parse(source).and_then(finish);
        rules.map(Self::Rules).map_err(bad("grammar"))
    }

    /// Adds it to a grammar, and returns what refers to it there.
    pub(crate) fn add_to(&self, set: &mut RuleSet) -> Expr {
        let rules = match self {
            Self::Regular(expr) => return set.lexeme(expr.clone()),
            Self::Rules(rules) => rules,
        };
        let places = Vec::from_iter(rules.iter().map(|_| set.declare()));
        for (rule, &place) in rules.iter().zip(&places) {
            let moved = rule.map(&mut |leaf| match *leaf {
                Expr::Rule(index) => Expr::Rule(places[index]),
                _ => leaf.clone(),
            });
            set.define(place, moved);
        }
        Expr::Rule(places[0])
    }

    /// A measure of its size.
    pub(crate) fn parts(&self) -> usize {
        match self {
            Self::Regular(expr) => parts(expr),
            Self::Rules(rules) => rules.iter().map(parts).sum(),
        }
    }
}

fn read_regex(pattern: &str) -> Result<Expr, Problem> {
    check(pattern.len(), limits::REGEX_BYTES, "bytes in a regex")?;
    whole_regex(pattern).ok_or_else(|| {
        let unsupported = "look-around, back-references, `\\b`, or an anchor inside it";
        format!("it is not a valid regex, or it has {unsupported}")
    })
}

fn finish(rules: Vec<Expr>) -> Result<Vec<Expr>, Problem> {
    check_parts(rules.iter().map(parts).sum())?;
    recursion::make_safe(rules)
}

/// Each range of characters is a part, and so is each turn that a repetition counts.
fn parts(expr: &Expr) -> usize {
    match expr {
        Expr::Class(class) => class.0.len(),
        Expr::Sequence(all) | Expr::Choice(all) => all.iter().map(parts).sum(),
        Expr::Repeat(part, min, max) => parts(part) + max.unwrap_or(*min) as usize,
        Expr::Text(text) => 1 + text.len() / 32,
        _ => 1,
    }
}

fn check_parts(count: usize) -> Result<(), Problem> {
    let unit = "ranges of characters and counted repetitions";
    check(count, limits::SCHEMA_PARTS, unit)
}

fn check(count: usize, limit: usize, unit: &str) -> Result<(), Problem> {
    if count > limit {
        return Err(format!("it is over the limit of {limit} {unit}"));
    }
    Ok(())
}

fn bad(kind: &'static str) -> impl Fn(Problem) -> ConstraintError {
    move |problem| ConstraintError::BadPattern { kind, problem }
}
