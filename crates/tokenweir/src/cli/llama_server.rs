//! The `llama-server` that runs a GGUF when no engine is named.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use tokenweir_engine::EngineAddress;
use tokenweir_model::{Checkpoint, Model};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::task::JoinHandle;
use tokio::time::sleep;

const PROGRAM: &str = "llama-server";

/// Left to itself the server takes the model's whole context, whose cache may not fit in a laptop's memory.
const DEFAULT_CONTEXT_LENGTH: u32 = 32_768;

const LOADING_POLL: Duration = Duration::from_millis(100);

/// How much of its log is shown when it fails.
const LAST_LINES: usize = 15;

/// Becomes the server, and leaves a shell behind that kills their process group at the end of its input. That is a pipe
/// from this process, which the system closes however the process ends.
const END_WITH_PARENT: &str = r#"exec 3<&0 </dev/null
(read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"#;

/// What the server is to run.
pub(super) struct LlamaServerFiles {
    /// The GGUF, or its first part.
    model: PathBuf,
    projector: Option<PathBuf>,
}

impl LlamaServerFiles {
    /// Downloads those that are not here yet.
    pub(super) fn of(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self {
            model: checkpoint.weights()?.swap_remove(0),
            projector: checkpoint.projector()?,
        })
    }
}

/// A server on loopback, which ends when this is dropped.
pub(super) struct LlamaServer {
    pub(super) address: EngineAddress,
    /// Keeps other users of the machine, and web pages, from going round `--api-key`.
    pub(super) api_key: String,
    port: u16,
    process: Child,
    _lifeline: Option<ChildStdin>,
    last_lines: JoinHandle<VecDeque<String>>,
}

/// Finds the program on the PATH.
pub(super) fn find() -> Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(PROGRAM));
    candidates.find(|path| path.is_file()).context(
        "a GGUF is run by llama-server, which is not on the PATH. Install llama.cpp (`brew install llama.cpp`, \
         `conda install -c conda-forge llama.cpp`, or a build from https://github.com/ggml-org/llama.cpp/releases), \
         or name a server that is running with --engine llama.cpp=URL",
    )
}

/// `None` if the user has told the server itself.
pub(super) fn default_context_length(model: &Model) -> Option<u32> {
    let length = model
        .context_length()
        .unwrap_or(u32::MAX)
        .min(DEFAULT_CONTEXT_LENGTH);
    env::var_os("LLAMA_ARG_CTX_SIZE")
        .is_none()
        .then_some(length)
}

impl LlamaServer {
    /// Starts the server, which then takes a while to load. Its other settings come from `LLAMA_ARG_*` variables.
    pub(super) fn start(
        program: &Path,
        files: &LlamaServerFiles,
        context_length: Option<u32>,
    ) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let api_key = format!("{:032x}", rand::random::<u128>());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", END_WITH_PARENT, "sh"]).arg(program);
        command.arg("--model").arg(&files.model);
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        // It is sent ids, and must not fail on a template that it has no use for.
        command.args(["--chat-template", "chatml"]);
        if let Some(projector) = &files.projector {
            command.arg("--mmproj").arg(projector);
        }
        if let Some(tokens) = context_length {
            command.args(["--ctx-size", &tokens.to_string()]);
        }
        // In a group of its own it also gets no Ctrl-C, and so finishes the open requests.
        #[cfg(unix)]
        command.process_group(0);
        let mut process = command
            .env("LLAMA_API_KEY", &api_key)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        tracing::info!("{PROGRAM} is loading {}", files.model.display());
        let log = process.stderr.take().expect("it was piped");
        Ok(Self {
            address: format!("llama.cpp=http://127.0.0.1:{port}").parse()?,
            api_key,
            port,
            _lifeline: process.stdin.take(),
            last_lines: tokio::spawn(pass_log_on(log)),
            process,
        })
    }

    /// A large model takes minutes, so only the server's end ends the wait.
    pub(super) async fn until_loaded(&mut self) -> Result<()> {
        let port = self.port;
        let loading = async {
            while !is_healthy(port).await.unwrap_or(false) {
                sleep(LOADING_POLL).await;
            }
        };
        tokio::select! {
            () = loading => Ok(()),
            failure = self.failure() => Err(failure),
        }
    }

    /// Waits for the server to end, which it does only when it fails.
    pub(super) async fn failure(&mut self) -> anyhow::Error {
        let status = match self.process.wait().await {
            Ok(status) => status,
            Err(error) => return error.into(),
        };
        for line in (&mut self.last_lines).await.unwrap_or_default() {
            tracing::error!("{PROGRAM}: {line}");
        }
        anyhow!("{PROGRAM} has ended ({status}); the log has its last lines")
    }
}

/// A pool would report a worker that is still loading as one that is down.
async fn is_healthy(port: u16) -> io::Result<bool> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream
        .write_all(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
        .await?;
    let mut status_line = String::new();
    BufReader::new(stream).read_line(&mut status_line).await?;
    Ok(status_line.split(' ').nth(1) == Some("200"))
}

/// Logs the server's lines at the level `debug`, and returns the last of them.
async fn pass_log_on(log: ChildStderr) -> VecDeque<String> {
    let (mut lines, mut last_lines) = (BufReader::new(log).split(b'\n'), VecDeque::new());
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line).into_owned();
        tracing::debug!("{PROGRAM}: {line}");
        if last_lines.len() == LAST_LINES {
            last_lines.pop_front();
        }
        last_lines.push_back(line);
    }
    last_lines
}
