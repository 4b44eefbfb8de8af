//! A `vllm serve` command line: respelled where we have the same setting, and explained where we have not.

mod advice;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use tokenweir_model::LoadError;

/// The starts of the flags that lower a guard or raise a limit. Nobody is to set one on a guess of ours.
const GUARD_FLAGS: [&str; 5] = ["--trust-", "--allow", "--max-", "--log-content", "--record"];

/// How the line was read where it could have meant something else.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Plain,
    /// The last word after `--api-key` is the model, and not one more key.
    ModelAfterKey,
}

impl Reading {
    /// Adds the other reading to an error that this one may have caused.
    pub(super) fn explain(self, error: anyhow::Error) -> anyhow::Error {
        if self == Self::Plain || !error.chain().any(|cause| cause.is::<LoadError>()) {
            return error;
        }
        anyhow::anyhow!(
            "{error:#}; the last word after --api-key was taken for the model, so name the model first if that is a second key"
        )
    }
}

/// The arguments of `tokenweir serve` in our spelling. Those of other commands stay as they are.
pub(super) fn respell(
    args: Vec<OsString>,
    program: fn() -> clap::Command,
) -> (Vec<OsString>, Reading) {
    if args.get(1).is_none_or(|command| command != "serve") {
        return (args, Reading::Plain);
    }
    let flag_count = args
        .iter()
        .position(|arg| arg == "--")
        .unwrap_or(args.len());
    let (flags, rest) = args.split_at(flag_count);
    let mut groups = flags.chunk_by(|_, next| !is_flag(next));
    let mut respelled = groups.next().unwrap_or_default().to_vec();
    let mut last_further_key = None;
    for group in groups {
        let (name, attached) = split_flag(&group[0]);
        let values = Vec::from_iter(attached.iter().chain(&group[1..]).cloned());
        match (name.as_str(), values.as_slice()) {
            // First among the arguments, no flag's list can take it for one of its values.
            ("--model", [model, others @ ..]) => {
                respelled.insert(2, model.clone());
                respelled.extend_from_slice(others);
            }
            ("--max-model-len", [length, others @ ..]) => {
                respelled.extend(context_length(&length.to_string_lossy()));
                respelled.extend_from_slice(others);
            }
            // Left to clap, which says that the value is missing.
            ("--max-model-len", []) => respelled.push("--context-length".into()),
            ("--allowed-origins", []) => respelled.push("--allow-origin".into()),
            ("--allowed-origins", [origins, others @ ..]) => {
                respelled.push(allowed_origins(&origins.to_string_lossy()));
                respelled.extend_from_slice(others);
            }
            ("--api-key", [_, .., last]) => {
                respelled.extend(values.iter().map(|key| with_value("--api-key", key)));
                last_further_key = Some((respelled.len() - 1, last.clone()));
            }
            _ if group[0].to_str().is_none() => respelled.extend_from_slice(group),
            _ => {
                respelled.push(
                    attached.map_or_else(|| name.clone().into(), |value| with_value(&name, &value)),
                );
                respelled.extend_from_slice(&group[1..]);
            }
        }
    }
    respelled.extend_from_slice(rest);
    match last_further_key {
        Some((place, word)) if lacks_model(&respelled, program()) => {
            respelled[place] = word;
            (respelled, Reading::ModelAfterKey)
        }
        _ => (respelled, Reading::Plain),
    }
}

/// Whether a line is valid, and names neither a model nor a file of them.
fn lacks_model(args: &[OsString], program: clap::Command) -> bool {
    let matches = program.try_get_matches_from(args).ok();
    let Some((_, serve)) = matches.as_ref().and_then(clap::ArgMatches::subcommand) else {
        return false;
    };
    let has_file = serve.ids().any(|id| id == "config");
    !has_file && serve.value_source("model") != Some(ValueSource::CommandLine)
}

/// Says what to do with each of vLLM's flags among `args`, if one of them may be the cause of this error. In any case
/// it takes away a suggestion to lower a guard.
pub(super) fn improve(
    mut error: clap::Error,
    args: &[OsString],
    program: &clap::Command,
) -> clap::Error {
    if error.kind() != ErrorKind::UnknownArgument {
        return error;
    }
    let hints = [ContextKind::SuggestedArg, ContextKind::Suggested];
    let hinted = hints.map(|kind| error.get(kind).map(ToString::to_string).unwrap_or_default());
    if GUARD_FLAGS
        .iter()
        .any(|flag| hinted.iter().any(|hint| hint.contains(flag)))
    {
        // The line of usage has the suggestion too.
        for kind in hints.into_iter().chain([ContextKind::Usage]) {
            error.remove(kind);
        }
    }
    let is_serve = args.get(1).is_some_and(|command| command == "serve");
    let Some(serve) = program.find_subcommand("serve").filter(|_| is_serve) else {
        return error;
    };
    let is_ours = |name: &str| {
        let mut ours = serve.get_arguments().filter_map(clap::Arg::get_long);
        ours.any(|long| name.strip_prefix("--") == Some(long))
    };
    let names = args
        .iter()
        .filter(|arg| is_flag(arg))
        .map(|arg| split_flag(arg).0);
    let foreign = Vec::from_iter(names.filter(|name| !is_ours(name)));
    if foreign.iter().all(|name| advice::on(name).is_none()) {
        return error;
    }
    let line = |name: &String| {
        format!(
            "  {name}: {}\n",
            advice::on(name).unwrap_or(advice::UNKNOWN)
        )
    };
    let lines = String::from_iter(foreign.iter().map(line));
    let message = format!("leave these flags out:\n{lines}");
    clap::Error::raw(ErrorKind::UnknownArgument, message)
}

/// A negative number is a value.
fn is_flag(arg: &OsString) -> bool {
    matches!(arg.as_encoded_bytes(), [b'-', second, ..] if !second.is_ascii_digit())
}

/// A flag's name, with hyphens for the underscores that vLLM also takes, and the value after its `=`.
fn split_flag(arg: &OsString) -> (String, Option<OsString>) {
    let arg = arg.to_string_lossy();
    let (name, value) = match arg.split_once('=') {
        Some((name, value)) => (name, Some(value.into())),
        None => (&*arg, None),
    };
    (name.replace('_', "-"), value)
}

fn with_value(name: &str, value: &OsString) -> OsString {
    let mut flag = OsString::from(format!("{name}="));
    flag.push(value);
    flag
}

/// vLLM reads `32k` as 32,000 and `32K` as 32,768. Its `auto` and -1 leave the length to the engine, as we do anyway.
fn context_length(length: &str) -> Option<OsString> {
    if ["auto", "-1"].contains(&length) {
        return None;
    }
    let units = [
        ('k', 1e3),
        ('K', 1024.0),
        ('m', 1e6),
        ('M', 1024.0 * 1024.0),
    ];
    let scaled = units.into_iter().find_map(|(suffix, unit)| {
        let number: f64 = length.strip_suffix(suffix)?.parse().ok()?;
        Some((number * unit).round().to_string())
    });
    Some(format!("--context-length={}", scaled.as_deref().unwrap_or(length)).into())
}

/// vLLM takes a JSON list.
fn allowed_origins(origins: &str) -> OsString {
    let listed = serde_json::from_str::<Vec<String>>(origins).map(|list| list.join(","));
    format!("--allow-origin={}", listed.as_deref().unwrap_or(origins)).into()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Command;

    #[test]
    fn vllms_spellings_become_ours() {
        for (theirs, ours) in [
            (
                "a/b --max_model_len 32K --port=1",
                "a/b --context-length=32768 --port=1",
            ),
            ("--max-model-len=25.6k a/b", "--context-length=25600 a/b"),
            ("--max-model-len -1 --port 1", "--port 1"),
            ("--max-model-len --port 1", "--context-length --port 1"),
            (
                "--served-model-name x y --model a_b",
                "a_b --served-model-name x y",
            ),
            (r#"--allowed-origins ["a","b"]"#, "--allow-origin=a,b"),
            ("--api-key a gpt2", "--api-key=a gpt2"),
            (
                "--api-key=a gpt2 --api-key b",
                "--api-key=a gpt2 --api-key b",
            ),
            ("--api-key a b gpt2", "--api-key=a --api-key=b gpt2"),
            (
                "--api-key a b --port 1 m",
                "--api-key=a --api-key=b --port 1 m",
            ),
            ("--api-key a b --model m", "m --api-key=a --api-key=b"),
            ("--api-key a b -- m", "--api-key=a --api-key=b -- m"),
            ("--api-key a owner/name", "--api-key=a owner/name"),
            ("m --api-key a b/c", "m --api-key=a --api-key=b/c"),
            (
                "--api-key=a_b -- --max-model-len",
                "--api-key=a_b -- --max-model-len",
            ),
        ] {
            let words = |line| {
                Vec::from_iter(
                    format!("tokenweir serve {line}")
                        .split(' ')
                        .map(OsString::from),
                )
            };
            assert_eq!(respell(words(theirs), Command::command).0, words(ours));
        }
    }
}
