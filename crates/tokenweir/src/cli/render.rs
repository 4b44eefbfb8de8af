//! `tokenweir render`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use jiff::civil::DateTime;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir_api::chat::read_conversation;
use tokenweir_api::replace_lone_surrogates;
use tokenweir_model::HistoryMend;

use super::cases::{answer_each, read_keys};
use super::files::read_stdin;
use super::source::{Loaded, Source};

#[derive(clap::Args)]
pub(super) struct RenderArgs {
    #[command(flatten)]
    source: Source,

    /// Read one case a line, and write one JSON result a line
    #[arg(long, env = "TOKENWEIR_JSONL", value_parser = BoolishValueParser::new())]
    jsonl: bool,
}

#[derive(Deserialize)]
struct RenderCase {
    request: Value,
    now: Option<String>,
}

pub(super) fn run(args: RenderArgs) -> Result<()> {
    if args.jsonl {
        return answer_each(args.source, render_case);
    }
    let mut loaded = args.source.load()?;
    let request = serde_json::from_slice(&replace_lone_surrogates(read_stdin()?.as_bytes()))
        .context("standard input is not a JSON request")?;
    let (prompt, mends) = render(request, None, &mut loaded)?;
    if !mends.is_empty() {
        writeln!(io::stderr(), "Mends: {}", mends.join(", "))?;
    }
    let mut stdout = io::stdout();
    stdout.write_all(prompt.as_bytes())?;
    Ok(stdout.flush()?)
}

fn render_case(case: Value, loaded: &mut Loaded) -> Result<Value> {
    let RenderCase { request, now } = read_keys(&case)?;
    // The template sees the time on the clock, in whatever zone it was given.
    let now = now
        .map(|now| now.trim_end_matches('Z').parse())
        .transpose()
        .context("now")?;
    let (prompt, mends) = render(request, now, loaded)?;
    let mut result = json!({"prompt": prompt});
    if !mends.is_empty() {
        result["mends"] = mends.into();
    }
    Ok(result)
}

/// The prompt, and the names of the mends that the request got.
fn render(
    request: Value,
    now: Option<DateTime>,
    loaded: &mut Loaded,
) -> Result<(String, Vec<&'static str>)> {
    let template = loaded
        .template
        .as_mut()
        .context("there is no chat template: name a model that has one, or give one with --chat-template FILE")?;
    template.set_time(now);
    let (prompt, mends) = template.render_with_mends(&read_conversation(request)?)?;
    Ok((prompt, mends.into_iter().map(HistoryMend::as_str).collect()))
}
