//! `reasoning-parser`, then `tool-parser`: SMG's older parsers.

use anyhow::Context;
use futures::FutureExt;
use reasoning_parser::{Qwen3Parser, ReasoningParser};
use tool_parser::ToolParser;
use tool_parser::parsers::{QwenParser, QwenXmlParser};
use tool_parser::types::ToolCallItem;

use super::{Detokenizer, openai_tools};
use crate::Decode;
use crate::workload::{Decoded, Syntax, Workload};

/// `tool-parser` reads a call from its start at every token, so a longer one would take it minutes.
const LONGEST_OUTPUT: usize = 20_000;

/// Both are reset between requests, which is cheaper than making them anew.
pub(super) fn prepare<'a>(
    detokenizer: Detokenizer<'a>,
    workload: &'a Workload,
) -> Option<Decode<'a>> {
    if workload
        .samples
        .iter()
        .any(|sample| sample.ids.len() > LONGEST_OUTPUT)
    {
        return None;
    }
    let tools = openai_tools(workload);
    let mut thoughts = Qwen3Parser::new();
    let mut calls: Box<dyn ToolParser> = match workload.syntax {
        Syntax::Json => Box::new(QwenParser::new()),
        Syntax::Xml => Box::new(QwenXmlParser::new()),
    };
    let copy = |items: Vec<ToolCallItem>, decoded: &mut Decoded| {
        for item in items {
            decoded.name.extend(item.name);
            decoded.arguments.push_str(&item.parameters);
        }
    };
    Some(Box::new(move |ids, decoded| {
        thoughts.reset();
        calls.reset();
        detokenizer.run(ids, |text| {
            let split = thoughts.parse_reasoning_streaming_incremental(text)?;
            decoded.reasoning.push_str(&split.reasoning_text);
            if !split.normal_text.is_empty() {
                let parsed = calls
                    .parse_incremental(&split.normal_text, &tools)
                    .now_or_never()
                    .context("it waits")??;
                decoded.content.push_str(&parsed.normal_text);
                copy(parsed.calls, decoded);
            }
            Ok(())
        })?;
        decoded
            .content
            .push_str(&calls.take_unstreamed_normal_text());
        decoded.content.push_str(&thoughts.flush()?.normal_text);
        copy(
            calls.get_unstreamed_tool_args().unwrap_or_default(),
            decoded,
        );
        Ok(())
    }))
}
