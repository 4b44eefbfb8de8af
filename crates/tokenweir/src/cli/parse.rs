//! `tokenweir parse`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use serde_json::{Value, json};
use tokenweir_api::call_id;
use tokenweir_api::chat::read_options;
use tokenweir_core::{Call, Options, Outcome, Output, Tool};
use tokenweir_model::ChatTemplate;

use super::cases::answer_each;
use super::files::{read_file, read_stdin};
use super::source::{Loaded, Source};
use crate::case::{Case, Ending};
use crate::explain::harmless;

#[derive(clap::Args)]
pub(super) struct ParseArgs {
    #[command(flatten)]
    reading: Reading,

    /// Read one case a line, and write one JSON result a line
    #[arg(long, env = "TOKENWEIR_JSONL", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["tools", "prompt", "finish"])]
    jsonl: bool,
}

/// How to read the output on standard input.
#[derive(clap::Args)]
pub(super) struct Reading {
    #[command(flatten)]
    pub(super) source: Source,

    /// A JSON list of the tools on offer, as in Chat Completions. It types arguments and finds calls without markers
    #[arg(long, env = "TOKENWEIR_TOOLS", value_name = "FILE")]
    tools: Option<PathBuf>,

    /// The end of the prompt, which may have opened the reasoning [default: what the chat template writes, if any]
    #[arg(long, env = "TOKENWEIR_PROMPT", value_name = "TEXT")]
    prompt: Option<String>,

    /// Why the output ended
    #[arg(long, env = "TOKENWEIR_FINISH", value_enum, default_value_t)]
    finish: Ending,
}

impl Reading {
    pub(super) fn read_case(&self, template: Option<&ChatTemplate>) -> Result<Case> {
        Ok(Case {
            options: self
                .tools
                .as_deref()
                .map_or_else(|| Ok(any_tool()), read_tools)?,
            prompt: self
                .prompt
                .clone()
                .or_else(|| template?.sample_prompt())
                .unwrap_or_default(),
            chunks: vec![read_stdin()?],
            finish: self.finish.into(),
        })
    }
}

pub(super) fn run(args: ParseArgs) -> Result<()> {
    if args.jsonl {
        return answer_each(args.reading.source, parse_case);
    }
    let Loaded {
        lexicon, template, ..
    } = args.reading.source.load()?;
    let (output, outcome) = args.reading.read_case(template.as_ref())?.decode(&lexicon);
    Ok(show(&output, &outcome, &mut io::stdout().lock())?)
}

fn parse_case(case: Value, loaded: &mut Loaded) -> Result<Value> {
    let (output, outcome) = Case::read(case)?.decode(&loaded.lexicon);
    let call = |call: &Call| {
        let function = json!({"name": call.name, "arguments": call.arguments});
        json!({"id": call_id(), "type": "function", "function": function})
    };
    Ok(json!({
        "reasoning_content": output.reasoning,
        "content": output.content,
        "tool_calls": Vec::from_iter(output.calls.iter().map(call)),
        "finish_reason": outcome.reason.as_str(),
    }))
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
        writeln!(out, "{}:", harmless(title))?;
        text.lines()
            .try_for_each(|line| writeln!(out, "  {}", harmless(line)))
    };
    for (title, text) in [
        ("reasoning", &output.reasoning),
        ("content", &output.content),
    ] {
        if !text.is_empty() {
            section(title, text)?;
        }
    }
    for call in &output.calls {
        section(
            &format!("call to {} ({})", call.name, call.status.as_str()),
            &call.arguments,
        )?;
    }
    writeln!(out, "finish_reason: {}", outcome.reason.as_str())
}
