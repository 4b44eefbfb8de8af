//! The page in a real browser. The checks are in `.ci/check_page.py`, and this gives them a server.

use std::sync::Arc;

use tempfile::TempDir;
use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};
use tokio::process::Command;

use crate::model::{END, TestModel};
use crate::rig::{Server, eventually};

const KEY: &str = "sésame";

/// Says the last message back, so that the browser can script the model.
fn parrot(model: &TestModel, prompt: &[u32]) -> Script {
    let prompt = model.text(prompt);
    let last_turn = prompt.rsplit(END).nth(1).unwrap();
    let (_role, message) = last_turn.trim_start().split_once('\n').unwrap();
    let script = Script::new(model.turn(message));
    match message {
        "Hello and hang" => script.failing(1, Fault::Hang),
        "Hello and fail" => script.failing(1, Fault::Error(400, "out of order")),
        _ => script,
    }
}

#[tokio::test]
#[ignore = "needs Chromium and Python's playwright: .ci/run page"]
async fn the_page_works_in_chromium() {
    let model = Arc::new(TestModel::seeing());
    let mut config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
    config.image_token = model.image_token();
    let speaker = model.clone();
    let engine = StandIn::start(config, move |asked| parrot(&speaker, &asked.prompt)).await;
    let folder = model.folder.path().to_str().unwrap();
    let args = [
        folder,
        "--format",
        "qwen3",
        "--served-model-name",
        "tiny",
        "--engine",
        &engine.address(),
    ];
    let recorded = TempDir::new().unwrap();
    let recording = ["--record", recorded.path().to_str().unwrap()];
    let (open, locked) = (
        Server::start(&[&args[..], &recording].concat()).await,
        Server::start(&[&args[..], &["--api-key", KEY]].concat()).await,
    );
    for server in [&open, &locked] {
        eventually(async || server.get("/health").await.status() == 200).await;
    }

    let mut checks = Command::new("python3");
    checks
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../.ci/check_page.py"
        ))
        .envs([
            ("PAGE_URL", &*format!("http://{}/", open.address)),
            ("LOCKED_PAGE_URL", &format!("http://{}/", locked.address)),
            ("PAGE_KEY", KEY),
            ("PROGRAM", env!("CARGO_BIN_EXE_tokenweir")),
        ]);
    assert!(checks.status().await.unwrap().success());
    // The answer that hung was stopped from the page.
    eventually(async || engine.running() == 0).await;
}
