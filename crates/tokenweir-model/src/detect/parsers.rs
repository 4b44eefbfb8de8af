//! The values of `--tool-call-parser` and `--reasoning-parser`, by which other servers choose half a format each.

use std::str::FromStr;

use serde::Deserialize;
use tokenweir_core::Format;
use tokenweir_core::spec::FormatSpec;

use super::markup::literals;

/// The names by which other servers are told to go by the checkpoint, as happens here unasked.
const FROM_CHECKPOINT: [&str; 3] = ["auto", "hf", "response_template"];

/// A name that no parser has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{name}` is not one of the parsers: {}", known.join(", "))]
pub struct UnknownParser {
    name: String,
    known: Vec<String>,
}

/// How calls are written, by a format's name or alias. The rest of the format is still found from the model's files.
#[derive(Clone, Debug, Default)]
pub struct ToolCallParser(pub(super) Option<Format>);

/// How reasoning is written, by a name that vLLM, SGLang or SMG has for it.
#[derive(Clone, Debug, Default)]
pub struct ReasoningParser(pub(super) Option<Format>);

#[derive(Deserialize)]
struct ParserTable {
    parsers: Vec<ParserEntry>,
}

/// Parsers that have a `reasoning` pattern, or those of a built-in `format`.
#[derive(Deserialize)]
struct ParserEntry {
    names: Vec<String>,
    reasoning: Option<String>,
    format: Option<String>,
}

impl FromStr for ToolCallParser {
    type Err = UnknownParser;

    fn from_str(name: &str) -> Result<Self, UnknownParser> {
        choose(name, Format::named(name), names(Format::all().iter())).map(Self)
    }
}

impl FromStr for ReasoningParser {
    type Err = UnknownParser;

    fn from_str(name: &str) -> Result<Self, UnknownParser> {
        let table: ParserTable =
            toml::from_str(include_str!("reasoning_parsers.toml")).expect("the table is tested");
        let entry = table
            .parsers
            .iter()
            .find(|entry| entry.names.iter().any(|own| own == name));
        let format = entry
            .and_then(ParserEntry::format)
            .or_else(|| Format::named(name).filter(Format::has_reasoning));
        let listed = table
            .parsers
            .iter()
            .flat_map(|entry| entry.names.iter().map(String::as_str));
        choose(
            name,
            format,
            listed.chain(names(Format::all().iter().filter(|f| f.has_reasoning()))),
        )
        .map(Self)
    }
}

impl ParserEntry {
    fn format(&self) -> Option<Format> {
        let reasoning = self.reasoning.iter().collect();
        let own = || {
            FormatSpec {
                reasoning,
                ..FormatSpec::named("plain")
            }
            .compile()
            .ok()
        };
        self.format.as_deref().and_then(Format::named).or_else(own)
    }
}

fn names<'a>(formats: impl Iterator<Item = &'a Format>) -> impl Iterator<Item = &'a str> {
    formats.flat_map(|format| {
        format
            .aliases()
            .iter()
            .map(String::as_str)
            .chain([format.name()])
    })
}

fn choose<'a>(
    name: &str,
    format: Option<Format>,
    known: impl Iterator<Item = &'a str>,
) -> Result<Option<Format>, UnknownParser> {
    if format.is_some() || FROM_CHECKPOINT.contains(&name) {
        return Ok(format);
    }
    let known: std::collections::BTreeSet<_> =
        known.chain(FROM_CHECKPOINT).map(str::to_owned).collect();
    Err(UnknownParser {
        name: name.to_owned(),
        known: known.into_iter().collect(),
    })
}

/// The format with the reasoning of `other`. In a format of messages, reasoning and calls cannot be parted.
pub(super) fn with_reasoning_of(mut spec: FormatSpec, other: FormatSpec) -> FormatSpec {
    if spec.messages.is_some() {
        return spec;
    } else if other.messages.is_some() {
        return other;
    }
    // A pattern with the same markers stays, since it has the template's whitespace.
    let is_kept = |own: &String| {
        other
            .reasoning
            .iter()
            .any(|given| literals(given) == literals(own))
    };
    let (kept, dropped): (Vec<_>, Vec<_>) = spec.reasoning.drain(..).partition(is_kept);
    let is_new = |given: &&String| !kept.iter().any(|own| literals(given) == literals(own));
    spec.reasoning = kept
        .iter()
        .chain(other.reasoning.iter().filter(is_new))
        .collect();
    spec.content.retain(|block| {
        !dropped
            .iter()
            .flat_map(|own| literals(own))
            .any(|marker| block.contains(marker))
    });
    other
        .content
        .iter()
        .for_each(|block| spec.content.add(block));
    spec
}
