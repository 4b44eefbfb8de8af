//! `dynamo-parsers-v2`, Dynamo's streaming parsers.

use dynamo_parsers_v2::{
    UnifiedParserEvent, UnifiedParserOutput, create_unified_parser_for_family,
};
use serde_json::json;

use super::Detokenizer;
use crate::Decode;
use crate::workload::{Decoded, Syntax, Workload};

/// Its parser for Qwen reads calls in XML only.
pub(super) fn prepare<'a>(
    detokenizer: Detokenizer<'a>,
    workload: &'a Workload,
) -> Option<Decode<'a>> {
    if workload.syntax == Syntax::Json
        && workload
            .samples
            .iter()
            .any(|sample| sample.arguments.is_some())
    {
        return None;
    }
    let tools: Vec<dynamo_parsers_v2::Tool> =
        serde_json::from_value(json!(workload.tools)).expect("valid tools");
    let copy = |output: &mut UnifiedParserOutput, decoded: &mut Decoded| {
        for event in output.events.drain(..) {
            match event {
                UnifiedParserEvent::Reasoning(text) => decoded.reasoning.push_str(&text),
                UnifiedParserEvent::Text(text) => decoded.content.push_str(&text),
                UnifiedParserEvent::ToolCall(call) => {
                    decoded.name.extend(call.name);
                    decoded.arguments.push_str(&call.arguments);
                }
                _ => {}
            }
        }
    };
    Some(Box::new(move |ids, decoded| {
        let mut parser = create_unified_parser_for_family("qwen3", &tools)?;
        let mut output = UnifiedParserOutput::default();
        detokenizer.run(ids, |text| {
            parser.parse_into(text, &mut output)?;
            copy(&mut output, decoded);
            Ok(())
        })?;
        copy(&mut parser.finish()?, decoded);
        Ok(())
    }))
}
