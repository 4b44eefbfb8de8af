//! Outputs that invite a decoder to read them again and again, through `tokenweir parse`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Cost, LimitsRun, UsageAtStart, in_time, tool};
use crate::api::with;
use crate::process::Process;

/// At a scale of 1.
const BYTES: usize = 200_000;

const JSON_CALL: &str = r#"<tool_call>{"name": "save", "arguments": {"text": "#;

/// Its name, the format, how the output starts, and the chunk that then repeats.
const CASES: [[&str; 4]; 14] = [
    ["Prose", "qwen3", "", " word"],
    ["Starts of a marker", "qwen3", "", "<tool_cal"],
    [
        "Openers of a call, in reasoning",
        "qwen3",
        "<think>",
        "<tool_call>{",
    ],
    ["Openers of a header", "harmony", "", "<|channel|>"],
    ["Starts of a stop sequence", "qwen3", "", "aaaa"],
    ["Backticks", "qwen3", "", "`"],
    ["Code spans and fences", "qwen3", "", "`` `\n```"],
    ["Line breaks", "qwen3", "a", "\n"],
    ["Spaces in arguments", "qwen3", JSON_CALL, " "],
    ["Nesting in arguments", "qwen3", JSON_CALL, "["],
    [
        "A bare call that never ends",
        "qwen3",
        r#"{"name": "save", "arguments": {"text": ""#,
        "a",
    ],
    [
        "False closers of a value",
        "qwen3_coder",
        "<function=save><parameter=text>",
        "</parameter>\n<parameter",
    ],
    [
        "Values under a `$ref` cycle",
        "qwen3_coder",
        "<function=save>",
        "<parameter=cycle>1</parameter>",
    ],
    ["Calls", "pythonic", "[", "save(),"],
];

impl LimitsRun<'_> {
    pub(super) async fn outputs(&self) {
        println!("\n| Output | 200 kB | 2 MB |\n| --- | --- | --- |");
        for [name, format, start, repeated] in CASES {
            let job = async |scale| {
                let chunks = std::iter::repeat_n(repeated, BYTES * scale / repeated.len());
                self.parse(format, [start].into_iter().chain(chunks).collect())
                    .await
            };
            self.compare(name, job).await;
        }
    }

    async fn parse(&self, format: &str, chunks: Value) -> Result<Cost> {
        let cycle = json!({"$ref": "#/properties/cycle"});
        let properties = json!({"text": {"type": "string"}, "cycle": {"anyOf": [cycle, cycle]}});
        let (tools, stop) = (
            [tool("save", json!({"properties": properties}))],
            format!("{:a>1024}", "b"),
        );
        let line = |chunks: Value| {
            format!(
                "{}\n",
                with(
                    json!({"format": format, "tools": tools, "stop": stop}),
                    Value::from_iter([("chunks", chunks)])
                )
            )
        };

        let mut process = Process::spawn(Command::new(self.binary).args(["parse", "--jsonl"]))?;
        // The first case loads the format.
        answer(&mut process, &line(json!([]))).await?;
        let (line, meter) = (line(chunks), UsageAtStart::start(&process)?);
        in_time(answer(&mut process, &line)).await?;
        meter.stop(&process)
    }
}

async fn answer(process: &mut Process, line: &str) -> Result<()> {
    process.write(line).await?;
    let result: Value = process.read_line().await?.parse()?;
    ensure!(result["finish_reason"].is_string(), "{result}");
    Ok(())
}
