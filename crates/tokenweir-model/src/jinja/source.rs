//! Rewrites the few pieces of Jinja2 syntax that minijinja reads otherwise. Line numbers are kept.

/// The method that stands for `"…" % values`, since minijinja's `%` takes only numbers.
pub(super) const PERCENT_METHOD: &str = "__mod__";

pub(super) fn adapt(source: &str) -> String {
    // Jinja2 reads every kind of line break as `\n`, in strings too.
    let source = source
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let mut adapted = String::with_capacity(source.len());
    let mut rest = source.as_str();
    while let Some(start) = rest.find('{') {
        adapted.push_str(&rest[..start]);
        rest = &rest[start..];
        let verbatim = match rest.as_bytes().get(1) {
            Some(b'#') => rest.find("#}").unwrap_or(rest.len()),
            Some(b'%') if keyword(rest) == "raw" => raw_block_length(rest),
            Some(b'%' | b'{') => {
                rest = adapt_tag(rest, &mut adapted);
                continue;
            }
            _ => 1,
        };
        adapted.push_str(&rest[..verbatim]);
        rest = &rest[verbatim..];
    }
    adapted + rest
}

/// The first word of the `{% … %}` tag that `tag` starts with.
fn keyword(tag: &str) -> &str {
    let inside = tag[2..].trim_start_matches(['-', '+']).trim_start();
    &inside[..word_length(inside)]
}

fn raw_block_length(block: &str) -> usize {
    block
        .match_indices("{%")
        .map(|(at, _)| at)
        .find(|&at| keyword(&block[at..]) == "endraw")
        .unwrap_or(block.len())
}

/// Writes the tag that `source` starts with, and returns what follows it.
fn adapt_tag<'a>(source: &'a str, out: &mut String) -> &'a str {
    let is_block = source.starts_with("{%");
    let closer = if is_block { "%}" } else { "}}" };
    let mut end = 2;
    while end < source.len() && !source[end..].starts_with(closer) {
        end += unit_length(&source[end..]);
    }
    let (tag, rest) = source.split_at(end);
    match keyword(tag) {
        // transformers' own tag only notes where its body lies, and gives it a scope of its own.
        "generation" | "endgeneration" if is_block => {
            out.push_str(&tag.replacen("generation", "with", 1))
        }
        // Jinja2 lets these end in a colon, as in Python.
        "if" | "elif" | "else" | "for"
            if is_block && tag.trim_end_matches(['-', '+']).trim_end().ends_with(':') =>
        {
            let (code, end) = tag.rsplit_once(':').unwrap_or_default();
            adapt_expression(code, out);
            out.push_str(end);
        }
        _ => adapt_expression(tag, out),
    }
    rest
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

/// The length of an operand with its attributes, subscripts, calls and filters.
fn operand_length(code: &str) -> usize {
    let mut rest = code.trim_start();
    rest = rest.strip_prefix('-').unwrap_or(rest);
    loop {
        rest = &rest[unit_length(rest)..];
        if let Some(name) = rest.trim_start().strip_prefix(['.', '|']) {
            rest = name.trim_start();
        } else if !rest.starts_with(['(', '[']) {
            return code.len() - rest.len();
        }
    }
}

/// The length of the string, bracketed group, word or other character that `code` starts with.
fn unit_length(code: &str) -> usize {
    let (mut length, mut depth) = (0, 0_usize);
    while let Some(first) = code[length..].chars().next() {
        match first {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        length += match first {
            '"' | '\'' => string_length(&code[length..]),
            _ => word_length(&code[length..]).max(first.len_utf8()),
        };
        if depth == 0 {
            break;
        }
    }
    length
}

fn word_length(code: &str) -> usize {
    code.find(|c: char| !c.is_alphanumeric() && c != '_')
        .unwrap_or(code.len())
}

fn string_length(code: &str) -> usize {
    let bytes = code.as_bytes();
    let mut at = 1;
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes.len().min(at + 1)
}
