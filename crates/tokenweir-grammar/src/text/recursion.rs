//! Takes out the loops that read no text. llama.cpp ignores a grammar that has one.

use super::Problem;
use crate::rules::{EMPTY, Expr, NEVER, choice, sequence};

/// Rules that match the same text, with no left recursion and no endless repetition of what may be empty.
///
/// After the rules themselves comes a twin of each, which is never empty.
pub(super) fn make_safe(rules: Vec<Expr>) -> Result<Vec<Expr>, Problem> {
    let rules = Vec::from_iter(rules.into_iter().enumerate().map(unrolled));
    let nullable = Nullable(fixed_point(&rules, can_be_empty));
    let is_grounded = fixed_point(&rules, |expr, known| nullable.starts_only_with(expr, known));
    if is_grounded.contains(&false) {
        return Err(
            "a rule is left-recursive through another rule, or after an optional part".into(),
        );
    }
    let safe = rules.iter().map(|rule| nullable.rewritten(rule));
    let twin = |rule| {
        if nullable.holds(rule) {
            nullable.never_empty(rule)
        } else {
            NEVER
        }
    };
    Ok(safe.chain(rules.iter().map(twin)).collect())
}

/// `a ::= a x | b` becomes `a ::= b x*`.
fn unrolled((index, rule): (usize, Expr)) -> Expr {
    let Expr::Choice(options) = rule else {
        return rule;
    };
    let (mut starts, mut tails) = (Vec::new(), Vec::new());
    for option in options {
        match option {
            Expr::Sequence(parts) if parts.first() == Some(&Expr::Rule(index)) => {
                tails.push(sequence(parts.into_iter().skip(1)));
            }
            _ => starts.push(option),
        }
    }
    sequence([choice(starts), choice(tails).many()])
}

/// For each rule, whether `holds` can be shown of it from what has been shown of the others.
fn fixed_point(rules: &[Expr], holds: impl Fn(&Expr, &[bool]) -> bool) -> Vec<bool> {
    let (mut known, mut has_grown) = (vec![false; rules.len()], true);
    while std::mem::take(&mut has_grown) {
        for (index, rule) in rules.iter().enumerate().rev() {
            if !known[index] && holds(rule, &known) {
                (known[index], has_grown) = (true, true);
            }
        }
    }
    known
}

fn can_be_empty(expr: &Expr, nullable: &[bool]) -> bool {
    match expr {
        Expr::Rule(rule) => nullable[*rule],
        Expr::Sequence(parts) => parts.iter().all(|part| can_be_empty(part, nullable)),
        Expr::Choice(options) => options.iter().any(|option| can_be_empty(option, nullable)),
        Expr::Repeat(part, min, _) => *min == 0 || can_be_empty(part, nullable),
        _ => false,
    }
}

/// For each rule, whether it matches the empty text.
struct Nullable(Vec<bool>);

impl Nullable {
    fn holds(&self, expr: &Expr) -> bool {
        can_be_empty(expr, &self.0)
    }

    /// Whether each rule that `expr` can reach before it has read any text is among the `known`.
    fn starts_only_with(&self, expr: &Expr, known: &[bool]) -> bool {
        let starts_so = |part| self.starts_only_with(part, known);
        match expr {
            Expr::Rule(rule) => known[*rule],
            Expr::Sequence(parts) => {
                let skippable = parts.iter().take_while(|part| self.holds(part)).count();
                parts.iter().take(skippable + 1).all(starts_so)
            }
            Expr::Choice(options) => options.iter().all(starts_so),
            Expr::Repeat(part, ..) => starts_so(part),
            _ => true,
        }
    }

    /// The same, in star normal form: `(a? b?)*` becomes `(a | b)*`.
    fn rewritten(&self, expr: &Expr) -> Expr {
        match expr {
            Expr::Sequence(parts) => sequence(parts.iter().map(|part| self.rewritten(part))),
            Expr::Choice(options) => choice(options.iter().map(|option| self.rewritten(option))),
            Expr::Repeat(part, _, None) if self.holds(part) => self.never_empty(part).many(),
            Expr::Repeat(part, min, max) => self.rewritten(part).repeat(*min, *max),
            _ => expr.clone(),
        }
    }

    /// What is never empty, and matches the same as `expr` when both are repeated at will.
    fn never_empty(&self, expr: &Expr) -> Expr {
        match expr {
            _ if *expr == EMPTY => NEVER,
            _ if !self.holds(expr) => self.rewritten(expr),
            Expr::Rule(rule) => Expr::Rule(self.0.len() + rule),
            Expr::Sequence(parts) | Expr::Choice(parts) => {
                choice(parts.iter().map(|part| self.never_empty(part)))
            }
            Expr::Repeat(part, ..) => self.never_empty(part),
            _ => unreachable!("no other leaf can be empty"),
        }
    }
}
