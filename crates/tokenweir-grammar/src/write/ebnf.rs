//! The GBNF of llama.cpp, and the EBNF of xgrammar, which descends from it.

use std::collections::BTreeSet;

use regex_syntax::hir::ClassUnicodeRange;
use serde_json::json;

use super::{automaton, quantifier};
use crate::rules::{Class, EMPTY, Expr, Free, NEVER, Rule, choice, one_of, sequence};

/// llama.cpp ignores a grammar that counts to 2,000, so longer repetitions are made of blocks of this many.
const BLOCK: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum EbnfDialect {
    LlamaCpp,
    XGrammar,
}

pub(crate) fn gbnf(rules: &[Rule]) -> String {
    EbnfWriter::write(rules, EbnfDialect::LlamaCpp)
}

/// Only the `grammar` format of a structural tag can recurse in any syntax, so the tag is one of those.
pub(crate) fn structural_tag(rules: &[Rule]) -> String {
    let grammar = EbnfWriter::write(rules, EbnfDialect::XGrammar);
    json!({"type": "structural_tag", "format": {"type": "grammar", "grammar": grammar}}).to_string()
}

struct EbnfWriter {
    dialect: EbnfDialect,
    /// The rules, and after them those that writing them calls for.
    rules: Vec<Rule>,
}

impl EbnfWriter {
    fn write(rules: &[Rule], dialect: EbnfDialect) -> String {
        let mut writer = Self {
            dialect,
            rules: rules.to_vec(),
        };
        let (mut text, mut index) = ("root ::= r0\n".to_owned(), 0);
        while let Some(rule) = writer.rules.get_mut(index) {
            let body = match std::mem::replace(rule, Rule::Phrase(NEVER)) {
                Rule::Phrase(expr) | Rule::Lexeme(expr) => writer.expr(&expr),
                Rule::Free(free) => writer.free(&free),
            };
            text += &format!("r{index} ::= {body}\n");
            index += 1;
        }
        text
    }

    fn add(&mut self, expr: Expr) -> Expr {
        self.rules.push(Rule::Phrase(expr));
        Expr::Rule(self.rules.len() - 1)
    }

    fn expr(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Text(text) => literal(text),
            Expr::Class(class) => bracketed(class),
            Expr::Token(id) if self.dialect == EbnfDialect::LlamaCpp => format!("<[{id}]>"),
            Expr::Token(id) => format!("Token({id})"),
            Expr::Rule(rule) => format!("r{rule}"),
            Expr::Sequence(parts) if parts.is_empty() => literal(""),
            Expr::Sequence(parts) => self.all(parts).join(" "),
            Expr::Choice(options) => format!("({})", self.all(options).join(" | ")),
            Expr::Repeat(part, min, max) => self.repeat(part, *min, *max),
        }
    }

    fn all(&mut self, parts: &[Expr]) -> Vec<String> {
        parts.iter().map(|part| self.expr(part)).collect()
    }

    fn repeat(&mut self, part: &Expr, min: u32, max: Option<u32>) -> String {
        // llama.cpp multiplies the count by the size of what is repeated, unless that is a rule.
        let part = if matches!(part, Expr::Rule(_) | Expr::Class(_)) {
            part.clone()
        } else {
            self.add(part.clone())
        };
        if self.dialect == EbnfDialect::XGrammar || max.unwrap_or(min) <= BLOCK {
            return self.expr(&part) + &quantifier(min, max);
        }
        let block = self.add(part.clone().repeat(BLOCK, Some(BLOCK)));
        let exactly = |expr: &Expr, count| expr.clone().repeat(count, Some(count));
        let up_to = |expr: &Expr, count| expr.clone().repeat(0, Some(count));
        let more = match max.map(|max| ((max - min) / BLOCK, (max - min) % BLOCK)) {
            None => part.clone().many(),
            Some((0, rest)) => up_to(&part, rest),
            Some((blocks, rest)) => choice([
                sequence([up_to(&block, blocks - 1), up_to(&part, BLOCK - 1)]),
                sequence([exactly(&block, blocks), up_to(&part, rest)]),
            ]),
        };
        self.expr(&sequence([
            exactly(&block, min / BLOCK),
            exactly(&part, min % BLOCK),
            more,
        ]))
    }

    fn free(&mut self, free: &Free) -> String {
        if self.dialect == EbnfDialect::XGrammar
            && !free.avoid.is_empty()
            && *free == Free::text(free.avoid.clone())
        {
            let excludes = Vec::from_iter(shortest(&free.avoid).map(literal));
            return format!(
                "TagDispatch(loop_after_dispatch=false, excludes=({}))",
                excludes.join(", ")
            );
        }
        let first = self.rules.len();
        let (states, start) = automaton::states(free);
        for moves in states {
            let moves = moves
                .into_iter()
                .map(|(class, next)| sequence([one_of(class), Expr::Rule(first + next)]));
            let escape = sequence([free.escape.clone(), Expr::Rule(first + automaton::CLEAR)]);
            self.add(choice([EMPTY, escape].into_iter().chain(moves)));
        }
        self.expr(&Expr::Rule(first + start))
    }
}

/// The strings that hold none of the others, once each. Avoiding them avoids all, and xgrammar 0.1.32 takes no more.
fn shortest(strings: &[String]) -> impl Iterator<Item = &str> {
    let holds_another = |string: &&String| {
        strings
            .iter()
            .any(|other| other != *string && string.contains(other))
    };
    let shortest = strings.iter().filter(|string| !holds_another(string));
    BTreeSet::from_iter(shortest.map(String::as_str)).into_iter()
}

fn literal(text: &str) -> String {
    let character = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => escaped(c),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(character).collect::<String>())
}

/// A class that lacks only ASCII is written by what it lacks, which is shorter. No other may be: llama.cpp then refuses
/// every token that ends inside a character which could still turn out to be a missing one.
fn bracketed(class: &Class) -> String {
    let mut class = class.to_unicode();
    let is_negated = class
        .ranges()
        .last()
        .is_some_and(|last| last.end() == char::MAX && ('\x01'..='\u{80}').contains(&last.start()));
    if is_negated {
        class.negate();
    }
    let range = |range: &ClassUnicodeRange| match range.len() {
        1 => escaped(range.start()),
        _ => format!("{}-{}", escaped(range.start()), escaped(range.end())),
    };
    format!(
        "[{}{}]",
        if is_negated { "^" } else { "" },
        class.iter().map(range).collect::<String>()
    )
}

/// Never `\x`, after which xgrammar reads as many digits as there are.
fn escaped(c: char) -> String {
    match u32::from(c) {
        _ if c.is_ascii_alphanumeric() => c.to_string(),
        code @ ..=0xffff => format!(r"\u{code:04x}"),
        code => format!(r"\U{code:08x}"),
    }
}
