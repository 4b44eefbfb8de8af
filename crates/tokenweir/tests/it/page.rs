//! The page in a real browser. The checks are in `tests/page/`, and this gives them models and an engine.

use std::path::Path;
use std::sync::Arc;

use tokenweir_standin::{Config, Dialect, Fault, Script, StandIn};
use tokio::process::Command;

use crate::model::{END, TestModel};
use crate::rig::eventually;

/// Says the last message back, so that the browser can script the model.
fn parrot(model: &TestModel, prompt: &[u32]) -> Script {
    let prompt = model.text(prompt);
    let last_turn = prompt.rsplit(END).nth(1).unwrap();
    let (_role, message) = last_turn.trim_start().split_once('\n').unwrap();
    let (said, fault) = match message.rsplit_once(" and ") {
        Some((said, "hang")) => (said, Fault::Hang),
        Some((said, "fail")) => (said, Fault::Error(400, "out of order")),
        _ => return Script::new(model.turn(message)),
    };
    Script::new(model.turn(message)).failing(model.ids(said).len(), fault)
}

#[tokio::test]
#[ignore = "needs Chromium and Python's playwright: .ci/run page"]
async fn the_page_works_in_chromium() {
    let (model, reasoning_model) = (Arc::new(TestModel::seeing()), TestModel::reasoning());
    let mut config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
    config.image_token = model.image_token();
    let speaker = model.clone();
    let engine = StandIn::start(config, move |asked| parrot(&speaker, &asked.prompt)).await;

    let mut checks = Command::new("python3");
    checks
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/page"))
        .args(["-B", "-m", "unittest"])
        .env("PAGE_PROGRAM", env!("CARGO_BIN_EXE_tokenweir"))
        .env("PAGE_ENGINE", engine.address())
        .env("PAGE_MODEL", model.folder.path())
        .env("PAGE_REASONING_MODEL", reasoning_model.folder.path());
    assert!(checks.status().await.unwrap().success());
    // The answers that hung were stopped from the page.
    eventually(async || engine.running() == 0).await;
}
