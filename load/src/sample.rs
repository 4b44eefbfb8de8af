//! What the model says. It follows from a request's seed, so a client and any worker know it without asking each other.

use anyhow::{Result, bail};
use rand::prelude::*;
use serde_json::json;
use tokenweir_model::{Checkpoint, Tokenizer};

/// Only its tokenizer and template are used.
pub(crate) const MODEL: &str = "ibm-granite/granite-4.0-350m";
/// It has reasoning, which the model's own format lacks.
pub(crate) const FORMAT: &str = "qwen3";
pub(crate) const TOOL: &str = "save";

/// Some need escaping, some look like the start of a marker, and some have a character that spans tokens.
const WORDS: [&str; 16] = [
    "the", "river", "weir", "holds", "water", "and", "1.0", "\"so\"", "a\\b", "x\ny", "<b>",
    "<tool", "{", "blå", "堰", "🦭",
];
/// One token of the model's, which makes many bytes of output at little cost to a worker.
const RULE: &str = " ----------------------------------------------------------------";
const RULES: usize = 150_000;

/// The fields of an answer.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct AnswerFields {
    pub(crate) reasoning: String,
    pub(crate) content: String,
    pub(crate) tool: String,
    pub(crate) arguments: String,
}

impl AnswerFields {
    pub(crate) fn starts_with(&self, start: &Self) -> bool {
        self.fields()
            .iter()
            .zip(start.fields())
            .all(|(whole, start)| whole.starts_with(start))
    }

    fn fields(&self) -> [&str; 4] {
        [&self.reasoning, &self.content, &self.tool, &self.arguments]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OutputKind {
    /// Reasoning, an answer, and at times a call: about 70 tokens.
    Short,
    /// The same, but every worker fails halfway through it.
    Doomed,
    /// The same, but it kills each worker that gets it.
    Poison,
    /// It outlasts the run, so it is still going at the end unless it was aborted.
    Endless,
    /// 10 MB at once, which is more than a socket holds.
    Flood,
}

const KINDS: [OutputKind; 5] = [
    OutputKind::Short,
    OutputKind::Doomed,
    OutputKind::Poison,
    OutputKind::Endless,
    OutputKind::Flood,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct ScriptedOutput {
    pub(crate) seed: u64,
    pub(crate) kind: OutputKind,
}

impl ScriptedOutput {
    pub(crate) fn nth(index: usize, kind: OutputKind) -> Self {
        Self::from_seed((index * KINDS.len() + kind as usize) as u64)
    }

    pub(crate) fn from_seed(seed: u64) -> Self {
        Self {
            seed,
            kind: KINDS[seed as usize % KINDS.len()],
        }
    }

    /// What a client must get.
    pub(crate) fn turn(self) -> AnswerFields {
        let mut turn = self.opening();
        turn.content += &RULE.repeat(self.rules());
        turn
    }

    /// The turn, less the rules at the end of a long one.
    fn opening(self) -> AnswerFields {
        let mut random = StdRng::seed_from_u64(self.seed);
        let has_call = self.rules() == 0 && random.random();
        let mut words = |count| {
            let words =
                Vec::from_iter((0..count).map(|_| WORDS[random.random_range(0..WORDS.len())]));
            format!("So {}.", words.join(" "))
        };
        let mut turn = AnswerFields {
            reasoning: words(8),
            content: words(if has_call { 8 } else { 24 }),
            ..AnswerFields::default()
        };
        if has_call {
            (turn.tool, turn.arguments) = (TOOL.into(), json!({"text": words(8)}).to_string());
        }
        turn
    }

    fn rules(self) -> usize {
        if matches!(self.kind, OutputKind::Endless | OutputKind::Flood) {
            RULES
        } else {
            0
        }
    }
}

/// Spells samples in the model's tokens.
pub(crate) struct Speller {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) end_id: u32,
    /// The last token of every prompt.
    pub(crate) prompt_end_id: u32,
    rule_id: u32,
}

impl Speller {
    pub(crate) fn load() -> Result<Self> {
        let tokenizer = Tokenizer::load(&Checkpoint::open(MODEL)?)?;
        let id = |text| match tokenizer.encode(text)?[..] {
            [id] => Ok(id),
            _ => bail!("{text} is not one token"),
        };
        Ok(Self {
            end_id: id("<|end_of_text|>")?,
            prompt_end_id: id("<|end_of_role|>")?,
            rule_id: id(RULE)?,
            tokenizer,
        })
    }

    pub(crate) fn ids(&self, sample: ScriptedOutput) -> Vec<u32> {
        let AnswerFields {
            reasoning,
            content,
            tool,
            arguments,
        } = sample.opening();
        let mut text = format!("<think>\n{reasoning}\n</think>\n\n{content}");
        if !tool.is_empty() {
            text += &format!(
                "\n<tool_call>\n{{\"name\": \"{tool}\", \"arguments\": {arguments}}}\n</tool_call>"
            );
        }
        let opening = self.tokenizer.encode(&text).expect("it is short");
        [
            opening,
            [self.rule_id].repeat(sample.rules()),
            vec![self.end_id],
        ]
        .concat()
    }
}
