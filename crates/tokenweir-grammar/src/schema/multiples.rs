//! The digits of the numbers that `multipleOf` allows.
//!
//! A digit that has been written leaves the later ones a remainder to make up. With a step of 7 and three digits, a
//! leading 1 is 100, so the other two must leave 5 when divided by 7. Each such goal is one rule. There are few, since
//! different starts lead to the same goal.

use std::collections::HashMap;

use serde_json::Value;

use super::branches::Branch;
use super::numbers::{self, Digits};
use crate::limits;
use crate::rules::{Class, EMPTY, Expr, NEVER, choice, one_of, sequence, text};

/// With more, a client that reads the number as a float could round it to one that is no multiple.
const MOST_DIGITS: usize = 15;

/// The most digits after the point of a step.
const MOST_PLACES: usize = 6;

/// What every number is a multiple of: 0.25 is 25 units of the second place.
#[derive(Clone, Copy)]
pub(super) struct Divisor {
    units: i128,
    places: usize,
}

impl Divisor {
    /// The least common multiple of the branch's steps. `None` if one is not a short, positive decimal.
    pub(super) fn of(branch: &Branch, is_integer: bool) -> Option<Self> {
        let whole = is_integer.then_some(Some(Self {
            units: 1,
            places: 0,
        }));
        let steps = branch.all("multipleOf").map(Self::parse).chain(whole);
        steps.reduce(|a, b| a?.common_multiple(b?))?
    }

    fn parse(step: &Value) -> Option<Self> {
        let decimal = step.as_f64()?.to_string();
        let (whole, fraction) = decimal.split_once('.').unwrap_or((&decimal, ""));
        Self::new([whole, fraction].concat().parse().ok()?, fraction.len())
    }

    fn new(mut units: i128, mut places: usize) -> Option<Self> {
        while places > 0 && units % 10 == 0 {
            (units, places) = (units / 10, places - 1);
        }
        let is_short = places <= MOST_PLACES && (1..power_of_ten(MOST_DIGITS)).contains(&units);
        is_short.then_some(Self { units, places })
    }

    fn common_multiple(self, other: Self) -> Option<Self> {
        let places = self.places.max(other.places);
        let [a, b] = [self, other].map(|step| step.units * power_of_ten(places - step.places));
        Self::new((a / greatest_common_divisor(a, b)).checked_mul(b)?, places)
    }

    /// Its multiples within the branch's bounds. `None` if they take too many rules, as those of a large prime do.
    pub(super) fn multiples(self, branch: &Branch) -> Option<Digits> {
        let mut table = GoalTable {
            divisor: self,
            rules: Vec::new(),
            known: HashMap::new(),
        };
        let whole_digits = MOST_DIGITS - self.places;
        let number = numbers::in_range(branch, whole_digits, self.places, |count, low, high| {
            table.digits(DigitGoal {
                count,
                low,
                high,
                remainder: 0,
            })
        });
        (!table.is_full()).then_some(Digits {
            number,
            rules: table.rules,
        })
    }
}

/// What the rest of a number must be: so many digits, whose value lies in a range and leaves this remainder.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct DigitGoal {
    count: usize,
    low: i128,
    high: i128,
    remainder: i128,
}

struct GoalTable {
    divisor: Divisor,
    rules: Vec<Expr>,
    /// The index of each goal's rule.
    known: HashMap<DigitGoal, usize>,
}

impl GoalTable {
    fn is_full(&self) -> bool {
        self.rules.len() >= limits::MULTIPLE_RULES
    }

    fn digits(&mut self, goal: DigitGoal) -> Expr {
        let Divisor { units, places } = self.divisor;
        let least = goal.low + (goal.remainder - goal.low).rem_euclid(units);
        if least > goal.high || self.is_full() {
            return NEVER;
        } else if goal.count == 0 {
            return EMPTY;
        } else if let Some(&rule) = self.known.get(&goal) {
            return Expr::Rule(rule);
        }
        let point = if goal.count == places { "." } else { "" };
        let mut digits = sequence([text(point), self.next_digit(goal)]);
        // Zeros at the end of a fraction may be left off.
        if goal.count <= places && least == 0 {
            digits = digits.optional();
        }
        self.known.insert(goal, self.rules.len());
        self.rules.push(digits);
        Expr::Rule(self.rules.len() - 1)
    }

    /// Each digit that can come next, with the rule for what must follow it.
    fn next_digit(&mut self, goal: DigitGoal) -> Expr {
        let weight = power_of_ten(goal.count - 1);
        let mut options: Vec<(Vec<(char, char)>, Expr)> = Vec::new();
        for (digit, value) in ('0'..='9').zip(0..) {
            let written = value * weight;
            let rest = self.digits(DigitGoal {
                count: goal.count - 1,
                low: (goal.low - written).max(0),
                high: (goal.high - written).min(weight - 1),
                remainder: (goal.remainder - written).rem_euclid(self.divisor.units),
            });
            match options.iter_mut().find(|(_, same)| *same == rest) {
                Some((digits, _)) => digits.push((digit, digit)),
                None => options.push((vec![(digit, digit)], rest)),
            }
        }
        let option = |(digits, rest)| sequence([one_of(Class::of(digits)), rest]);
        choice(options.into_iter().map(option))
    }
}

fn power_of_ten(exponent: usize) -> i128 {
    10_i128.pow(exponent as u32)
}

fn greatest_common_divisor(a: i128, b: i128) -> i128 {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
