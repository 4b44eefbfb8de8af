//! A decoder's options as a line has them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tokenweir_core::{Options, Tool};

#[derive(Serialize, Deserialize)]
struct RecordedOptions {
    tools: Vec<RecordedTool>,
    max_calls: Option<usize>,
    json_answer: bool,
    stop: Vec<String>,
    include_stop: bool,
    ignore_end: bool,
    constrained: bool,
    continues_answer: bool,
}

#[derive(Serialize, Deserialize)]
struct RecordedTool {
    name: String,
    parameters: Value,
}

pub(super) fn serialize<S: Serializer>(options: &Options, to: S) -> Result<S::Ok, S::Error> {
    let tools = options.tools.iter().map(|tool| RecordedTool {
        name: tool.name.clone(),
        parameters: tool.parameters.clone(),
    });
    let recorded = RecordedOptions {
        tools: tools.collect(),
        max_calls: options.max_calls,
        json_answer: options.json_answer,
        stop: options.stop.clone(),
        include_stop: options.include_stop,
        ignore_end: options.ignore_end,
        constrained: options.constrained,
        continues_answer: options.continues_answer,
    };
    recorded.serialize(to)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Options, D::Error> {
    let recorded = RecordedOptions::deserialize(from)?;
    let tools = recorded.tools.into_iter();
    let mut options = Options::default();
    options.tools = tools
        .map(|tool| Tool::new(tool.name, tool.parameters))
        .collect();
    options.max_calls = recorded.max_calls;
    options.json_answer = recorded.json_answer;
    options.stop = recorded.stop;
    options.include_stop = recorded.include_stop;
    options.ignore_end = recorded.ignore_end;
    options.constrained = recorded.constrained;
    options.continues_answer = recorded.continues_answer;
    Ok(options)
}
