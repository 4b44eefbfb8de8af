//! An output and its result as a line of a case file, so that a bug report is a test.

use serde_json::{Value, json};
use tokenweir_core::{Call, Format, Outcome, Output, Tool};

use crate::case::Case;

/// The line, and whether it gives this result when it is read back.
pub(super) fn case_line(
    format: &Format,
    case: &Case,
    output: &Output,
    outcome: &Outcome,
) -> (Value, bool) {
    let mut line = without_format(format.name(), case, output, outcome);
    let passes_in = |format: &Format| {
        let replayed = Case::read(line.clone()).map(|case| case.decode(&format.clone().into()));
        replayed.is_ok_and(|replayed| (&replayed.0, &replayed.1) == (output, outcome))
    };
    // A model's format is often a built-in one with changes, which most outputs do not touch.
    let built_in = Format::named(format.name());
    let built_in =
        built_in.filter(|built_in| built_in.source() == format.source() || passes_in(built_in));
    let passes = passes_in(built_in.as_ref().unwrap_or(format));
    if built_in.is_some() {
        line.as_object_mut()
            .expect("a line is an object")
            .shift_insert(1, "format".into(), format.name().into());
    } else {
        line["format_toml"] = format.source().into();
    }
    (line, passes)
}

fn without_format(format_name: &str, case: &Case, output: &Output, outcome: &Outcome) -> Value {
    let Case {
        options,
        prompt,
        chunks,
        finish,
    } = case;
    let tool = |tool: &Tool| {
        let function = json!({"name": tool.name, "parameters": tool.parameters});
        json!({"type": "function", "function": function})
    };
    let call = |Call {
                    name, arguments, ..
                }: &Call| json!({"name": name, "arguments_text": arguments});
    let mut line = json!({
        "id": format!("{format_name}-{:.8}", blake3::hash(chunks.concat().as_bytes()).to_hex()),
        "tools": (!options.tools.is_empty()).then(|| Vec::from_iter(options.tools.iter().map(tool))),
        "tool_choice": (options.max_calls == Some(0)).then_some("none"),
        "parallel_tool_calls": (options.max_calls == Some(1)).then_some(false),
        "response_format": options.json_answer.then(|| json!({"type": "json_object"})),
        "stop": (!options.stop.is_empty()).then_some(&options.stop),
        "include_stop_str_in_output": options.include_stop.then_some(true),
        "prompt": (!prompt.is_empty()).then_some(prompt),
        "chunks": chunks,
        "finish": finish.as_str(),
        "expect": {
            "reasoning": output.reasoning,
            "content": output.content,
            "tool_calls": Vec::from_iter(output.calls.iter().map(call)),
            "finish_reason": outcome.reason.as_str(),
        },
        "exact": true,
    });
    line.as_object_mut()
        .expect("a line is an object")
        .retain(|_, value| !value.is_null());
    line
}
