//! `tokenweir parse`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::builder::BoolishValueParser;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenweir_api::call_id;
use tokenweir_api::chat::read_options;
use tokenweir_core::{Call, Decoder, Finish, Lexicon, Options, Outcome, Output, Tool};

use super::cases::{answer_each, read_keys};
use super::files::{read_file, read_stdin};
use super::source::{Loaded, Source};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    source: Source,

    /// A JSON list of the tools on offer, as in Chat Completions. It types arguments and finds calls without markers
    #[arg(long, env = "TOKENWEIR_TOOLS", value_name = "FILE", conflicts_with = "jsonl")]
    tools: Option<PathBuf>,

    /// The end of the prompt, which may have opened the reasoning [default: what the chat template writes, if any]
    #[arg(long, env = "TOKENWEIR_PROMPT", value_name = "TEXT", conflicts_with = "jsonl")]
    prompt: Option<String>,

    /// Why the output ended
    #[arg(long, env = "TOKENWEIR_FINISH", value_enum, default_value_t, conflicts_with = "jsonl")]
    finish: Ending,

    /// Read one case a line, and write one JSON result a line
    #[arg(long, env = "TOKENWEIR_JSONL", value_parser = BoolishValueParser::new())]
    jsonl: bool,
}

#[derive(Clone, Copy, Default, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Ending {
    /// The model ended its turn
    #[default]
    Stop,
    /// A token limit cut it off
    Length,
}

#[derive(Deserialize)]
struct Case {
    prompt: Option<String>,
    chunks: Option<Vec<String>>,
    text: Option<String>,
    finish: Option<Ending>,
}

pub(super) fn run(args: Args) -> Result<()> {
    if args.jsonl {
        return answer_each(args.source, parse_case);
    }
    let Loaded { lexicon, template, .. } = args.source.load()?;
    let options = args.tools.as_deref().map_or_else(|| Ok(any_tool()), read_tools)?;
    let prompt = args.prompt.or_else(|| template?.sample_prompt()).unwrap_or_default();
    let (output, outcome) = decode(&lexicon, &options, &prompt, &[read_stdin()?], args.finish);
    Ok(show(&output, &outcome, &mut io::stdout().lock())?)
}

fn parse_case(case: Value, loaded: &mut Loaded) -> Result<Value> {
    let Case { prompt, chunks, text, finish } = read_keys(&case)?;
    let Some(chunks) = chunks.or(text.map(|text| vec![text])) else { bail!("the case has no `chunks` and no `text`") };
    let (options, prompt) = (read_options(case)?, prompt.unwrap_or_default());
    let (output, outcome) = decode(&loaded.lexicon, &options, &prompt, &chunks, finish.unwrap_or_default());
    let call = |Call { name, arguments, .. }: &Call| json!({"id": call_id(), "type": "function", "function": {"name": name, "arguments": arguments}});
    Ok(json!({
        "reasoning_content": output.reasoning,
        "content": output.content,
        "tool_calls": Vec::from_iter(output.calls.iter().map(call)),
        "finish_reason": outcome.reason.as_str(),
    }))
}

fn decode(lexicon: &Lexicon, options: &Options, prompt: &str, chunks: &[String], ending: Ending) -> (Output, Outcome) {
    let (mut decoder, mut output) = (Decoder::new(lexicon, options, prompt), Output::default());
    chunks.iter().for_each(|chunk| decoder.push_text(chunk, &mut output));
    let finish = match ending {
        Ending::Stop => Finish::Stop,
        Ending::Length => Finish::Length,
    };
    let outcome = decoder.finish(finish, &mut output);
    (output, outcome)
}

/// With no tool on offer, call markers would be text. With one, a marked call to any name is a call.
fn any_tool() -> Options {
    let mut options = Options::default();
    options.tools = [Tool::new("any_tool", Value::Null)].into();
    options
}

fn read_tools(path: &Path) -> Result<Options> {
    let context = || format!("{} is not a list of tools", path.display());
    let tools: Value = serde_json::from_str(&read_file(path)?).with_context(context)?;
    read_options(json!({"tools": tools})).with_context(context)
}

fn show(output: &Output, outcome: &Outcome, out: &mut impl Write) -> io::Result<()> {
    let mut section = |title: &str, text: &str| {
        writeln!(out, "{title}:")?;
        text.lines().try_for_each(|line| writeln!(out, "  {line}"))
    };
    for (title, text) in [("reasoning", &output.reasoning), ("content", &output.content)] {
        if !text.is_empty() {
            section(title, text)?;
        }
    }
    for call in &output.calls {
        section(&format!("call to {} ({})", call.name, call.status.as_str()), &call.arguments)?;
    }
    writeln!(out, "finish_reason: {}", outcome.reason.as_str())
}
