//! The Lark dialect of llguidance, in which lexemes have upper-case names.

use serde_json::Value;

use super::quantifier;
use crate::rules::{Class, Expr, Free, NEVER, Rule, choice, one_of, text};

const ANYTHING: &str = "/(?s:.*)/";

pub(crate) fn lark(rules: &[Rule]) -> String {
    let mut lines = vec!["start: r0".to_owned()];
    let (phrase, lexeme) = (
        LarkWriter {
            rules,
            in_lexeme: false,
        },
        LarkWriter {
            rules,
            in_lexeme: true,
        },
    );
    for (index, rule) in rules.iter().enumerate() {
        let body = match rule {
            Rule::Phrase(expr) => phrase.expr(expr),
            Rule::Lexeme(expr) => lexeme.expr(expr),
            Rule::Free(free) => lexeme.free(free),
        };
        lines.push(format!("{}: {body}", phrase.name(index)));
    }
    lines.join("\n")
}

struct LarkWriter<'a> {
    rules: &'a [Rule],
    in_lexeme: bool,
}

impl LarkWriter<'_> {
    fn name(&self, rule: usize) -> String {
        if matches!(self.rules[rule], Rule::Phrase(_)) {
            format!("r{rule}")
        } else {
            format!("L{rule}")
        }
    }

    fn expr(&self, expr: &Expr) -> String {
        let all = |parts: &[Expr]| parts.iter().map(|part| self.expr(part)).collect::<Vec<_>>();
        match expr {
            Expr::Text(text) if self.in_lexeme => literal(text),
            // A lexeme for each character, so that the lexer never passes the point where two patterns part.
            Expr::Text(text) => text
                .chars()
                .map(|c| literal(c.encode_utf8(&mut [0; 4])))
                .collect::<Vec<_>>()
                .join(" "),
            Expr::Class(class) => format!("/[{}]/", ranges(class)),
            Expr::Token(id) => format!("<[{id}]>"),
            Expr::Rule(rule) => self.name(*rule),
            Expr::Sequence(parts) if parts.is_empty() => literal(""),
            Expr::Sequence(parts) => all(parts).join(" "),
            Expr::Choice(options) => format!("({})", all(options).join(" | ")),
            Expr::Repeat(part, min, max) => {
                format!("({}){}", self.expr(part), quantifier(*min, *max))
            }
        }
    }

    fn free(&self, free: &Free) -> String {
        let mut conditions =
            vec![self.expr(&choice([one_of(free.chars.clone()), free.escape.clone()]).many())];
        for (before, strings) in [(ANYTHING, &free.avoid), (r"/[ \n]*/", &free.avoid_first)] {
            let strings = choice(strings.iter().map(|string| text(string)));
            if strings != NEVER {
                conditions.push(format!("~({before} {} {ANYTHING})", self.expr(&strings)));
            }
        }
        conditions.join(" & ")
    }
}

fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

fn ranges(class: &Class) -> String {
    class
        .0
        .iter()
        .map(|&(first, last)| format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(first), u32::from(last)))
        .collect()
}
