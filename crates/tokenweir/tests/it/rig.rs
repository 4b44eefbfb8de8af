//! The program, running in front of a scripted engine.

use std::fs::{self, File};
use std::ops::Deref;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;
use tempfile::TempDir;
use tokenweir_standin::{Config, Dialect, Exchange, Fault, Script, StandIn};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::model::TestModel;

/// Only a test that fails waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// The program, with none of the user's settings for it.
pub(crate) fn tokenweir() -> Command {
    without_settings(Command::new(env!("CARGO_BIN_EXE_tokenweir")))
}

/// The same, from a shell that runs this line first.
pub(crate) fn tokenweir_after(line: &str) -> Command {
    let mut shell = without_settings(Command::new("sh"));
    let script = format!(r#"{line}; exec "$0" "$@""#);
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_tokenweir")]);
    shell
}

fn without_settings(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("TOKENWEIR_") || text.starts_with("OTEL_") {
            command.env_remove(&name);
        }
    }
    command.kill_on_drop(true);
    command
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect("it never came true");
}

/// A running `tokenweir serve`.
pub(crate) struct Server {
    /// `HOST:PORT`.
    pub(crate) address: String,
    /// What it printed once it was ready.
    pub(crate) greeting: String,
    process: Child,
    home: TempDir,
    client: reqwest::Client,
}

impl Server {
    pub(crate) async fn start(args: &[&str]) -> Self {
        Self::start_as(tokenweir(), None, args).await
    }

    /// Starts the program by a command of the test's own. Its log goes to `log`, if that is given.
    pub(crate) async fn start_as(mut command: Command, log: Option<Stdio>, args: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        command
            .arg("serve")
            .args(args)
            .args(["--port", "0"])
            .env("XDG_DATA_HOME", home.path());
        let file = File::create(home.path().join("log")).unwrap();
        let log = log.unwrap_or(file.into());
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let (mut stdout, mut greeting) = (
            BufReader::new(process.stdout.take().unwrap()),
            String::new(),
        );
        while !greeting.contains(" -d ") {
            let has_ended = stdout.read_line(&mut greeting).await.unwrap() == 0;
            assert!(
                !has_ended,
                "{}",
                fs::read_to_string(home.path().join("log")).unwrap()
            );
        }
        let address = greeting
            .lines()
            .next()
            .unwrap()
            .split_once("://")
            .unwrap()
            .1
            .to_owned();
        // A kept connection could be one that the server is just closing, as idle or at a shutdown.
        let client = reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .build()
            .unwrap();
        Self {
            address,
            greeting,
            process,
            home,
            client,
        }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("http://{}{path}", self.address))
    }

    pub(crate) async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Response {
        self.request(Method::POST, path)
            .json(body)
            .send()
            .await
            .unwrap()
    }

    /// A connection on which these bytes were sent.
    pub(crate) async fn connect(&self, bytes: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(bytes.as_bytes()).await.unwrap();
        stream
    }

    /// A connection on which a request was sent, and nothing read.
    pub(crate) async fn connect_and_post(&self, path: &str, body: &Value) -> TcpStream {
        let body = body.to_string();
        self.connect(&format!(
            "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
        .await
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    /// The log, once this text is in it. Lines are written in their order, a moment after what they tell of.
    pub(crate) async fn log_with(&self, text: &str) -> String {
        eventually(async || self.log().contains(text)).await;
        self.log()
    }

    /// The value of a metric, given by its name and labels.
    pub(crate) async fn metric(&self, name: &str) -> Option<f64> {
        let metrics = self.get("/metrics").await.text().await.unwrap();
        metrics.lines().find_map(|line| {
            line.strip_prefix("tokenweir_")?
                .strip_prefix(name)?
                .trim()
                .parse()
                .ok()
        })
    }

    pub(crate) async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id().unwrap());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .await
                .unwrap()
                .success()
        );
    }

    pub(crate) async fn exit_status(&mut self) -> ExitStatus {
        timeout(PATIENCE, self.process.wait())
            .await
            .unwrap()
            .unwrap()
    }
}

/// A server of the model `tiny`, and its engine.
pub(crate) struct Rig {
    pub(crate) server: Server,
    pub(crate) engine: StandIn,
    pub(crate) model: TestModel,
    script: Arc<Mutex<Script>>,
}

impl Rig {
    /// A rig with Qwen3's format, whose engine says "Hello world".
    pub(crate) async fn start(flags: &[&str]) -> Self {
        Self::of(TestModel::tiny(), "qwen3", Dialect::Vllm, flags).await
    }

    pub(crate) async fn of(
        model: TestModel,
        format: &str,
        dialect: Dialect,
        flags: &[&str],
    ) -> Self {
        let script = Arc::new(Mutex::new(Script::new(model.turn("Hello world"))));
        let mut config = Config::new(dialect, model.vocabulary.clone(), model.end_id);
        config.context_length = 1 << 20;
        config.image_token = model.image_token();
        let shared = script.clone();
        let engine = StandIn::start(config, move |_| shared.lock().unwrap().clone()).await;
        let (folder, address) = (model.folder.path().to_str().unwrap(), engine.address());
        let args = [
            folder,
            "--format",
            format,
            "--engine",
            &address,
            "--served-model-name",
            "tiny",
        ];
        let server = Server::start(&[&args, flags].concat()).await;
        eventually(async || server.get("/health").await.status() == 200).await;
        Self {
            server,
            engine,
            model,
            script,
        }
    }

    /// Another server of the same model and engine; see [`Server::start_as`].
    pub(crate) async fn another_server(&self, command: Command, log: Option<Stdio>) -> Server {
        let (folder, engine) = (self.model.folder.path(), self.engine.address());
        let args = [folder.to_str().unwrap(), "--engine", &engine];
        let server = Server::start_as(command, log, &args).await;
        eventually(async || server.get("/health").await.status() == 200).await;
        server
    }

    /// Has the engine answer every request with this script from now on.
    pub(crate) fn play(&self, script: Script) {
        *self.script.lock().unwrap() = script;
    }

    /// Has the engine answer with a whole turn.
    pub(crate) fn say(&self, text: &str) {
        self.play(Script::new(self.model.turn(text)));
    }

    /// Has the engine answer with this text, and then neither go on nor end.
    pub(crate) fn say_and_hang(&self, text: &str) {
        let ids = self.model.turn(text);
        self.play(Script::new(ids.clone()).failing(ids.len() - 1, Fault::Hang));
    }

    pub(crate) fn last_exchange(&self) -> Exchange {
        self.engine.exchanges().pop().unwrap()
    }

    pub(crate) fn last_prompt(&self) -> String {
        self.model.text(&self.last_exchange().asked.prompt)
    }

    pub(crate) async fn until_running(&self, generations: usize) {
        eventually(async || self.engine.running() == generations).await;
    }
}

impl Deref for Rig {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
