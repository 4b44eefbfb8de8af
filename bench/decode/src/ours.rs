//! tokenweir's decoder, and the floor under every decoder.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokenweir_core::{
    Block, Decoder, Event, EventKind, Finish, Format, Lexicon, Options, Sink, TokenKind, Tool,
};

use crate::workload::{Decoded, PROMPT, Syntax, Workload};
use crate::{Decode, Subject};

pub struct Tokenweir {
    json: Lexicon,
    xml: Lexicon,
}

impl Tokenweir {
    pub fn load(tokenizer: &str) -> Result<Self> {
        let vocabulary = Arc::new(read_tokens(tokenizer)?.into_iter().collect());
        let lexicon =
            |name| Format::named(name).map(|format| Lexicon::new(format, Arc::clone(&vocabulary)));
        Ok(Self {
            json: lexicon("qwen3").context("no qwen3")?,
            xml: lexicon("qwen3_coder").context("no qwen3_coder")?,
        })
    }
}

impl Subject for Tokenweir {
    fn prepare<'a>(&'a self, workload: &'a Workload) -> Option<Decode<'a>> {
        let lexicon = if workload.syntax == Syntax::Json {
            &self.json
        } else {
            &self.xml
        };
        let mut options = Options::default();
        options.stop.clone_from(&workload.stop);
        options.tools = (workload.tools.iter())
            .map(|tool| {
                Some(Tool::new(
                    tool["name"].as_str()?,
                    tool["parameters"].clone(),
                ))
            })
            .collect::<Option<_>>()?;
        Some(Box::new(move |ids, decoded| {
            let mut decoder = Decoder::new(lexicon, &options, PROMPT);
            for &id in ids {
                decoder.push_token(id, decoded);
            }
            decoder.finish(Finish::Stop, decoded);
            Ok(())
        }))
    }
}

impl Sink for Decoded {
    #[inline(always)]
    fn event(&mut self, event: Event<'_>) {
        match event.kind {
            EventKind::Reasoning(text) => self.reasoning.push_str(text),
            EventKind::Content(text) => self.content.push_str(text),
            EventKind::Start(Block::Call(name)) => self.name.push_str(name),
            EventKind::Arguments(text) => self.arguments.push_str(text),
            _ => {}
        }
    }
}

/// Copies each token's bytes from a flat table, and does nothing else.
pub struct Floor {
    offsets: Vec<u32>,
    bytes: Vec<u8>,
}

impl Floor {
    pub fn load(tokenizer: &str) -> Result<Self> {
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for (token, _) in read_tokens(tokenizer)? {
            bytes.extend(token);
            offsets.push(bytes.len().try_into()?);
        }
        Ok(Self { offsets, bytes })
    }
}

impl Subject for Floor {
    fn prepare<'a>(&'a self, _: &'a Workload) -> Option<Decode<'a>> {
        Some(Box::new(|ids, decoded| {
            for &id in ids {
                let (start, end) = (self.offsets[id as usize], self.offsets[id as usize + 1]);
                decoded
                    .raw
                    .extend_from_slice(&self.bytes[start as usize..end as usize]);
            }
            Ok(())
        }))
    }
}

/// The tokens of a byte-level `tokenizer.json`, by id. Going through tokenweir-model would make every rebuild slow.
fn read_tokens(tokenizer: &str) -> Result<Vec<(Vec<u8>, TokenKind)>> {
    #[derive(Deserialize)]
    struct File {
        model: Bpe,
        added_tokens: Vec<Added>,
    }
    #[derive(Deserialize)]
    struct Bpe {
        vocab: HashMap<String, u32>,
    }
    #[derive(Deserialize)]
    struct Added {
        id: u32,
        content: String,
        special: bool,
    }

    // A printable byte is spelled as itself, and the others as the characters from U+0100 on.
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=255).partition(|byte| matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..));
    let bytes: HashMap<char, u8> = printable
        .into_iter()
        .map(|byte| (byte.into(), byte))
        .chain(('\u{100}'..).zip(others))
        .collect();

    let file: File = serde_json::from_slice(&std::fs::read(tokenizer)?)?;
    let ordinary = (file.model.vocab.into_iter()).map(|(token, id)| {
        (
            id,
            (
                token.chars().map(|letter| bytes[&letter]).collect(),
                TokenKind::Ordinary,
            ),
        )
    });
    let added = file.added_tokens.into_iter().map(
        |Added {
             id,
             content,
             special,
         }| {
            (
                id,
                (
                    content.into_bytes(),
                    if special {
                        TokenKind::Special
                    } else {
                        TokenKind::Ordinary
                    },
                ),
            )
        },
    );
    Ok(ordinary
        .chain(added)
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect())
}
