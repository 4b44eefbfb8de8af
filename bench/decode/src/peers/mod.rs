//! The peers. Each parses text, so each sits behind `llm-tokenizer`. Each subject has a Cargo feature of its name.

#[cfg(feature = "dynamo")]
mod dynamo;
#[cfg(feature = "smg-legacy")]
mod legacy;
#[cfg(feature = "smg")]
mod symphony;

use std::sync::Arc;

use anyhow::{Result, bail};
use llm_tokenizer::traits::Tokenizer;
use llm_tokenizer::{Sequence, SequenceDecoderOutput, StopSequenceConfig, StopSequenceDecoder};

use crate::workload::Workload;
use crate::{Decode, Subject};

pub struct Peer {
    tokenizer: Arc<dyn Tokenizer>,
    parser: for<'a> fn(Detokenizer<'a>, &'a Workload) -> Option<Decode<'a>>,
}

impl Peer {
    pub fn load(name: &str, tokenizer: &str) -> Result<Self> {
        let parser = match name {
            #[cfg(feature = "smg")]
            "smg" => symphony::prepare,
            #[cfg(feature = "smg-legacy")]
            "smg-legacy" => legacy::prepare,
            #[cfg(feature = "dynamo")]
            "dynamo" => dynamo::prepare,
            "llm-tokenizer" => no_parser,
            _ => bail!("this build has no subject named {name}"),
        };
        Ok(Self {
            tokenizer: llm_tokenizer::create_tokenizer_from_file(tokenizer)?,
            parser,
        })
    }
}

impl Subject for Peer {
    fn prepare<'a>(&'a self, workload: &'a Workload) -> Option<Decode<'a>> {
        (self.parser)(
            Detokenizer {
                tokenizer: &self.tokenizer,
                stop: &workload.stop,
            },
            workload,
        )
    }
}

struct Detokenizer<'a> {
    tokenizer: &'a Arc<dyn Tokenizer>,
    stop: &'a [String],
}

impl Detokenizer<'_> {
    /// Hands on the text of each id that has any.
    fn run(&self, ids: &[u32], mut parse: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut parse = |text: String| {
            if text.is_empty() {
                Ok(())
            } else {
                parse(&text)
            }
        };
        if self.stop.is_empty() {
            let mut sequence = Sequence::new(Arc::clone(self.tokenizer));
            return ids
                .iter()
                .try_for_each(|&id| parse(sequence.append_token(id)?));
        }
        let mut parse = |output| {
            if let SequenceDecoderOutput::Text(text) = output {
                parse(text)
            } else {
                Ok(())
            }
        };
        let config = StopSequenceConfig {
            stop_sequences: self.stop.to_vec(),
            ..Default::default()
        };
        let mut decoder = StopSequenceDecoder::new(Arc::clone(self.tokenizer), config, false);
        ids.iter()
            .try_for_each(|&id| parse(decoder.process_token(id)?))?;
        parse(decoder.flush())
    }
}

fn no_parser<'a>(detokenizer: Detokenizer<'a>, _: &'a Workload) -> Option<Decode<'a>> {
    Some(Box::new(move |ids, decoded| {
        detokenizer.run(ids, |text| {
            decoded.raw.extend_from_slice(text.as_bytes());
            Ok(())
        })
    }))
}

#[cfg(any(feature = "smg", feature = "smg-legacy"))]
fn openai_tools(workload: &Workload) -> Vec<openai_protocol::common::Tool> {
    let tools = workload
        .tools
        .iter()
        .map(|function| serde_json::json!({"type": "function", "function": function}));
    serde_json::from_value(tools.collect()).expect("valid tools")
}
