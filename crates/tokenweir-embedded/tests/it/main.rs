//! The engine through its public interface.

mod generating;
mod loading;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokenweir_core::{Finish, Format, Lexicon, TokenKind};
use tokenweir_embedded::{Embedded, LoadError};
use tokenweir_engine::{Engine, EngineError, Request, Step};
use tokenweir_model::{Checkpoint, Sampling, Token};

/// A tiny random checkpoint, with 50 ids and a context of 512.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

fn load(
    folder: &Path,
    end_ids: &[u32],
    context_length: Option<u32>,
) -> Result<Embedded, LoadError> {
    let kind = |id| {
        if end_ids.contains(&id) {
            TokenKind::End
        } else {
            TokenKind::Ordinary
        }
    };
    let vocabulary = Arc::new((0..50).map(|id| (id.to_string(), kind(id))).collect());
    Embedded::load(
        &Checkpoint::open(folder).unwrap(),
        &Lexicon::new(Format::plain(), vocabulary),
        context_length,
    )
}

fn greedy(prompt: &[u32], max_tokens: u32) -> Request {
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.logprobs) = (0.0, Some(2));
    Request::new(prompt.into(), max_tokens, sampling)
}

/// A generation's steps as one.
async fn complete(engine: &Embedded, request: Request) -> Result<Step, EngineError> {
    let mut steps: Vec<Step> = engine.generate(request).await?.try_collect().await?;
    let tokens = steps
        .iter_mut()
        .flat_map(|step| step.tokens.drain(..))
        .collect();
    let mut last = steps.pop().unwrap();
    last.tokens = tokens;
    Ok(last)
}

fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(|token| token.id).collect()
}
