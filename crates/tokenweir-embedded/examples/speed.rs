//! Prints the embedded engine's speed and, on Linux, its peak memory on a model.
//!
//! `cargo run -p tokenweir-embedded --example speed -- [MODEL] [PROMPT_TOKENS]`

use std::error::Error;
use std::time::Instant;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokenweir_core::Format;
use tokenweir_embedded::Embedded;
use tokenweir_engine::{Engine, EngineError, Request, Step};
use tokenweir_model::{Checkpoint, Sampling};

const OUTPUT_TOKENS: u32 = 32;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let checkpoint = Checkpoint::open(
        arguments
            .next()
            .as_deref()
            .unwrap_or("ibm-granite/granite-4.0-350m"),
    )?;
    let prompt_tokens: u32 = arguments.next().map_or(Ok(512), |tokens| tokens.parse())?;
    let prompt: Vec<u32> = (1000..).take(prompt_tokens as usize).collect();

    let start = Instant::now();
    let engine = Embedded::load(&checkpoint, &Format::plain().into(), None)?;
    println!("load: {:.1?}", start.elapsed());

    let start = Instant::now();
    generate(&engine, &prompt, 0).await?;
    report("prefill", prompt_tokens, start);

    for requests in [1, 4] {
        let start = Instant::now();
        try_join_all((0..requests).map(|_| generate(&engine, &prompt, OUTPUT_TOKENS))).await?;
        report(
            &format!("decode, {requests} at once"),
            requests * OUTPUT_TOKENS,
            start,
        );
    }

    // Each prompt takes a whole page of 32 tokens, so this fills the cache far sooner than one long prompt would.
    let prompts: Vec<_> = (0..engine.context_length().unwrap_or(0) / 32)
        .map(|id| [id])
        .collect();
    try_join_all(prompts.iter().map(|prompt| generate(&engine, prompt, 0))).await?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory, with a full cache: {}", peak.trim());
    }
    Ok(())
}

async fn generate(
    engine: &Embedded,
    prompt: &[u32],
    max_tokens: u32,
) -> Result<Vec<Step>, EngineError> {
    engine
        .generate(Request::new(prompt.into(), max_tokens, Sampling::default()))
        .await?
        .try_collect()
        .await
}

fn report(what: &str, tokens: u32, start: Instant) {
    println!(
        "{what}: {:.1} tokens/s",
        f64::from(tokens) / start.elapsed().as_secs_f64()
    );
}
