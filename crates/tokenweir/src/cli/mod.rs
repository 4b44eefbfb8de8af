//! The command line.

mod cases;
mod check;
mod checkpoint;
mod config;
mod engine;
mod explain;
mod files;
mod formats;
mod inspect;
mod llama_server;
mod logging;
mod parse;
mod render;
mod serve;
mod source;
mod trajectories;
mod vllm_flags;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use crate::explain::harmless;

/// An OpenAI- and Anthropic-compatible server for open models, with one streaming decoder.
#[derive(Parser)]
#[command(
    name = "tokenweir",
    bin_name = "tokenweir",
    version,
    max_term_width = 120
)]
enum Command {
    /// Serve a model through Chat Completions, Responses and Messages
    Serve(Box<serve::ServeArgs>),
    /// Test a file for `serve --config`, and list its models and keys
    Check(check::CheckArgs),
    /// Read a model's output on standard input, and show its reasoning, content and tool calls
    Parse(parse::ParseArgs),
    /// Read a model's output on standard input, and show what each token became and why
    Explain(explain::ExplainArgs),
    /// Read a Chat Completions request on standard input, and show the prompt that the model would get
    Render(render::RenderArgs),
    /// Say which format a model writes and why, and print it as a file to edit and pass to --format
    Inspect(inspect::InspectArgs),
    /// Write a JSON line of ids, mask and logprobs for each conversation that `serve --record` recorded
    Trajectories(trajectories::TrajectoriesArgs),
    /// List the built-in formats, with the names that other servers have for them
    Formats,
    /// Print the script that completes tokenweir's commands and flags in a shell
    Completions {
        /// The shell that will load the script
        shell: Shell,
    },
}

/// Runs the command that `args` spell, the program's name first, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let args = args.into_iter().map(Into::into).collect();
    let (args, reading) = vllm_flags::respell(args, Command::command);
    let matches = Command::command().try_get_matches_from(&args);
    let parsed = matches.and_then(|matches| Ok((Command::from_arg_matches(&matches)?, matches)));
    let (command, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(usage) => {
            let usage = vllm_flags::improve(usage, &args, &Command::command());
            let _nobody_to_tell = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let (_, flags) = matches.subcommand().expect("every command has a name");
    match command.run(flags) {
        Err(error) if !is_broken_pipe(&error) => {
            let error = reading.explain(error);
            // It may quote the input.
            eprintln!("error: {}", harmless(&format!("{error:#}")));
            1
        }
        _ => 0,
    }
}

impl Command {
    fn run(self, flags: &ArgMatches) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args, flags),
            Self::Check(args) => check::run(args),
            Self::Parse(args) => parse::run(args),
            Self::Explain(args) => explain::run(args),
            Self::Render(args) => render::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Trajectories(args) => trajectories::run(args),
            Self::Formats => formats::run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tokenweir", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Whether the reader of our output has all that it wants, as `head` soon does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_help_and_a_variable_named_after_it() {
        Command::command().debug_assert();
        for flag in Command::command()
            .get_subcommands()
            .flat_map(|command| command.get_arguments())
        {
            assert!(flag.get_help().is_some(), "{flag:?} has no help");
            if let Some(name) = flag.get_long() {
                let variable = format!("TOKENWEIR_{}", name.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(variable.as_ref()));
            }
        }
    }
}
