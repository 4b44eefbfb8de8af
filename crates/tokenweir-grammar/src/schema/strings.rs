//! What a string may hold: its length, `pattern` and `format`.

use std::collections::BTreeSet;

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{self, Hir, HirKind, Look};
use serde_json::Value;

use super::Strictness;
use super::branches::Branch;
use crate::limits;
use crate::rules::{Class, EMPTY, Expr, NEVER, choice, one_of, sequence};

const DATE: &str = concat!(
    r"([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    r"|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29)"
);
const TIME: &str = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)";
/// Short enough for an email address to fit the usual `maxLength` of 254.
const HOST: &str = r"([A-Za-z0-9](-?[A-Za-z0-9]){0,26}\.){1,3}[A-Za-z]{2,24}";
const OCTET: &str = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)";

/// A string's characters, before any escaping.
#[derive(Debug)]
pub(crate) enum Text {
    /// So many characters or more, of any kind.
    AtLeast(u32),
    /// Its leaves are all classes.
    Matching(Expr),
}

impl Text {
    pub(crate) const ANY: Self = Self::AtLeast(0);
    pub(super) const KEYWORDS: [&str; 4] = ["format", "maxLength", "minLength", "pattern"];

    /// As much of the branch's keywords as can be enforced together. The others are added to `unenforced`.
    pub(super) fn read(
        branch: &Branch,
        strictness: Strictness,
        unenforced: &mut BTreeSet<&'static str>,
    ) -> Self {
        let (min, max) = branch.counts("minLength", "maxLength");
        let Some(expr) = spelling(branch, strictness, unenforced) else {
            return match max {
                None => Self::AtLeast(min),
                Some(_) => Self::Matching(one_of(Class::any()).repeat(min, max)),
            };
        };
        match expr {
            Expr::Repeat(class, own_min, own_max) if matches!(*class, Expr::Class(_)) => {
                let max = max.into_iter().chain(own_max).min();
                Self::Matching(class.repeat(min.max(own_min), max))
            }
            _ => {
                let (shortest, longest) = lengths(&expr);
                unenforced.extend((shortest < min).then_some("minLength"));
                unenforced.extend(max.is_some_and(|max| longest > max).then_some("maxLength"));
                Self::Matching(expr)
            }
        }
    }

    /// What may come before a `c` in such a string, as long as its characters are being counted.
    pub(crate) fn before(&self, c: char) -> Expr {
        match self {
            Self::AtLeast(min) => before(&one_of(Class::any()).repeat(*min, Some(*min)), c),
            Self::Matching(expr) => before(expr, c),
        }
    }

    pub(super) fn parts(&self) -> usize {
        let mut parts = 0;
        if let Self::Matching(expr) = self {
            expr.map(&mut |leaf| {
                parts += if let Expr::Class(class) = leaf {
                    class.0.len()
                } else {
                    1
                };
                EMPTY
            });
        }
        parts
    }
}

/// The branch's `pattern`, or else its `format`. Beside a pattern, as Zod writes them, a format only gives it a name.
fn spelling(
    branch: &Branch,
    strictness: Strictness,
    unenforced: &mut BTreeSet<&'static str>,
) -> Option<Expr> {
    let mut patterns = branch.all("pattern").filter_map(Value::as_str);
    let Some(pattern) = patterns.next() else {
        let name = branch.all("format").find_map(Value::as_str)?;
        let expr = format(name, strictness).and_then(|pattern| parse_whole(&pattern));
        unenforced.extend(expr.is_none().then_some("format"));
        return expr;
    };
    let expr = parse(pattern).or_else(|| parse_whole(&without_look_ahead(pattern, strictness)?));
    if expr.is_none() || patterns.any(|other| other != pattern) {
        unenforced.insert("pattern");
    }
    expr
}

fn format(name: &str, strictness: Strictness) -> Option<String> {
    match (strictness, outline(name)) {
        (Strictness::Loose, Some(outline)) => Some(outline.to_owned()),
        _ => common_spellings(name),
    }
}

/// A pattern for all strings of a format and some others, where the common spellings leave out many.
fn outline(name: &str) -> Option<&'static str> {
    Some(match name {
        "duration" => "P[0-9YMWDTHS.,]{2,64}",
        "email" => r"[^\s@]+@[^\s@]+",
        "hostname" => "[A-Za-z0-9][A-Za-z0-9.-]{0,253}",
        "ipv6" => "[[:xdigit:]:.]{2,45}",
        "uri" => r"[A-Za-z][A-Za-z0-9+.-]*:\S*",
        _ => return None,
    })
}

/// A pattern for the common strings of a format, and no others.
fn common_spellings(name: &str) -> Option<String> {
    Some(match name {
        "date" => DATE.to_owned(),
        "time" => TIME.to_owned(),
        "date-time" => format!("{DATE}T{TIME}"),
        "duration" => {
            let time = r"T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)";
            format!(r"P((\d{{1,9}}Y(\d{{1,9}}M(\d{{1,9}}D)?)?|\d{{1,9}}M(\d{{1,9}}D)?|\d{{1,9}}D)({time})?|{time}|\d{{1,9}}W)")
        }
        "email" => format!(r"[\w+-]{{1,20}}(\.[\w+-]{{1,20}}){{0,2}}@{HOST}"),
        "hostname" => HOST.to_owned(),
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "ipv6" => "[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}|([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,2})?::([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,3})?".to_owned(),
        "uri" => format!(r"[a-z]{{2,10}}://({HOST}|localhost)(:\d{{1,4}})?(/([\w.~/?&=+:@,-]|%[0-9A-F]{{2}}){{0,500}})?"),
        "uuid" => "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}".to_owned(),
        _ => return None,
    })
}

/// For the patterns with look-ahead that schema libraries write: one without, to take their place.
fn without_look_ahead(pattern: &str, strictness: Strictness) -> Option<String> {
    match pattern {
        // Zod 4
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$" => {
            format("email", strictness)
        }
        r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$" => {
            format("duration", strictness)
        }
        concat!(
            r"^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?",
            r"(?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$"
        ) => format("hostname", strictness),
        // Pydantic 2.12, for a `Decimal`
        r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$" => Some(r"-?\d{1,20}(\.\d{1,20})?".to_owned()),
        _ => None,
    }
}

fn parse_whole(pattern: &str) -> Option<Expr> {
    parse(&format!("^({pattern})$"))
}

fn parse(pattern: &str) -> Option<Expr> {
    if pattern.len() > limits::PATTERN_BYTES {
        return None;
    }
    parse_regex(pattern, Extent::Anywhere)
}

/// The texts that a regex matches from their start to their end. It may repeat what can be empty.
pub(crate) fn whole_regex(pattern: &str) -> Option<Expr> {
    parse_regex(pattern, Extent::Whole)
}

/// How much of a text a regex must match.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Anywhere,
    Whole,
}

fn parse_regex(pattern: &str, extent: Extent) -> Option<Expr> {
    // In JSON Schema, `.` matches no carriage return.
    let mut parser = ParserBuilder::new()
        .crlf(true)
        .nest_limit(limits::SCHEMA_DEPTH as u32)
        .build();
    convert(
        &parser.parse(&with_ascii_classes(pattern)).ok()?,
        (true, true),
        extent,
    )
}

/// In JSON Schema, `\d` and `\w` are ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut ascii, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('d') => ascii.push_str("[0-9]"),
            Some('D') => ascii.push_str("[^0-9]"),
            Some('w') => ascii.push_str("[0-9A-Za-z_]"),
            Some('W') => ascii.push_str("[^0-9A-Za-z_]"),
            escaped => ascii.extend([c].into_iter().chain(escaped)),
        }
    }
    ascii
}

/// `edges` says whether this part is at the start and the end of the pattern. There, any text may go beside it unless
/// it is anchored.
fn convert(hir: &Hir, edges: (bool, bool), extent: Extent) -> Option<Expr> {
    let convert = |hir, edges| convert(hir, edges, extent);
    let margin = |is_at_edge| margin(is_at_edge && extent == Extent::Anywhere);
    let exact = match hir.kind() {
        HirKind::Capture(group) => return convert(&group.sub, edges),
        HirKind::Alternation(options) => {
            return Some(choice(
                options
                    .iter()
                    .map(|option| convert(option, edges))
                    .collect::<Option<Vec<_>>>()?,
            ));
        }
        HirKind::Concat(parts) => {
            let part =
                |(at, part)| convert(part, (edges.0 && at == 0, edges.1 && at + 1 == parts.len()));
            return Some(sequence(
                parts
                    .iter()
                    .enumerate()
                    .map(part)
                    .collect::<Option<Vec<_>>>()?,
            ));
        }
        HirKind::Look(Look::Start) if edges.0 => return Some(margin(edges.1)),
        HirKind::Look(Look::End) if edges.1 => return Some(margin(edges.0)),
        HirKind::Look(_) => return None,
        HirKind::Empty => EMPTY,
        HirKind::Literal(literal) => sequence(
            str::from_utf8(&literal.0)
                .ok()?
                .chars()
                .map(|c| one_of(Class::of([(c, c)]))),
        ),
        HirKind::Class(hir::Class::Unicode(class)) => one_of(class.into()),
        HirKind::Class(hir::Class::Bytes(class)) => one_of((&class.to_unicode_class()?).into()),
        // llama.cpp takes an endless repetition of nothing for left recursion.
        HirKind::Repetition(repeat)
            if extent == Extent::Anywhere
                && repeat.max.is_none()
                && repeat.sub.properties().minimum_len() == Some(0) =>
        {
            return None;
        }
        HirKind::Repetition(repeat) => {
            convert(&repeat.sub, (false, false))?.repeat(repeat.min, repeat.max)
        }
    };
    Some(sequence([margin(edges.0), exact, margin(edges.1)]))
}

fn margin(is_at_edge: bool) -> Expr {
    if is_at_edge {
        one_of(Class::any()).many()
    } else {
        EMPTY
    }
}

/// The starts of `expr` after which it may go on with `c`.
fn before(expr: &Expr, c: char) -> Expr {
    /// Each place repeats all that comes before it, so only the first few of a sequence are taken.
    const MOST_PLACES: usize = 4;
    match expr {
        Expr::Class(class) if class.has(c) => EMPTY,
        Expr::Choice(options) => choice(options.iter().map(|option| before(option, c))),
        Expr::Repeat(part, _, max) => {
            let earlier = part.clone().repeat(0, max.map(|max| max - 1));
            sequence([earlier, before(part, c)])
        }
        Expr::Sequence(parts) => {
            let starts = parts.iter().map(|part| before(part, c)).enumerate();
            let places = starts
                .filter(|(_, start)| *start != NEVER)
                .take(MOST_PLACES);
            choice(places.map(|(at, start)| sequence(parts[..at].iter().cloned().chain([start]))))
        }
        _ => NEVER,
    }
}

/// The fewest and the most characters that match.
fn lengths(expr: &Expr) -> (u32, u32) {
    match expr {
        Expr::Sequence(parts) => parts.iter().map(lengths).fold((0, 0), |sum, part| {
            (sum.0.saturating_add(part.0), sum.1.saturating_add(part.1))
        }),
        Expr::Choice(options) => options.iter().map(lengths).fold((u32::MAX, 0), |all, one| {
            (all.0.min(one.0), all.1.max(one.1))
        }),
        Expr::Repeat(part, min, max) => {
            let (shortest, longest) = lengths(part);
            (
                shortest.saturating_mul(*min),
                longest.saturating_mul(max.unwrap_or(u32::MAX)),
            )
        }
        _ => (1, 1),
    }
}
