//! Just enough of Jinja's syntax to rewrite a template's source.

use std::iter;

#[derive(Clone, Copy)]
pub(super) enum SourcePiece<'a> {
    /// Text, comments, raw blocks, and the closers of tags.
    Text(&'a str),
    /// A `{% … %}` or `{{ … }}`, up to its closer.
    Tag(&'a str),
}

/// Cuts a source into pieces that join to it.
pub(super) fn pieces(mut source: &str) -> impl Iterator<Item = SourcePiece<'_>> {
    iter::from_fn(move || {
        let (length, is_tag) = match source.as_bytes() {
            [] => return None,
            [b'{', b'#', ..] => (source.find("#}").unwrap_or(source.len()), false),
            [b'{', b'%', ..] if keyword(source) == "raw" => (raw_block_length(source), false),
            [b'{', b'%', ..] => (tag_length(source, "%}"), true),
            [b'{', b'{', ..] => (tag_length(source, "}}"), true),
            [b'{', ..] => (1, false),
            _ => (source.find('{').unwrap_or(source.len()), false),
        };
        let piece;
        (piece, source) = source.split_at(length);
        Some(if is_tag {
            SourcePiece::Tag(piece)
        } else {
            SourcePiece::Text(piece)
        })
    })
}

/// The first word of the `{% … %}` tag that `tag` starts with. A `{{ … }}` has none.
pub(super) fn keyword(tag: &str) -> &str {
    let inside = tag.strip_prefix("{%").unwrap_or_default();
    let inside = inside.trim_start_matches(['-', '+']).trim_start();
    &inside[..word_length(inside)]
}

fn tag_length(source: &str, closer: &str) -> usize {
    let mut end = 2;
    while end < source.len() && !source[end..].starts_with(closer) {
        end += unit_length(&source[end..]);
    }
    end
}

fn raw_block_length(block: &str) -> usize {
    block
        .match_indices("{%")
        .map(|(at, _)| at)
        .find(|&at| keyword(&block[at..]) == "endraw")
        .unwrap_or(block.len())
}

/// The length of an operand with its attributes, subscripts, calls and filters.
pub(super) fn operand_length(code: &str) -> usize {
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
pub(super) fn unit_length(code: &str) -> usize {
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

pub(super) fn word_length(code: &str) -> usize {
    code.find(|c: char| !c.is_alphanumeric() && c != '_')
        .unwrap_or(code.len())
}

pub(super) fn string_length(code: &str) -> usize {
    let bytes = code.as_bytes();
    let mut at = 1;
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes.len().min(at + 1)
}
