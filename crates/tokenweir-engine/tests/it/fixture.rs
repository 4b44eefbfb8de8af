//! A small model, and ways to run a pool in front of it.

use std::env;
use std::fmt::Debug;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::json;
use tokenweir_core::{Finish, Lexicon, Options, TokenKind, Tool, Vocabulary};
use tokenweir_engine::{Engine, EngineError, Generation, Pool, PoolOptions, Request, WorkerState};
use tokenweir_grammar::{Constraint, Grammar, Grammars, Steering, ToolChoice};
use tokenweir_standin::{Asked, Config, Dialect, Script, StandIn};
use tokenweir_types::{Logprobs, Sampling};
use tokio::time::{sleep, timeout};

/// The first two bytes of an emoji. Ids below it are single bytes.
pub(crate) const EMOJI_START: u32 = 256;
/// The end id that engines know.
pub(crate) const EOS: u32 = 257;
/// An end id that only we know, like Harmony's `<|call|>`.
pub(crate) const CALL: u32 = 258;

pub(crate) const PROMPT: &str = "Say something:";

pub(crate) static VOCABULARY: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let ordinary = (0..=255)
        .map(|byte| vec![byte])
        .chain([vec![0xf0, 0x9f]])
        .map(|bytes| (bytes, TokenKind::Ordinary));
    Arc::new(
        ordinary
            .chain([
                ("<eos>".into(), TokenKind::End),
                ("<call>".into(), TokenKind::Special),
            ])
            .collect(),
    )
});

/// Tokenizes by the longest match.
pub(crate) fn ids(text: &str) -> Vec<u32> {
    let (mut rest, mut ids) = (text.as_bytes(), Vec::new());
    while let Some(&byte) = rest.first() {
        let longer = [EMOJI_START, EOS, CALL]
            .into_iter()
            .find(|&id| rest.starts_with(VOCABULARY.bytes(id)));
        let id = longer.unwrap_or(byte.into());
        rest = &rest[VOCABULARY.bytes(id).len()..];
        ids.push(id);
    }
    ids
}

/// The script of a model that answers [`PROMPT`] with this text, and can take it up at any token.
pub(crate) fn continuing(answer: &str, asked: &Asked) -> Script {
    let whole = ids(&format!("{PROMPT}{answer}"));
    Script::new(
        whole
            .strip_prefix(&asked.prompt[..])
            .map_or_else(|| ids("WRONG PROMPT"), <[u32]>::to_vec),
    )
}

pub(crate) fn config(dialect: Dialect) -> Config {
    Config::new(dialect, VOCABULARY.clone(), EOS)
}

pub(crate) async fn saying(answer: &'static str, config: Config) -> StandIn {
    StandIn::start(config, move |_| Script::new(ids(answer))).await
}

pub(crate) fn options<'a>(engines: impl IntoIterator<Item = &'a StandIn>) -> PoolOptions {
    let mut options = PoolOptions::default();
    options.engines = engines
        .into_iter()
        .map(|engine| engine.address().parse().unwrap())
        .collect();
    options.health_interval = Duration::from_millis(100);
    options
}

/// A pool whose workers have all been checked.
pub(crate) async fn pool_with(options: PoolOptions) -> Pool {
    let pool = Pool::start(VOCABULARY.clone(), &[EOS, CALL], options)
        .await
        .unwrap();
    eventually("every worker is checked", || {
        !states(&pool).contains(&WorkerState::Joining)
    })
    .await;
    pool
}

pub(crate) async fn pool<'a>(engines: impl IntoIterator<Item = &'a StandIn>) -> Pool {
    pool_with(options(engines)).await
}

pub(crate) fn states(pool: &Pool) -> Vec<WorkerState> {
    pool.workers().iter().map(|worker| worker.state).collect()
}

pub(crate) fn request(prompt: &str) -> Request {
    Request::new(ids(prompt).into(), 10_000, Sampling::default())
}

/// The grammar that forces a call after this prompt.
pub(crate) fn forced_call(lexicon: Lexicon, prompt: &str) -> Grammar {
    let mut options = Options::default();
    options.tools = [Tool::new("f", json!({}))].into();
    let mut constraint = Constraint::default();
    constraint.tool_choice = ToolChoice::Required;
    match Grammars::new(lexicon).steer(&constraint, &options, prompt) {
        Ok(Steering::Grammar(grammar)) => grammar,
        _ => panic!("a forced call needs a grammar"),
    }
}

/// All that a client can learn from a generation, however it was cut into steps.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FoldedSteps {
    /// With the ending id's text.
    pub(crate) text: String,
    pub(crate) count: usize,
    pub(crate) logprobs: Vec<Logprobs>,
    pub(crate) cached_tokens: Option<u32>,
    pub(crate) finish: Option<Finish>,
    /// From the stream. A refusal is the error of [`run`].
    pub(crate) error: Option<EngineError>,
}

impl FoldedSteps {
    pub(crate) fn new(text: &str, finish: Finish) -> Self {
        let count = ids(text).len();
        Self {
            text: text.into(),
            count,
            cached_tokens: Some(0),
            finish: Some(finish),
            ..Self::default()
        }
    }
}

pub(crate) async fn run(pool: &Pool, request: Request) -> Result<FoldedSteps, EngineError> {
    Ok(fold(pool.generate(request).await?, &VOCABULARY, |_| {}).await)
}

/// Reads a generation to its end, and shows `watch` the text so far after each step.
pub(crate) async fn fold(
    mut steps: Generation,
    vocabulary: &Vocabulary,
    mut watch: impl FnMut(&str),
) -> FoldedSteps {
    let (mut outcome, mut bytes) = (FoldedSteps::default(), Vec::new());
    while let Some(step) = steps.next().await {
        assert!(
            outcome.finish.is_none() && outcome.error.is_none(),
            "a step after the end: {step:?}"
        );
        let Ok(step) = step.map_err(|error| outcome.error = Some(error)) else {
            continue;
        };
        for token in step.tokens {
            if let Some(lost) = token.lost {
                bytes.extend(lost.bytes);
                outcome.count += lost.count as usize;
            }
            bytes.extend(vocabulary.bytes(token.id));
            outcome.count += 1;
            outcome
                .logprobs
                .extend(token.logprobs.map(|logprobs| *logprobs));
        }
        (outcome.cached_tokens, outcome.finish) = (step.cached_tokens, step.finish);
        outcome.text = String::from_utf8_lossy(&bytes).into_owned();
        watch(&outcome.text);
    }
    outcome
}

pub(crate) async fn eventually(what: impl Debug, mut is_so: impl FnMut() -> bool) {
    let wait = async {
        while !is_so() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), wait)
        .await
        .unwrap_or_else(|_| panic!("never so: {what:?}"));
}

pub(crate) async fn for_each_dialect(test: impl AsyncFn(Dialect)) {
    join_all(Dialect::ALL.map(|dialect| test(dialect))).await;
}

pub(crate) fn times_asked(workers: &[StandIn]) -> Vec<usize> {
    workers
        .iter()
        .map(|worker| worker.exchanges().len())
        .collect()
}

/// For a test that changes its process. Runs the test again by itself and returns false, or true in that second run.
pub(crate) fn is_in_own_process(test: &str, prepare: impl FnOnce(&mut Command)) -> bool {
    if env::var_os("IS_OWN_TEST_PROCESS").is_some() {
        return true;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    prepare(command.arg(test).env("IS_OWN_TEST_PROCESS", "1"));
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}
