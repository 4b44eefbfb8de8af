//! What a string may hold: its length, `pattern` and `format`.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{self, Hir, HirKind, Look};
use serde_json::Value;

use super::branches::Branch;
use crate::limits;
use crate::rules::{Class, EMPTY, Expr, choice, one_of, sequence};

const DATE: &str = concat!(
    r"([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)",
    r"|([12]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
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

    /// The error is the keyword that cannot be enforced.
    pub(super) fn read(branch: &Branch) -> Result<Self, &'static str> {
        let (min, max) = branch.counts("minLength", "maxLength");
        let mut patterns = branch.all("pattern").filter_map(Value::as_str);
        // Beside a pattern, as Zod writes them, a format only gives it a name.
        let expr = match (
            patterns.next(),
            branch.all("format").find_map(Value::as_str),
        ) {
            (Some(pattern), _) if patterns.any(|other| other != pattern) => return Err("pattern"),
            (Some(pattern), _) => parse(pattern)
                .or_else(|| parse_whole(&without_look_ahead(pattern)?))
                .ok_or("pattern")?,
            (None, Some(name)) => format(name)
                .and_then(|pattern| parse_whole(&pattern))
                .ok_or("format")?,
            (None, None) if max.is_none() => return Ok(Self::AtLeast(min)),
            (None, None) => return Ok(Self::Matching(one_of(Class::any()).repeat(min, max))),
        };
        let (shortest, longest) = lengths(&expr);
        match expr {
            _ if shortest >= min && max.is_none_or(|max| longest <= max) => {
                Ok(Self::Matching(expr))
            }
            Expr::Repeat(class, ..) if matches!(*class, Expr::Class(_)) => Ok(Self::Matching(
                class.repeat(shortest.max(min), max.map(|max| max.min(longest))),
            )),
            _ => Err(if shortest < min {
                "minLength"
            } else {
                "maxLength"
            }),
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

/// A pattern for the common strings of a format.
fn format(name: &str) -> Option<String> {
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
        "uuid" => "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}".to_owned(),
        _ => return None,
    })
}

/// For the patterns with look-ahead that schema libraries write: one without, all of whose strings match the given one.
fn without_look_ahead(pattern: &str) -> Option<String> {
    match pattern {
        // Zod 4
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$" => {
            format("email")
        }
        r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$" => {
            format("duration")
        }
        concat!(
            r"^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?",
            r"(?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$"
        ) => format("hostname"),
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
    // In JSON Schema, `.` matches no carriage return.
    let mut parser = ParserBuilder::new()
        .crlf(true)
        .nest_limit(limits::SCHEMA_DEPTH as u32)
        .build();
    convert(
        &parser.parse(&with_ascii_classes(pattern)).ok()?,
        (true, true),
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
fn convert(hir: &Hir, edges: (bool, bool)) -> Option<Expr> {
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
            if repeat.max.is_none() && repeat.sub.properties().minimum_len() == Some(0) =>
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
