//! Reads a client's grammar: GBNF, which is also xgrammar's EBNF, or Lark without its directives.

use std::collections::HashMap;

use super::{Problem, check, check_parts, parts, read_regex};
use crate::limits;
use crate::rules::{Class, Expr, choice, one_of, sequence, text};

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    /// `root ::= [a-z]+`
    Gbnf,
    /// `start: /[a-z]+/`
    Lark,
}

impl Notation {
    fn definition_sign(self) -> &'static str {
        match self {
            Self::Gbnf => "::=",
            Self::Lark => ":",
        }
    }

    fn root(self) -> &'static str {
        match self {
            Self::Gbnf => "root",
            Self::Lark => "start",
        }
    }
}

/// The rules, of which the first is the root.
pub(super) fn parse(source: &str) -> Result<Vec<Expr>, Problem> {
    check(source.len(), limits::TEXT_PATTERN_BYTES, "bytes")?;
    let mut parser = GrammarParser {
        rest: source,
        notation: Notation::Gbnf,
        places: HashMap::new(),
        rules: Vec::new(),
        regex_parts: 0,
    };
    parser.skip_space();
    if parser.next_definition().is_none() {
        parser.notation = Notation::Lark;
    }
    parser.definitions().map_err(|problem| {
        let read = &source[..source.len() - parser.rest.len()];
        format!("line {}: {problem}", read.matches('\n').count() + 1)
    })?;
    let defined = |(name, rule): (&str, Option<Expr>)| {
        rule.ok_or_else(|| format!("the rule `{name:.64}` is not defined"))
    };
    parser.rules.into_iter().map(defined).collect()
}

struct GrammarParser<'a> {
    rest: &'a str,
    notation: Notation,
    places: HashMap<&'a str, usize>,
    /// In the order in which they were first named.
    rules: Vec<(&'a str, Option<Expr>)>,
    /// A short regex can have thousands of ranges, so these are counted as they come.
    regex_parts: usize,
}

impl<'a> GrammarParser<'a> {
    fn definitions(&mut self) -> Result<(), Problem> {
        self.place_of(self.notation.root())?;
        while !self.rest.is_empty() {
            let (name, body) = self
                .next_definition()
                .ok_or_else(|| self.unexpected("a rule such as `root ::= ...`"))?;
            self.rest = body;
            let (place, rule) = (self.place_of(name)?, self.alternatives(0)?);
            if self.rules[place].1.replace(rule).is_some() {
                return Err(format!("the rule `{name:.64}` is defined twice"));
            }
        }
        Ok(())
    }

    /// The name and what follows its sign, if a definition comes next.
    fn next_definition(&self) -> Option<(&'a str, &'a str)> {
        let modifiers: &[char] = match self.notation {
            Notation::Gbnf => &[],
            Notation::Lark => &['?', '!'],
        };
        let (name, rest) = split_name(self.rest.strip_prefix(modifiers).unwrap_or(self.rest))?;
        let body = rest
            .trim_start()
            .strip_prefix(self.notation.definition_sign())?;
        Some((name, body))
    }

    fn place_of(&mut self, name: &'a str) -> Result<usize, Problem> {
        let place = *self.places.entry(name).or_insert_with(|| {
            self.rules.push((name, None));
            self.rules.len() - 1
        });
        check(self.rules.len(), limits::GRAMMAR_RULES, "rules")?;
        Ok(place)
    }

    fn alternatives(&mut self, depth: usize) -> Result<Expr, Problem> {
        let mut options = vec![self.sequence(depth)?];
        while self.eat("|") {
            options.push(self.sequence(depth)?);
        }
        Ok(choice(options))
    }

    fn sequence(&mut self, depth: usize) -> Result<Expr, Problem> {
        let mut items = Vec::new();
        loop {
            self.skip_space();
            let is_over = self.rest.is_empty() || self.rest.starts_with(['|', ')', ']']);
            if is_over || self.next_definition().is_some() {
                return Ok(sequence(items));
            }
            let item = self.item(depth)?;
            items.push(match self.repetition()? {
                Some((min, max)) => item.repeat(min, max),
                None => item,
            });
        }
    }

    fn item(&mut self, depth: usize) -> Result<Expr, Problem> {
        if let Some((name, rest)) = split_name(self.rest) {
            self.rest = rest;
            return self.place_of(name).map(Expr::Rule);
        }
        let notation = self.notation;
        match notation {
            _ if self.eat("(") => self.group(")", depth),
            _ if self.eat("\"") => self.literal("\""),
            _ if self.eat("'") => self.literal("'"),
            Notation::Gbnf if self.eat("[") => self.class(),
            Notation::Gbnf if self.eat(".") => Ok(one_of(Class::any())),
            Notation::Lark if self.eat("[") => self.group("]", depth).map(Expr::optional),
            Notation::Lark if self.eat("/") => self.regex(),
            _ => Err(self.unexpected("a rule's name, a string, a class or a group")),
        }
    }

    fn group(&mut self, closer: &str, depth: usize) -> Result<Expr, Problem> {
        check(depth + 1, limits::SCHEMA_DEPTH, "nested groups")?;
        let inside = self.alternatives(depth + 1)?;
        self.expect(closer)?;
        Ok(inside)
    }

    /// It stands on the line of what it repeats, since Lark may begin a line with `?`.
    fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>, Problem> {
        self.skip_blanks();
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(bounds));
            }
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let min = self.count().unwrap_or(0);
        let max = if self.eat(",") {
            self.count()
        } else {
            Some(min)
        };
        self.expect("}")?;
        Ok(Some((min, max)))
    }

    fn count(&mut self) -> Option<u32> {
        self.skip_blanks();
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let count = self.rest[..self.rest.len() - rest.len()].parse().ok()?;
        self.rest = rest;
        self.skip_blanks();
        Some(count)
    }

    fn literal(&mut self, quote: &str) -> Result<Expr, Problem> {
        let mut string = String::new();
        while !self.eat(quote) {
            string.push(self.character()?);
        }
        Ok(text(&string))
    }

    fn class(&mut self) -> Result<Expr, Problem> {
        let (is_negated, mut ranges) = (self.eat("^"), Vec::new());
        while !self.eat("]") {
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            ranges.push((first, if is_range { self.character()? } else { first }));
        }
        let mut class = Class::of(ranges).to_unicode();
        if is_negated {
            class.negate();
        }
        Ok(one_of(Class::from(&class)))
    }

    fn regex(&mut self) -> Result<Expr, Problem> {
        let start = self.rest;
        while !self.eat("/") {
            self.eat("\\");
            self.next_char()?;
        }
        let expr = read_regex(&start[..start.len() - self.rest.len() - 1])?;
        self.regex_parts += parts(&expr);
        check_parts(self.regex_parts)?;
        Ok(expr)
    }

    /// One character of a string or a class, which may be an escape.
    fn character(&mut self) -> Result<char, Problem> {
        if !self.eat("\\") {
            return self.next_char();
        }
        match self.next_char()? {
            'n' => Ok('\n'),
            'r' => Ok('\r'),
            't' => Ok('\t'),
            'f' => Ok('\x0c'),
            'b' => Ok('\x08'),
            '0' => Ok('\0'),
            'x' => self.code_point(2),
            'u' => self.code_point(4),
            'U' => self.code_point(8),
            sign if sign.is_ascii_punctuation() => Ok(sign),
            other => Err(format!("`\\{other}` is not an escape")),
        }
    }

    fn code_point(&mut self, digits: usize) -> Result<char, Problem> {
        let code = self.rest.get(..digits);
        let code = code.and_then(|code| char::from_u32(u32::from_str_radix(code, 16).ok()?));
        let code = code.ok_or_else(|| self.unexpected("a character's code"))?;
        self.rest = &self.rest[digits..];
        Ok(code)
    }

    fn next_char(&mut self) -> Result<char, Problem> {
        let mut chars = self.rest.chars();
        let next = chars
            .next()
            .ok_or("a string, class or regex is not closed")?;
        self.rest = chars.as_str();
        Ok(next)
    }

    fn eat(&mut self, sign: &str) -> bool {
        let rest = self.rest.strip_prefix(sign);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), Problem> {
        if self.eat(sign) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{sign}`")))
        }
    }

    fn unexpected(&self, wanted: &str) -> Problem {
        match self.rest.lines().next() {
            Some(line) => format!("expected {wanted}, got `{line:.20}`"),
            None => format!("expected {wanted}, got the end"),
        }
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
    }

    /// Skips whitespace and comments.
    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') || self.rest.starts_with("//") {
            let next_line = self.rest.split_once('\n').map_or("", |(_, next)| next);
            self.rest = next_line.trim_start();
        }
    }
}

fn split_name(source: &str) -> Option<(&str, &str)> {
    let rest = source.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
    let name = &source[..source.len() - rest.len()];
    (!name.is_empty()).then_some((name, rest))
}
