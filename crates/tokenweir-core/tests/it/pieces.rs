//! The pieces that outputs are made of, and the ways to cut one into tokens. The fuzzers use them too.

use tokenweir_core::{Format, TokenKind};

/// Every string in the format's file, cut at its holes and again into tags, and what else has meaning somewhere.
pub(crate) fn fragments(format: &Format) -> Vec<String> {
    fn collect(value: &toml::Value, found: &mut Vec<String>) {
        match value {
            toml::Value::String(pattern) => {
                let literals = pattern
                    .split('{')
                    .map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
                found.extend(
                    literals
                        .flat_map(|literal| literal.split_inclusive('>').chain([literal]))
                        .map(str::to_owned),
                );
            }
            toml::Value::Array(values) => values.iter().for_each(|value| collect(value, found)),
            toml::Value::Table(table) => table.values().for_each(|value| collect(value, found)),
            _ => {}
        }
    }
    let words = r#"` ``` { } [ ] ( ) " ' \ \u00 , : ; = < x é 🦩 1 -0. True null ping save text seats stops END "save""#;
    let common = words
        .split(' ')
        .chain(["\n", "\r\n", " ", "\"name\": ", "\"arguments\": "]);
    let mut found: Vec<_> = common.map(str::to_owned).collect();
    collect(
        &toml::Value::Table(format.source().parse().unwrap()),
        &mut found,
    );
    found.retain(|fragment| !fragment.is_empty());
    found
}

pub(crate) fn cut<'a>(mut bytes: &'a [u8], sizes: &[usize]) -> Vec<(&'a [u8], TokenKind)> {
    let mut sizes = sizes.iter().cycle();
    std::iter::from_fn(|| {
        bytes
            .split_off(..bytes.len().min(*sizes.next()?))
            .filter(|token| !token.is_empty())
    })
    .map(|token| (token, TokenKind::Ordinary))
    .collect()
}

/// Some of the format's tags, as a tokenizer might flag them. Those that end the turn would hide what follows.
pub(crate) fn specials(format: &Format, flags: u64) -> Vec<String> {
    let parts_of_tags = ["｜DSML｜", "]<]minimax[>["];
    let is_tag = |tag: &String| {
        let inside = tag
            .strip_prefix(['<', '['])
            .and_then(|tag| tag.strip_suffix(['>', ']']));
        inside.is_some_and(|inside| {
            !inside.contains(['<', '[', ' ', '\n']) && !inside.contains(parts_of_tags[0])
        })
    };
    let tags = fragments(format)
        .into_iter()
        .filter(is_tag)
        .chain(parts_of_tags.map(str::to_owned));
    tags.filter(|tag| flags >> (tag.len() % 64) & 1 == 1 && !format.end_tokens().contains(tag))
        .collect()
}

pub(crate) fn tokenize<'a>(
    bytes: &'a [u8],
    specials: &'a [String],
    sizes: &[usize],
) -> Vec<(&'a [u8], TokenKind)> {
    let (mut tokens, mut start, mut at) = (Vec::new(), 0, 0);
    while at < bytes.len() {
        if let Some(tag) = specials
            .iter()
            .find(|tag| bytes[at..].starts_with(tag.as_bytes()))
        {
            tokens.extend(cut(&bytes[start..at], sizes));
            tokens.push((tag.as_bytes(), TokenKind::Special));
            start = at + tag.len();
        }
        at = start.max(at + 1);
    }
    tokens.extend(cut(&bytes[start..], sizes));
    tokens
}
