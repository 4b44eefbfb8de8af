//! `smg-symphony`, SMG's parser.

use symphony::formats::Table;
use symphony::{Declared, Engine, EngineFinish, Event, Events, Input, Parser};

use super::{Detokenizer, openai_tools};
use crate::Decode;
use crate::workload::{PROMPT, Syntax, Workload};

/// It is given no token spans, which spares it the counting of tokens, and schemas only where it needs them.
pub(super) fn prepare<'a>(
    detokenizer: Detokenizer<'a>,
    workload: &'a Workload,
) -> Option<Decode<'a>> {
    let (format, tools) = match workload.syntax {
        Syntax::Json => (Table::Qwen3.format(), Vec::new()),
        Syntax::Xml => (Table::Qwen3Tagged.format(), openai_tools(workload)),
    };
    Some(Box::new(move |ids, decoded| {
        let mut engine = Engine::new(format.clone(), Declared::of(&tools));
        let mut feed = |input: Input<'_>| {
            let mut events = Events::new();
            engine.feed(input, &mut events)?;
            for event in events.as_slice() {
                match event {
                    Event::Reasoning(delta) => decoded.reasoning.push_str(&delta.text),
                    Event::Content(delta) => decoded.content.push_str(&delta.text),
                    Event::ToolCallStart { name, .. } => decoded.name.push_str(name),
                    Event::ToolCallArguments { json, .. } => decoded.arguments.push_str(json),
                    _ => {}
                }
            }
            Ok(())
        };
        feed(Input::Prompt {
            token_ids: &[],
            text: PROMPT,
        })?;
        detokenizer.run(ids, |text| {
            feed(Input::Delta {
                token_ids: &[],
                text,
                spans: &[],
            })
        })?;
        feed(Input::End {
            finish: EngineFinish::Stop,
        })
    }))
}
