//! The one form that every grammar has before it is written out for an engine.

use std::collections::{BTreeSet, HashMap};

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

/// A set of characters, as sorted ranges.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Class(pub(crate) Vec<(char, char)>);

impl Class {
    pub(crate) fn of(ranges: impl IntoIterator<Item = (char, char)>) -> Self {
        Self::from(&unicode(ranges))
    }

    pub(crate) fn any() -> Self {
        Self(vec![('\0', char::MAX)])
    }

    pub(crate) fn has(&self, c: char) -> bool {
        self.0
            .iter()
            .any(|&(first, last)| (first..=last).contains(&c))
    }

    pub(crate) fn to_unicode(&self) -> ClassUnicode {
        unicode(self.0.iter().copied())
    }

    pub(crate) fn without(&self, chars: impl IntoIterator<Item = char>) -> Self {
        let mut class = self.to_unicode();
        class.difference(&unicode(chars.into_iter().map(|c| (c, c))));
        Self::from(&class)
    }
}

impl From<&ClassUnicode> for Class {
    fn from(class: &ClassUnicode) -> Self {
        Self(
            class
                .iter()
                .map(|range| (range.start(), range.end()))
                .collect(),
        )
    }
}

fn unicode(ranges: impl IntoIterator<Item = (char, char)>) -> ClassUnicode {
    ClassUnicode::new(
        ranges
            .into_iter()
            .map(|(first, last)| ClassUnicodeRange::new(first, last)),
    )
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Text(String),
    Class(Class),
    /// This token, and not its text spelled from others.
    Token(u32),
    Rule(usize),
    Sequence(Vec<Expr>),
    Choice(Vec<Expr>),
    Repeat(Box<Expr>, u32, Option<u32>),
}

pub(crate) const EMPTY: Expr = Expr::Sequence(Vec::new());
/// Matches no text at all. The constructors below drop whatever would need it.
pub(crate) const NEVER: Expr = Expr::Choice(Vec::new());

pub(crate) fn text(text: &str) -> Expr {
    if text.is_empty() {
        EMPTY
    } else {
        Expr::Text(text.to_owned())
    }
}

pub(crate) fn one_of(class: Class) -> Expr {
    if class.0.is_empty() {
        NEVER
    } else {
        Expr::Class(class)
    }
}

pub(crate) fn chars(ranges: &[(char, char)]) -> Expr {
    one_of(Class::of(ranges.iter().copied()))
}

pub(crate) fn sequence(parts: impl IntoIterator<Item = Expr>) -> Expr {
    let parts: Vec<_> = parts.into_iter().filter(|part| *part != EMPTY).collect();
    if parts.contains(&NEVER) {
        NEVER
    } else {
        only(parts).unwrap_or_else(Expr::Sequence)
    }
}

pub(crate) fn choice(options: impl IntoIterator<Item = Expr>) -> Expr {
    only(
        options
            .into_iter()
            .filter(|option| *option != NEVER)
            .collect(),
    )
    .unwrap_or_else(Expr::Choice)
}

fn only(list: Vec<Expr>) -> Result<Expr, Vec<Expr>> {
    <[Expr; 1]>::try_from(list).map(|[only]| only)
}

impl Expr {
    pub(crate) fn repeat(self, min: u32, max: Option<u32>) -> Self {
        match (min, max) {
            _ if max.is_some_and(|max| max < min) => NEVER,
            (1, Some(1)) => self,
            _ if max == Some(0) || self == EMPTY || self == NEVER && min == 0 => EMPTY,
            _ if self == NEVER => NEVER,
            _ => Self::Repeat(Box::new(self), min, max),
        }
    }

    pub(crate) fn optional(self) -> Self {
        self.repeat(0, Some(1))
    }

    pub(crate) fn many(self) -> Self {
        self.repeat(0, None)
    }

    /// The same, with `leaf` in place of each part that has no parts.
    pub(crate) fn map(&self, leaf: &mut impl FnMut(&Self) -> Self) -> Self {
        match self {
            Self::Sequence(parts) => sequence(parts.iter().map(|part| part.map(leaf))),
            Self::Choice(options) => choice(options.iter().map(|option| option.map(leaf))),
            Self::Repeat(part, min, max) => part.map(leaf).repeat(*min, *max),
            _ => leaf(self),
        }
    }

    /// `live` is [that of the rules](RuleSet::live).
    pub(crate) fn can_match(&self, live: &[bool]) -> bool {
        match self {
            Self::Rule(rule) => live[*rule],
            Self::Sequence(parts) => parts.iter().all(|part| part.can_match(live)),
            Self::Choice(options) => options.iter().any(|option| option.can_match(live)),
            Self::Repeat(part, min, _) => *min == 0 || part.can_match(live),
            _ => true,
        }
    }

    fn each_rule(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Rule(rule) => visit(*rule),
            Self::Sequence(parts) | Self::Choice(parts) => {
                parts.iter().for_each(|part| part.each_rule(visit))
            }
            Self::Repeat(part, ..) => part.each_rule(visit),
            _ => {}
        }
    }
}

/// Any run of `chars` and escapes, the empty one too, but for some strings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Free {
    pub(crate) chars: Class,
    pub(crate) escape: Expr,
    /// It holds none of these.
    pub(crate) avoid: Vec<String>,
    /// After any spaces and line breaks, it begins with none of these.
    pub(crate) avoid_first: Vec<String>,
}

impl Free {
    pub(crate) fn text(avoid: Vec<String>) -> Self {
        Self {
            chars: Class::any(),
            escape: NEVER,
            avoid,
            avoid_first: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    Phrase(Expr),
    /// A phrase with no tokens, phrases or recursion in it, which llguidance leaves to its fast lexer.
    ///
    /// That lexer takes the longest match and never goes back. So a lexeme must run up to the point at which it differs
    /// from its rivals, and free text must include the marker that ends it.
    Lexeme(Expr),
    Free(Free),
}

impl Rule {
    /// The same, with `spell`'s text in place of each token. Only phrases have any.
    pub(crate) fn with_tokens_spelled<'a>(&self, spell: impl Fn(u32) -> &'a str) -> Self {
        let Self::Phrase(expr) = self else {
            return self.clone();
        };
        Self::Phrase(expr.map(&mut |leaf| match *leaf {
            Expr::Token(id) => text(spell(id)),
            _ => leaf.clone(),
        }))
    }

    fn expr(&self) -> &Expr {
        match self {
            Self::Phrase(expr) | Self::Lexeme(expr) => expr,
            Self::Free(free) => &free.escape,
        }
    }
}

/// Rules under construction. Equal ones are kept once.
#[derive(Default)]
pub(crate) struct RuleSet {
    list: Vec<Rule>,
    known: HashMap<Rule, usize>,
}

impl RuleSet {
    pub(crate) fn phrase(&mut self, expr: Expr) -> Expr {
        if expr == EMPTY || expr == NEVER {
            expr
        } else {
            self.add(Rule::Phrase(expr))
        }
    }

    pub(crate) fn lexeme(&mut self, expr: Expr) -> Expr {
        if expr == EMPTY || expr == NEVER {
            expr
        } else {
            self.add(Rule::Lexeme(expr))
        }
    }

    pub(crate) fn free(&mut self, free: Free) -> Expr {
        self.add(Rule::Free(free))
    }

    fn add(&mut self, rule: Rule) -> Expr {
        Expr::Rule(*self.known.entry(rule).or_insert_with_key(|rule| {
            self.list.push(rule.clone());
            self.list.len() - 1
        }))
    }

    /// A phrase to [`define`](Self::define) later, so that it can refer to itself.
    pub(crate) fn declare(&mut self) -> usize {
        self.list.push(Rule::Phrase(NEVER));
        self.list.len() - 1
    }

    pub(crate) fn define(&mut self, rule: usize, expr: Expr) {
        self.list[rule] = Rule::Phrase(expr);
    }

    /// For each rule, whether some finite text matches it. An engine would lead the model into the others and leave it
    /// there.
    pub(crate) fn live(&self) -> Vec<bool> {
        let mut users = vec![Vec::new(); self.list.len()];
        for (user, rule) in self.list.iter().enumerate() {
            rule.expr().each_rule(&mut |used| users[used].push(user));
        }
        let mut live = vec![false; self.list.len()];
        let mut pending: BTreeSet<_> = (0..self.list.len()).collect();
        while let Some(index) = pending.pop_last() {
            let rule = &self.list[index];
            if !live[index] && (matches!(rule, Rule::Free(_)) || rule.expr().can_match(&live)) {
                live[index] = true;
                pending.extend(&users[index]);
            }
        }
        live
    }

    pub(crate) fn seal(self) -> Sealed {
        Sealed {
            live: self.live(),
            list: self.list,
        }
    }
}

pub(crate) struct Sealed {
    list: Vec<Rule>,
    live: Vec<bool>,
}

impl Sealed {
    pub(crate) fn can_match(&self, expr: &Expr) -> bool {
        expr.can_match(&self.live)
    }

    /// The live rules that `root` needs, numbered anew, after `root` itself.
    pub(crate) fn rooted_at(&self, root: &Expr) -> Vec<Rule> {
        let (mut order, mut numbers) = (Vec::new(), HashMap::new());
        let mut renumber = |expr: &Expr, order: &mut Vec<usize>| {
            let pruned = expr.map(&mut |leaf| {
                if self.can_match(leaf) {
                    leaf.clone()
                } else {
                    NEVER
                }
            });
            pruned.map(&mut |leaf| match *leaf {
                Expr::Rule(rule) => Expr::Rule(*numbers.entry(rule).or_insert_with(|| {
                    order.push(rule);
                    order.len()
                })),
                _ => leaf.clone(),
            })
        };
        let mut rules = vec![Rule::Phrase(renumber(root, &mut order))];
        while let Some(&next) = order.get(rules.len() - 1) {
            rules.push(match &self.list[next] {
                Rule::Phrase(expr) => Rule::Phrase(renumber(expr, &mut order)),
                Rule::Lexeme(expr) => Rule::Lexeme(renumber(expr, &mut order)),
                Rule::Free(free) => Rule::Free(Free {
                    escape: renumber(&free.escape, &mut order),
                    ..free.clone()
                }),
            });
        }
        rules
    }
}
