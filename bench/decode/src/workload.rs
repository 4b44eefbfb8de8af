//! Outputs to decode, and what they must decode to.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

/// The end of the prompt that every output follows.
pub const PROMPT: &str = "<|im_start|>assistant\n";

#[derive(Deserialize)]
pub struct Workload {
    pub name: String,
    pub syntax: Syntax,
    per_request: bool,
    pub stop: Vec<String>,
    /// Each has a `name`, a `description` and `parameters`.
    pub tools: Vec<Value>,
    pub samples: Vec<Sample>,
}

/// How calls are written: as by Qwen3, or as by Qwen3-Coder.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Syntax {
    Json,
    Xml,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub ids: Vec<u32>,
    text: String,
    reasoning: String,
    content: String,
    name: String,
    pub arguments: Option<Value>,
}

/// Where a subject copies its deltas, as a server would into a frame.
#[derive(Default)]
pub struct Decoded {
    /// The whole output, from a subject that only detokenizes.
    pub raw: Vec<u8>,
    pub reasoning: String,
    pub content: String,
    pub name: String,
    pub arguments: String,
}

impl Workload {
    pub fn read(file: &Path) -> Result<Self> {
        let json =
            std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// What a round's nanoseconds are divided by, and the unit of the result.
    pub fn measure(&self) -> (usize, &'static str) {
        if self.per_request {
            (self.samples.len(), "ns/request")
        } else {
            (
                self.samples.iter().map(|sample| sample.ids.len()).sum(),
                "ns/token",
            )
        }
    }
}

impl Sample {
    /// Parsers differ in the whitespace that they keep around a block, and in how they space JSON.
    pub fn check(&self, decoded: &Decoded) -> Result<()> {
        if !decoded.raw.is_empty() {
            ensure!(decoded.raw == self.text.as_bytes(), "wrong text");
            return Ok(());
        }
        ensure!(
            decoded.reasoning.trim() == self.reasoning,
            "wrong reasoning: {:.200}",
            decoded.reasoning
        );
        ensure!(
            decoded.content.trim() == self.content,
            "wrong content: {:.200}",
            decoded.content
        );
        ensure!(decoded.name == self.name, "wrong name: {}", decoded.name);
        let arguments = serde_json::from_str(&decoded.arguments).ok();
        ensure!(
            arguments == self.arguments,
            "wrong arguments: {:.200}",
            decoded.arguments
        );
        Ok(())
    }
}

impl Decoded {
    /// Buffers that are already paged in and never have to grow.
    pub fn with_room_for(workload: &Workload) -> Self {
        let longest = workload
            .samples
            .iter()
            .map(|sample| sample.text.len())
            .max()
            .unwrap_or(0);
        let room = || " ".repeat(2 * longest);
        Self {
            raw: room().into(),
            reasoning: room(),
            content: room(),
            name: room(),
            arguments: room(),
        }
    }

    pub fn clear(&mut self) {
        self.raw.clear();
        for field in [
            &mut self.reasoning,
            &mut self.content,
            &mut self.name,
            &mut self.arguments,
        ] {
            field.clear();
        }
    }
}
