//! Rewrites the few pieces of Jinja2 syntax that minijinja reads otherwise. Line numbers are kept.

use super::syntax::{SourcePiece, keyword, operand_length, pieces, string_length};

/// The method that stands for `"…" % values`, since minijinja's `%` takes only numbers.
pub(super) const PERCENT_METHOD: &str = "__mod__";

pub(super) fn adapt(source: &str) -> String {
    // Jinja2 reads every kind of line break as `\n`, in strings too.
    let source = source
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut adapted = String::with_capacity(source.len());
    for piece in pieces(&source) {
        match piece {
            SourcePiece::Text(text) => adapted.push_str(text),
            SourcePiece::Tag(tag) => adapt_tag(tag, &mut adapted),
        }
    }
    adapted
}

fn adapt_tag(tag: &str, out: &mut String) {
    match keyword(tag) {
        // transformers' own tag only notes where its body lies, and gives it a scope of its own.
        "generation" | "endgeneration" => out.push_str(&tag.replacen("generation", "with", 1)),
        // Jinja2 lets these end in a colon, as in Python.
        "if" | "elif" | "else" | "for"
            if tag.trim_end_matches(['-', '+']).trim_end().ends_with(':') =>
        {
            let (code, end) = tag.rsplit_once(':').unwrap_or_default();
            adapt_expression(code, out);
            out.push_str(end);
        }
        _ => adapt_expression(tag, out),
    }
}

fn adapt_expression(mut code: &str, out: &mut String) {
    while let Some(start) = code.find(['"', '\'', '~']) {
        out.push_str(&code[..start]);
        code = match code[start..].strip_prefix('~') {
            Some(operand) => adapt_concatenation(operand, out),
            None => adapt_literal(&code[start..], out),
        };
    }
    out.push_str(code);
}

/// minijinja's `~` prints floats and collections its own way, so the value to its right is made a string first.
fn adapt_concatenation<'a>(code: &'a str, out: &mut String) -> &'a str {
    out.push('~');
    let (operand, rest) = code.split_at(operand_length(code));
    let binds_tighter =
        rest.trim_start().starts_with(['*', '/', '%']) || rest.trim_start().starts_with("is ");
    if binds_tighter || operand.trim_start().starts_with(['"', '\'', '-']) {
        return code;
    }
    adapt_expression(operand, out);
    out.push_str("|string");
    rest
}

/// Writes the string that `code` starts with, and the values of a `%` that follows it.
fn adapt_literal<'a>(code: &'a str, out: &mut String) -> &'a str {
    let (literal, rest) = code.split_at(string_length(code));
    adapt_escapes(literal, out);
    let (space, after) = rest.split_at(rest.len() - rest.trim_start().len());
    let Some(after) = after.strip_prefix('%') else {
        return rest;
    };
    let (values, rest) = after.split_at(operand_length(after));
    out.extend([".", PERCENT_METHOD, "(", space]);
    adapt_expression(values, out);
    out.push(')');
    rest
}

/// Python keeps the backslash of an escape that it does not know, and has some that minijinja lacks.
fn adapt_escapes(literal: &str, out: &mut String) {
    let mut letters = literal.chars();
    while let Some(letter) = letters.next() {
        if letter != '\\' {
            out.push(letter);
            continue;
        }
        match letters.next() {
            Some(
                known @ ('\\' | '\'' | '"' | 'b' | 'f' | 'n' | 'r' | 't' | 'u' | 'x' | '0'..='7'),
            ) => {
                out.extend(['\\', known]);
            }
            Some('a') => out.push('\x07'),
            Some('v') => out.push('\x0b'),
            Some('\n') => out.extend([&literal[..1], "\n", &literal[..1]]),
            Some('U') => {
                let digits: String = letters.by_ref().take(8).collect();
                let code = u32::from_str_radix(&digits, 16)
                    .ok()
                    .and_then(char::from_u32);
                let mut units = [0; 2];
                let units = code
                    .unwrap_or(char::REPLACEMENT_CHARACTER)
                    .encode_utf16(&mut units);
                out.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
            }
            unknown => out.extend(['\\', '\\'].into_iter().chain(unknown)),
        }
    }
}
