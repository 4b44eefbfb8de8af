//! The cases in `tests/cases`: an output, and what it must become.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use tokenweir_core::{Finish, Format, Options, Status, Tool};

use crate::trace::{decode, format, with_tools};

#[derive(Deserialize)]
struct File {
    case: Vec<Case>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    why: String,
    format: String,
    prompt: String,
    text: String,
    cut_off: bool,
    no_tools: bool,
    only_tool: Option<String>,
    max_calls: Option<usize>,
    json_answer: bool,
    continues_answer: bool,
    stop: Vec<String>,
    include_stop: bool,
    reasoning: String,
    content: String,
    /// Each is `NAME ARGUMENTS`, after its status and a colon unless that is `complete`.
    calls: Vec<String>,
    /// What must be reported, in alphabetical order, where the case is about that.
    mends: Option<Vec<String>>,
}

fn cases(source: &str) -> Vec<Case> {
    toml::from_str::<File>(source).unwrap().case
}

#[test]
fn the_rules_hold() {
    let mut failures = Vec::new();
    for case in cases(include_str!("../cases/rules.toml")) {
        let mut options = if case.no_tools {
            Options::default()
        } else {
            with_tools()
        };
        if let Some(name) = case.only_tool {
            options.tools = [Tool::new(name, Value::Null)].into();
        }
        (
            options.max_calls,
            options.json_answer,
            options.continues_answer,
        ) = (case.max_calls, case.json_answer, case.continues_answer);
        (options.stop, options.include_stop) = (case.stop, case.include_stop);
        let finish = if case.cut_off {
            Finish::Length
        } else {
            Finish::Stop
        };
        let trace = decode(
            &format(&case.format),
            &options,
            &case.prompt,
            &case.text,
            finish,
        );
        let (output, mends) = (
            trace.output,
            Vec::from_iter(trace.mends.iter().map(|mend| mend.as_str())),
        );
        if case.mends.is_some_and(|expected| expected != mends) {
            failures.push(format!("{}\n     got the mends {mends:?}", case.why));
        }
        let calls = output.calls.iter().map(|call| match call.status {
            Status::Complete => format!("{} {}", call.name, call.arguments),
            status => format!("{}: {} {}", status.as_str(), call.name, call.arguments),
        });
        let (got, expected) = (
            (output.reasoning, output.content, calls.collect::<Vec<_>>()),
            (case.reasoning, case.content, case.calls),
        );
        if got != expected {
            failures.push(format!(
                "{}\n     got {got:?}\nexpected {expected:?}",
                case.why
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// A round trip cannot catch a mistyped marker, so each format also has an example that was written out apart from it.
#[test]
fn every_format_reads_its_example() {
    let examples = cases(include_str!("../cases/examples.toml"));
    let covered: BTreeSet<_> = examples.iter().map(|case| case.format.as_str()).collect();
    assert_eq!(
        covered,
        Format::all()
            .iter()
            .filter(|format| format.has_calls())
            .map(Format::name)
            .collect()
    );
    for case in &examples {
        let output = decode(
            &format(&case.format),
            &with_tools(),
            &case.prompt,
            &case.text,
            Finish::Stop,
        )
        .output;
        let calls: Vec<_> = output
            .calls
            .iter()
            .map(|call| {
                (
                    call.name.as_str(),
                    serde_json::from_str::<Value>(&call.arguments).unwrap(),
                )
            })
            .collect();
        assert_eq!(
            calls,
            [("save", serde_json::json!({"path": "a", "n": 1}))],
            "{}",
            case.format
        );
        assert_eq!(
            (&output.reasoning, &output.content),
            (&case.reasoning, &case.content),
            "{}",
            case.format
        );
    }
}
