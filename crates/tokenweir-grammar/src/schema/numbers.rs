//! The digits of the numbers in a range.

use serde_json::Value;

use super::branches::Branch;
use crate::rules::{EMPTY, Expr, NEVER, chars, choice, sequence, text};

/// The most digits before the point. A model cannot loop on digits, then.
const WHOLE_DIGITS: u32 = 20;

/// The most digits after the point of a number that has bounds.
const PLACES: usize = 12;

/// The spellings of some numbers.
#[derive(Debug)]
pub(crate) struct Digits {
    pub(crate) number: Expr,
    /// What the rules in `number` stand for. Each refers only to earlier ones.
    pub(crate) rules: Vec<Expr>,
}

impl From<Expr> for Digits {
    fn from(number: Expr) -> Self {
        let rules = Vec::new();
        Self { number, rules }
    }
}

pub(super) fn unbounded(is_integer: bool) -> Expr {
    let whole = choice([
        text("0"),
        sequence([chars(&[('1', '9')]), digits(0, WHOLE_DIGITS - 1)]),
    ]);
    let fraction = sequence([text("."), digits(1, 20)]);
    let exponent = sequence([
        chars(&[('e', 'e'), ('E', 'E')]),
        chars(&[('+', '+'), ('-', '-')]).optional(),
        digits(1, 2),
    ]);
    let rest = if is_integer {
        EMPTY
    } else {
        sequence([fraction.optional(), exponent.optional()])
    };
    sequence([text("-").optional(), whole, rest])
}

pub(super) fn within(branch: &Branch, is_integer: bool) -> Expr {
    let places = if is_integer { 0 } else { PLACES };
    if bounds(branch, places) == (None, None) {
        return unbounded(is_integer);
    }
    in_range(branch, WHOLE_DIGITS as usize, places, |count, low, high| {
        between(
            &format!("{low:0count$}"),
            &format!("{high:0count$}"),
            places,
        )
    })
}

/// The numbers within the branch's bounds, one length at a time. `spell` gets a count of digits, those after the point
/// included, and the least and greatest magnitude of that length in units of the last place.
pub(super) fn in_range(
    branch: &Branch,
    whole_digits: usize,
    places: usize,
    mut spell: impl FnMut(usize, i128, i128) -> Expr,
) -> Expr {
    let mut magnitudes = |low: i128, high: i128| {
        choice((1..=whole_digits).map(|whole| {
            let count = whole + places;
            let too_long = 10_i128.pow(count as u32);
            // Only a lone digit before the point may be 0.
            let least = if whole == 1 { 0 } else { too_long / 10 };
            let (low, high) = (low.max(least), high.min(too_long - 1));
            if low > high {
                NEVER
            } else {
                spell(count, low, high)
            }
        }))
    };
    let (low, high) = bounds(branch, places);
    let (low, high) = (low.unwrap_or(-i128::MAX), high.unwrap_or(i128::MAX));
    choice([
        magnitudes(low.max(0), high),
        sequence([text("-"), magnitudes((-high).max(1), -low)]),
    ])
}

fn bounds(branch: &Branch, places: usize) -> (Option<i128>, Option<i128>) {
    (
        tightest(branch, "minimum", "exclusiveMinimum", 1, places),
        tightest(branch, "maximum", "exclusiveMaximum", -1, places),
    )
}

/// The outermost number that one side's bounds allow, in units of the last place. `inward` is the sign of a step in.
fn tightest(
    branch: &Branch,
    inclusive: &'static str,
    exclusive: &'static str,
    inward: i128,
    places: usize,
) -> Option<i128> {
    let bounds = branch.0.iter().flat_map(|schema| {
        // Draft 4 makes a bound exclusive with a flag.
        [
            (&schema[inclusive], schema[exclusive] == true),
            (&schema[exclusive], true),
        ]
    });
    let allowed = bounds.filter_map(|(bound, is_exclusive): (&Value, bool)| {
        let bound = bound.as_number()?;
        let (nearest, error) = match bound.as_i128() {
            Some(whole) => (whole * 10_i128.pow(places as u32), 0.0),
            None => {
                let exact = bound.as_f64()?.clamp(-1e24, 1e24);
                let rounded = format!("{exact:.places$}");
                (
                    rounded.replace('.', "").parse().ok()?,
                    rounded.parse::<f64>().ok()? - exact,
                )
            }
        };
        let is_outside = error * (inward as f64) < 0.0 || error == 0.0 && is_exclusive;
        Some(if is_outside {
            nearest + inward
        } else {
            nearest
        })
    });
    allowed.max_by_key(|bound| bound * inward)
}

/// The digits from `low` to `high`, which are equally long and end in `places` decimals. Zeros at the end may be left off.
fn between(low: &str, high: &str, places: usize) -> Expr {
    let (len, is_floor) = (low.len(), low.bytes().all(|digit| digit == b'0'));
    if is_floor && high.bytes().all(|digit| digit == b'9') {
        let Some(whole) = len.checked_sub(places) else {
            return digits(0, len as u32);
        };
        return sequence([
            digits(whole as u32, whole as u32),
            sequence([text("."), digits(1, places as u32)]).optional(),
        ]);
    }
    let (first, last) = (low.as_bytes()[0], high.as_bytes()[0]);
    let (zeros, nines) = ("0".repeat(len - 1), "9".repeat(len - 1));
    let step = |from: u8, to: u8, low: &str, high: &str| {
        if from > to {
            NEVER
        } else {
            sequence([
                chars(&[(from.into(), to.into())]),
                between(low, high, places),
            ])
        }
    };
    let next = if first == last {
        step(first, last, &low[1..], &high[1..])
    } else {
        // An end of the range needs a branch of its own only if it cuts the digits that follow.
        let (from, to) = (
            first + u8::from(low[1..] != zeros),
            last - u8::from(high[1..] != nines),
        );
        let lowest = if from > first {
            step(first, first, &low[1..], &nines)
        } else {
            NEVER
        };
        let highest = if to < last {
            step(last, last, &zeros, &high[1..])
        } else {
            NEVER
        };
        choice([lowest, step(from, to, &zeros, &nines), highest])
    };
    let rest = sequence([if len == places { text(".") } else { EMPTY }, next]);
    if len <= places && is_floor {
        rest.optional()
    } else {
        rest
    }
}

fn digits(min: u32, max: u32) -> Expr {
    chars(&[('0', '9')]).repeat(min, Some(max))
}
