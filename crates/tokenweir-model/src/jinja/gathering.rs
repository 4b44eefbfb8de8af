//! Makes a loop that gathers a text take linear time.
//!
//! Many templates list their tools with `{% set ns.text = ns.text + '\n' + (tool | tojson) %}`, which copies all the
//! text so far for each `+`. Where nothing else in the loop can read `ns.text`, it is a buffer until the loop ends.

use std::sync::{LazyLock, Mutex, MutexGuard};

use minijinja::value::{Object, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use regex::Regex;

use super::syntax::{SourcePiece, keyword, operand_length, pieces, string_length};
use super::{MAX_BYTES, invalid, printing};

/// A call of anything but a method or a filter, which could be a macro that reads the text.
static FREE_CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)([.|]\s*)?\b(\w+)\s*\("));
/// These are followed by a bracket, and are no calls.
const OPERATORS: [&str; 8] = ["and", "elif", "else", "if", "in", "is", "not", "or"];

static SET_ATTRIBUTE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?-u)^(\{%[-+]?\s*set\s+(\w+)\.(\w+)\s*=\s*)(?u:(.*?))(\s*[-+]?)$"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

pub(super) fn add_to(environment: &mut Environment) {
    environment.add_filter("__gather__", gather);
    environment.add_filter("__gathered__", |text: &Value| {
        let buffer = text.downcast_object_ref::<GatheredText>();
        buffer.map_or_else(|| text.clone(), |buffer| buffer.lock().as_str().into())
    });
    environment.add_test("__gathering__", |text: &Value| {
        text.downcast_object_ref::<GatheredText>().is_some()
    });
}

/// The source with its gathering loops rewritten. Line numbers are kept.
pub(super) fn rewrite(source: &str) -> String {
    let mut written = Vec::<String>::new();
    let mut tags = Vec::<(usize, &str)>::new();
    // The loop's first tag, unless another loop has begun since. So each tag is looked at for one loop at most.
    let mut loop_start = None;
    for piece in pieces(source) {
        let (SourcePiece::Text(text) | SourcePiece::Tag(text)) = piece;
        written.push(text.to_owned());
        let SourcePiece::Tag(tag) = piece else {
            continue;
        };
        tags.push((written.len() - 1, tag));
        match keyword(tag) {
            "for" => loop_start = Some(tags.len() - 1),
            "endfor" => {
                if let Some(start) = loop_start.take() {
                    rewrite_loop(source, &tags[start..], &mut written);
                }
            }
            _ => {}
        }
    }
    written.concat()
}

/// `tags` go from a `for` to its `endfor`, each with its place in `written`.
fn rewrite_loop(source: &str, tags: &[(usize, &str)], written: &mut [String]) {
    let found = tags
        .iter()
        .find_map(|&(place, tag)| Some((place, Addition::read(tag)?)));
    let (Some((place, addition)), Some(&(end_place, end))) = (found, tags.last()) else {
        return;
    };
    let code = String::from_iter(tags.iter().map(|&(_, tag)| tag));
    if !addition.is_only_use_in(&code) || addition.may_have_alias_in(source) {
        return;
    }
    written[place] = addition.rewritten();
    written[end_place] = addition.end_of_loop(end);
}

/// A tag that adds to the end of a text: `{% set namespace.attribute = namespace.attribute + operand + … %}`.
struct Addition<'a> {
    /// Up to the expression.
    opening: &'a str,
    namespace: &'a str,
    attribute: &'a str,
    /// `+` or `~`.
    operator: char,
    operands: Vec<&'a str>,
    /// From the expression's end.
    closing: &'a str,
}

impl<'a> Addition<'a> {
    fn read(tag: &'a str) -> Option<Self> {
        let (_, [opening, namespace, attribute, expression, closing]) =
            SET_ATTRIBUTE.captures(tag)?.extract();
        let mut rest = expression.strip_prefix(&format!("{namespace}.{attribute}"))?;
        let operator = rest.trim_start().chars().next()?;
        let mut operands = Vec::new();
        while !rest.is_empty() {
            rest = rest.trim_start().strip_prefix(operator)?;
            let operand;
            (operand, rest) = rest.split_at(operand_length(rest));
            operands.push(operand);
        }
        // Without a string among them, `+` may be adding numbers or lists.
        let has_string = operands.iter().any(|operand| is_string_literal(operand));
        let joins_text = operator == '~' || operator == '+' && has_string;
        joins_text.then_some(Self {
            opening,
            namespace,
            attribute,
            operator,
            operands,
            closing,
        })
    }

    /// Whether nothing else in a loop's code can read the text, and the loop is sure to reach its end.
    fn is_only_use_in(&self, code: &str) -> bool {
        let count = |word| count_word(code, word);
        let is_free_call = |call: regex::Captures| {
            call.get(1).is_none() && !OPERATORS.contains(&&call[2]) && &call[2] != "range"
        };
        // In a loop's `else`, these act on the loop around it.
        let may_jump_out = count("else") > 0 && count("break") + count("continue") > 0;
        count(self.attribute) == 2
            && count("recursive") == 0
            && !may_jump_out
            && !FREE_CALL.captures_iter(code).any(is_free_call)
    }

    /// Whether the namespace is ever used whole, other than to make it.
    fn may_have_alias_in(&self, source: &str) -> bool {
        let is_harmless = |after: &str| {
            let value = after.trim_start().strip_prefix('=').unwrap_or_default();
            after.starts_with('.') || value.trim_start().starts_with("namespace(")
        };
        !after_each(source, self.namespace).all(is_harmless)
    }

    fn target(&self) -> String {
        format!("{}.{}", self.namespace, self.attribute)
    }

    fn rewritten(&self) -> String {
        let (opening, target, closing) = (self.opening, self.target(), self.closing);
        let (takes_any_value, operands) = (self.operator == '~', self.operands.join(","));
        format!("{opening}{target}|__gather__({takes_any_value},{operands}){closing}")
    }

    /// The `endfor` tag, with the tags that make the text a string again before its closer.
    fn end_of_loop(&self, tag: &str) -> String {
        let (namespace, target) = (self.namespace, self.target());
        let (end, closing) = tag.split_at(tag.trim_end_matches(['-', '+']).len());
        format!(
            "{end}%}}{{% if {namespace} is defined and {target} is __gathering__ %}}\
             {{% set {target} = {target}|__gathered__ %}}{{% endif {closing}"
        )
    }
}

fn count_word(code: &str, word: &str) -> usize {
    after_each(code, word).count()
}

/// What follows each place where the code has this whole word.
fn after_each<'a>(code: &'a str, word: &'a str) -> impl Iterator<Item = &'a str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    code.match_indices(word).filter_map(move |(at, _)| {
        let (before, after) = (&code[..at], &code[at + word.len()..]);
        (!before.ends_with(is_in_word) && !after.starts_with(is_in_word)).then_some(after)
    })
}

fn is_string_literal(operand: &str) -> bool {
    let operand = operand.trim();
    operand.starts_with(['"', '\'']) && string_length(operand) == operand.len()
}

#[derive(Debug, Default)]
struct GatheredText(Mutex<String>);

impl Object for GatheredText {}

impl GatheredText {
    fn lock(&self) -> MutexGuard<'_, String> {
        self.0.lock().expect("no holder panics")
    }

    fn push(&self, value: &Value, takes_any_value: bool) -> Result<(), Error> {
        if !takes_any_value && value.kind() != ValueKind::String {
            let kind = value.kind();
            return Err(invalid(format!("cannot add a {kind} and a string")));
        }
        let text = &mut *self.lock();
        printing::write_str(text, value)?;
        if text.len() > MAX_BYTES {
            return Err(ErrorKind::WriteFailure.into());
        }
        Ok(())
    }
}

fn gather(so_far: &Value, takes_any_value: bool, operands: Rest<Value>) -> Result<Value, Error> {
    let Some(buffer) = so_far.downcast_object_ref::<GatheredText>() else {
        let buffer = GatheredText::default();
        buffer.push(so_far, takes_any_value)?;
        return gather(&Value::from_object(buffer), takes_any_value, operands);
    };
    for operand in operands.iter() {
        buffer.push(operand, takes_any_value)?;
    }
    Ok(so_far.clone())
}

#[cfg(test)]
mod tests {
    use minijinja::context;

    use super::*;

    /// There is no text after an error.
    fn render(source: &str) -> Option<String> {
        let mut environment = Environment::new();
        add_to(&mut environment);
        let variables = context! { words => vec!["a", "b", "c"], numbers => vec![1, 2] };
        environment.render_str(source, variables).ok()
    }

    #[test]
    fn a_loop_gives_the_same_text_whether_or_not_it_is_rewritten() {
        #[rustfmt::skip]
        let loops = [
            (true, "{% for w in words %}{% set ns.t = ns.t + ',' + (w | upper) %}{% endfor %}"),
            (true, "{%- for w in words -%} x {%- set ns.t = ns.t + w.x|default(w) + '-' -%} {%- endfor -%}  y"),
            (true, "{% for w in words %}{% if (w != 'b') %}{% set ns.t = ns.t ~ w ~ ns.n %}{% endif %}{% endfor %}"),
            (true, "{% for w in words %}{% set ns.t = ns.t + w + '.' %}{% break %}{% endfor %}"),
            (true, "{% for w in [] %}{% set none_.u = none_.u + '.' %}{% endfor %}"),
            (true, "{% for v in numbers %}{% for w in words %}{% set ns.t = ns.t ~ w %}{% endfor %}{{ ns.t }}{% endfor %}"),
            (true, "{% for w in numbers %}{% set ns.t = ns.t + ',' + w %}{% endfor %}"),
            (true, "{% for w in words %}{% set ns.n = ns.n + ',' + w %}{% endfor %}"),
            (false, "{% for w in numbers %}{% set ns.n = ns.n + w %}{% endfor %}"),
            (false, "{% for w in numbers %}{% set ns.n = ns.n + 'ab'|length %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + w + '.' if w == 'b' else w %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' + w * 2 %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' + w ~ 2 %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{{ ns.t }}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{{ ns['t'] }}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{{ ns|tojson }}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{{ show() }}{% endfor %}"),
            (false, "{% set a = ns %}{% for w in words %}{% set ns.t = ns.t + '.' %}{{ a|items|list }}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{% if w %}{% else %}{% break %}{% endif %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.tt + '.' %}{% endfor %}"),
            (false, "{% for w in words %}{% set ns.t = ns.t + '.' %}{% for v in words %}{{ ns.t }}{% endfor %}{% endfor %}"),
        ];
        for (is_rewritten, code) in loops {
            let start = "{% set ns = namespace(t='>', tt='', n=0) %}{% macro show() %}{{ ns.t }}{% endmacro %}";
            let source = format!("{start}{code}|{{{{ ns.t + '|' }}}}{{{{ ns.n }}}}");
            let rewritten = rewrite(&source);
            assert_eq!(rewritten != source, is_rewritten, "{code}");
            assert_eq!(render(&rewritten), render(&source), "{code}");
        }
    }
}
