//! `serve` with whatever a user has: a GGUF, a running worker, a base model, or a command line for vLLM.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use tokenweir_model::{Checkpoint, Tokenizer};
use tokenweir_standin::{Config, Dialect, Script, StandIn};
use tokio::process::Command;

use crate::cli::{finish, run};
use crate::client::*;
use crate::fleet::Speaker;
use crate::gguf_file::{gguf, small_model};
use crate::model::TestModel;
use crate::rig::{Rig, Server, eventually, tokenweir};

/// Says how it was started, and waits. The test then listens in its place.
const LISTENING_LATER: &str =
    r#"echo "$$ $LLAMA_API_KEY $*" >"$0.part"; mv "$0.part" "$0.started"; exec sleep 600"#;

/// A folder with a GGUF and its projector, and with a script as `llama-server`.
struct Laptop {
    folder: TempDir,
}

impl Laptop {
    fn new(script: &str) -> Self {
        let laptop = Self {
            folder: TempDir::new().unwrap(),
        };
        fs::write(laptop.path("m-Q8_0.gguf"), gguf(&small_model(json!({})))).unwrap();
        let projector = gguf(&json!({"general.architecture": "clip"}));
        fs::write(laptop.path("mmproj-F16.gguf"), projector).unwrap();
        fs::write(
            laptop.path("llama-server"),
            format!("#!/bin/sh\n{script}\n"),
        )
        .unwrap();
        fs::set_permissions(
            laptop.path("llama-server"),
            fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        laptop
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn tokenweir(&self) -> Command {
        let mut command = tokenweir();
        let path = format!("{}:/usr/bin:/bin", self.folder.path().display());
        command.current_dir(&self.folder).env("PATH", path);
        command
    }

    /// Serves the GGUF, and gives the engine, its process id and its arguments too.
    async fn serve(&self, flags: &[&str]) -> (Server, StandIn, String, String) {
        self.serve_with(&[&["m-Q8_0.gguf"], flags].concat()).await
    }

    async fn serve_with(&self, args: &[&str]) -> (Server, StandIn, String, String) {
        let engine = async {
            eventually(async || self.path("llama-server.started").exists()).await;
            let started = fs::read_to_string(self.path("llama-server.started")).unwrap();
            let [pid, key, args] = Vec::from_iter(started.splitn(3, ' ')).try_into().unwrap();
            let tokenizer =
                Tokenizer::load(&Checkpoint::open(self.path("m-Q8_0.gguf")).unwrap()).unwrap();
            let mut config = Config::new(Dialect::LlamaCpp, tokenizer.vocabulary().clone(), 4);
            let port = args.split(' ').skip_while(|&arg| arg != "--port").nth(1);
            config.port = port.unwrap().parse().unwrap();
            config.api_key = Some(key.to_owned());
            let engine = StandIn::start(config, |_| Script::new(vec![265, 4])).await;
            (engine, pid.to_owned(), args.to_owned())
        };
        let (server, (engine, pid, args)) =
            tokio::join!(Server::start_as(self.tokenweir(), None, args), engine);
        (server, engine, pid, args)
    }
}

/// One that has ended may be left as a zombie, where nothing reaps orphans.
async fn is_running(pid: &str) -> bool {
    let state = finish(Command::new("ps").args(["-o", "stat=", "-p", pid]), "").await;
    state.is_ok_and(|state| !state.trim().starts_with('Z'))
}

#[tokio::test]
async fn a_gguf_gets_a_llama_server_that_ends_with_us() {
    for (signal, flags, ending) in [
        (
            "TERM",
            &[][..],
            "--mmproj ./mmproj-F16.gguf --ctx-size 512\n",
        ),
        (
            "KILL",
            &["--mmproj", "none", "--max-model-len", "256"],
            "chatml --ctx-size 256\n",
        ),
    ] {
        let laptop = Laptop::new(LISTENING_LATER);
        let (server, _engine, pid, args) = laptop.serve(flags).await;
        assert!(
            args.starts_with("--model m-Q8_0.gguf --host 127.0.0.1 "),
            "{args}"
        );
        assert!(args.ends_with(ending), "{args}");
        eventually(async || server.get("/health").await.status() == 200).await;
        for name in ["m-Q8_0.gguf", "Small"] {
            let asked = json!({"model": name, "messages": [{"role": "user", "content": "a"}]});
            assert_eq!(server.chat(&asked).await.choices[0].content, "ab");
        }
        assert!(is_running(&pid).await);
        server.signal(signal).await;
        eventually(async || !is_running(&pid).await).await;
    }
}

#[tokio::test]
async fn a_llama_server_ends_when_its_model_leaves_the_file() {
    let (laptop, other) = (Laptop::new(LISTENING_LATER), Speaker::of("Hi").await);
    let (file, stays) = (laptop.path("fleet.toml"), other.table(&["stays"]));
    fs::write(&file, format!("{stays}[[models]]\nmodel = 'm-Q8_0.gguf'")).unwrap();
    let (server, _engine, pid, _) = laptop.serve_with(&["--config", "fleet.toml"]).await;
    assert!(is_running(&pid).await);
    fs::write(&file, stays).unwrap();
    eventually(async || !is_running(&pid).await).await;
    eventually(async || server.get("/health").await.status() == 200).await;
}

#[tokio::test]
async fn we_end_with_our_llama_server() {
    let laptop = Laptop::new(LISTENING_LATER);
    let (mut server, _engine, pid, _) = laptop.serve(&[]).await;
    finish(Command::new("sh").args(["-c", "kill $0", &pid]), "")
        .await
        .unwrap();
    assert_eq!(server.exit_status().await.code(), Some(1));
    assert!(
        server.log().contains("llama-server has ended"),
        "{}",
        server.log()
    );
}

#[tokio::test]
async fn a_llama_server_that_fails_or_is_missing_is_explained() {
    let laptop = Laptop::new("echo 'unknown model architecture' >&2; exit 1");
    let args = ["serve", "m-Q8_0.gguf", "--port", "0", "--store", "none"];
    let error = finish(laptop.tokenweir().args(args), "").await.unwrap_err();
    assert!(
        error.contains("llama-server: unknown model architecture"),
        "{error}"
    );
    let error = finish(laptop.tokenweir().args(args).env("PATH", "/nowhere"), "").await;
    assert!(error.unwrap_err().contains("Install llama.cpp"));
}

#[tokio::test]
async fn every_command_reads_a_gguf_by_its_first_bytes() {
    let laptop = Laptop::new("");
    fs::rename(laptop.path("m-Q8_0.gguf"), laptop.path("sha256-0a1b")).unwrap();
    let run = async |args: &[&str], input: &str| finish(laptop.tokenweir().args(args), input).await;
    let asked = json!({"messages": [{"role": "user", "content": "a"}]}).to_string();
    assert_eq!(
        run(&["render", "sha256-0a1b"], &asked).await.unwrap(),
        "<s><|user|>a<|end|>"
    );
    assert!(
        run(&["inspect", "sha256-0a1b"], "")
            .await
            .unwrap()
            .starts_with("# Format:")
    );
    assert!(
        run(&["explain", "sha256-0a1b", "--ids"], "[265]")
            .await
            .unwrap()
            .contains("ab")
    );

    fs::write(laptop.path("weights.bin"), b"\x80\x02\xff").unwrap();
    for (args, cause) in [
        (&["inspect", "weights.bin"][..], "it is no chat template"),
        (&["serve", "weights.bin", "--port", "0"], "it is no GGUF"),
        (
            &["inspect", "sha256-0a1b", "--mmproj", "sha256-0a1b"],
            "is no projector",
        ),
    ] {
        let error = run(args, "").await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn auto_asks_every_engine_what_it_serves() {
    let model = TestModel::tiny();
    let folder = model.folder.path().to_str().unwrap();
    for dialect in Dialect::ALL {
        let mut config = Config::new(dialect, model.vocabulary.clone(), model.end_id);
        config.model_path = folder.to_owned();
        config.api_key = Some("secret".to_owned());
        let turn = model.turn("Hello");
        let engine = StandIn::start(config, move |_| Script::new(turn.clone())).await;
        let args = [
            "auto",
            "--engine",
            &engine.address(),
            "--engine-api-key",
            "secret",
        ];
        let server = Server::start(&args).await;
        eventually(async || server.get("/health").await.status() == 200).await;
        // TensorRT-LLM has no other name for it.
        let name = if dialect == Dialect::Trtllm {
            folder
        } else {
            "mock"
        };
        assert!(
            server.greeting.starts_with(&format!("Serving {name} at")),
            "{}",
            server.greeting
        );
        let reply = server.chat(&request(CHAT, json!({"model": name}))).await;
        assert_eq!(reply.choices[0].content, "Hello");
    }
}

#[tokio::test]
async fn auto_says_why_it_cannot_go_on() {
    let model = TestModel::tiny();
    let mut config = Config::new(Dialect::Vllm, model.vocabulary.clone(), model.end_id);
    config.model_path = "/only/on/the/worker".to_owned();
    config.api_key = Some("secret".to_owned());
    let engine = StandIn::start(config, |_| Script::new(Vec::new())).await;
    let folder = model.folder.path().to_str().unwrap();
    let args = [
        "auto",
        "--engine",
        &engine.address(),
        "--engine-api-key",
        "secret",
        "--tokenizer",
        folder,
    ];
    for (count, cause) in [
        (1, "--engine KIND=URL"),
        (3, "status 401"),
        (5, "serves `/only/on/the/worker`"),
    ] {
        let error = run(&[&["serve", "--port", "0"], &args[..count]].concat(), "")
            .await
            .unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(
        Server::start(&args)
            .await
            .greeting
            .starts_with("Serving mock at")
    );
}

#[tokio::test]
async fn a_base_model_serves_completions_and_says_what_chat_lacks() {
    let model = TestModel::tiny();
    let config = json!({"eos_token": crate::model::END});
    fs::write(
        model.folder.path().join("tokenizer_config.json"),
        config.to_string(),
    )
    .unwrap();
    let rig = Rig::of(model, "qwen3", Dialect::Vllm, &[]).await;
    assert!(
        rig.greeting.contains("/v1/completions -H"),
        "{}",
        rig.greeting
    );
    let reply = body(
        rig.post("/v1/completions", &json!({"prompt": "Hi"})).await,
        200,
    )
    .await;
    assert_eq!(reply["choices"][0]["text"], "Hello world");
    for api in APIS {
        let message = refusal(rig.post(api, &request(api, json!({}))).await, 400).await;
        assert!(
            message.contains("no chat template") && message.contains("/v1/completions"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn vllms_spellings_are_taken() {
    let rig = Rig::start(&["--max-model-len", "4K", "--api-key", "a", "b"]).await;
    for (key, status) in [("a", 200), ("b", 200), ("c", 401)] {
        let asking = rig
            .request(Method::POST, "/tokenize")
            .json(&json!({"prompt": "Hi"}));
        let answer = body(asking.bearer_auth(key).send().await.unwrap(), status).await;
        assert_eq!(answer["max_model_len"] == 4096, status == 200);
    }
}

#[tokio::test]
async fn vllms_other_flags_are_all_explained_at_once() {
    let line = "serve a/b -tp 2 --trust-remote-code --port 1 --enable_auto_tool_choice --no-enable-prefix-caching --new";
    let error = run(&Vec::from_iter(line.split(' ')), "").await.unwrap_err();
    for advice in [
        "-tp: this belongs on the engine",
        "--trust-remote-code: not needed",
        "--enable-auto-tool-choice: not needed",
        "--no-enable-prefix-caching: this belongs on the engine",
        "--new: tokenweir has no such flag",
    ] {
        assert!(error.contains(advice), "{error}");
    }
    assert!(!error.contains("--port"), "{error}");
}

#[tokio::test]
async fn no_flag_that_lowers_a_guard_is_suggested() {
    for (wrong, guard) in [
        ("--trust-remote-code", "--trust-control-text"),
        ("--trust-control", "--trust-control-text"),
        ("--allow-hosts", "--allow-host "),
        ("--max-open", "--max-open-requests"),
        ("--log-contents", "--log-content'"),
    ] {
        let error = run(&["serve", wrong], "").await.unwrap_err();
        assert!(error.contains(wrong) && !error.contains(guard), "{error}");
    }
    assert!(
        run(&["serve", "--prot"], "")
            .await
            .unwrap_err()
            .contains("'--port'")
    );
}

#[tokio::test]
async fn the_word_after_a_key_is_the_model_unless_the_line_has_another() {
    for (line, has_hint) in [
        ("--api-key k absent", true),
        ("absent --api-key k l", false),
    ] {
        let (mut command, home) = (tokenweir(), TempDir::new().unwrap());
        command
            .env("HF_HUB_OFFLINE", "1")
            .env("HF_HUB_CACHE", home.path());
        command
            .args(["serve", "--port", "0", "--store", "none"])
            .args(line.split(' '));
        let error = finish(&mut command, "").await.unwrap_err();
        assert!(error.contains("`absent`"), "{error}");
        assert_eq!(error.contains("name the model first"), has_hint, "{error}");
    }
}
