//! `tokenweir render`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use jiff::civil::DateTime;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir_api::chat::read_conversation;

use super::cases::{answer_each, read_keys};
use super::files::read_stdin;
use super::source::{Loaded, Source};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    source: Source,

    /// Read one case a line, and write one JSON result a line
    #[arg(long, env = "TOKENWEIR_JSONL", value_parser = BoolishValueParser::new())]
    jsonl: bool,
}

#[derive(Deserialize)]
struct Case {
    request: Value,
    now: Option<String>,
}

pub(super) fn run(args: Args) -> Result<()> {
    if args.jsonl {
        return answer_each(args.source, render_case);
    }
    let mut loaded = args.source.load()?;
    let request =
        serde_json::from_str(&read_stdin()?).context("standard input is not a JSON request")?;
    let mut stdout = io::stdout();
    stdout.write_all(render(request, None, &mut loaded)?.as_bytes())?;
    Ok(stdout.flush()?)
}

fn render_case(case: Value, loaded: &mut Loaded) -> Result<Value> {
    let Case { request, now } = read_keys(&case)?;
    // The template sees the time on the clock, in whatever zone it was given.
    let now = now
        .map(|now| now.trim_end_matches('Z').parse())
        .transpose()
        .context("now")?;
    Ok(json!({"prompt": render(request, now, loaded)?}))
}

fn render(request: Value, now: Option<DateTime>, loaded: &mut Loaded) -> Result<String> {
    let template = loaded
        .template
        .as_mut()
        .context("a format has no prompts: name a model or a chat template")?;
    template.set_time(now);
    Ok(template.render(&read_conversation(request)?)?)
}
