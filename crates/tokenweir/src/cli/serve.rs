//! `tokenweir serve`.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use serde_json::json;
use tokenweir_model::{Checkpoint, Model, PromptError};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use super::engine::StartedEngine;
use super::source::Overrides;
use super::{engine, llama_server, logging};
use crate::server::{self, Catalog, ServedModel, Server};

const BACKLOG: u32 = 8192;

#[derive(clap::Args)]
pub(super) struct ServeArgs {
    /// The model's Hugging Face name, NAME:QUANT for a GGUF there, its folder or GGUF file, or `auto` to ask a worker
    #[arg(
        env = "TOKENWEIR_MODEL",
        default_value = "ibm-granite/granite-4.0-350m"
    )]
    model: String,

    /// The address to listen on
    #[arg(long, env = "TOKENWEIR_HOST", default_value = "127.0.0.1")]
    host: String,

    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "TOKENWEIR_PORT", default_value_t = 8000)]
    port: u16,

    #[command(flatten)]
    overrides: Overrides,

    /// Encode control tokens that are spelled in a request as their ids, which lets its text forge turns and calls
    #[arg(long, env = "TOKENWEIR_TRUST_CONTROL_TEXT", value_parser = BoolishValueParser::new())]
    trust_control_text: bool,

    /// The most memory for the ids of recent prompts, which spare a conversation's next turn most of its tokenizing
    #[arg(long, env = "TOKENWEIR_PROMPT_CACHE_BYTES", value_name = "BYTES", default_value_t = 64 << 20)]
    prompt_cache_bytes: u64,

    #[command(flatten)]
    model_config: server::ModelConfig,

    #[command(flatten)]
    config: server::ServerConfig,

    #[command(flatten)]
    engine: engine::EngineArgs,

    #[command(flatten)]
    store: server::StoreConfig,

    #[command(flatten)]
    logging: logging::LoggingArgs,
}

pub(super) fn run(args: ServeArgs) -> Result<()> {
    let log = logging::start(&args.logging);
    let mut options = args.overrides.load_options()?;
    options.trust_control_text = args.trust_control_text;
    options.prompt_cache_bytes = Some(args.prompt_cache_bytes);
    // A port that is taken shows before the download, but clients are let in only after it.
    let cannot_listen = || format!("cannot listen on {}, port {}", args.host, args.port);
    let socket = bind(&args.host, args.port).with_context(cannot_listen)?;
    let runtime = Runtime::new()?;
    let (checkpoint, names) = open_model(&args, &runtime)?;
    let model = Model::load(&checkpoint, &options)?;
    model
        .detection()
        .notes()
        .iter()
        .for_each(|note| tracing::warn!("{note}"));

    runtime.block_on(async {
        let store = args.store.open().await?;
        let context_length = args.model_config.context_length;
        let StartedEngine {
            backend,
            mut llama_server,
        } = args
            .engine
            .start(&checkpoint, &model, context_length)
            .await?;
        let source = checkpoint.name().to_owned();
        drop(checkpoint);
        let listener = socket.listen(BACKLOG).with_context(cannot_listen)?;
        let address = listener.local_addr()?;
        let served = ServedModel::new(args.model_config, source, names, model, backend);
        let server = Server::new(
            args.config,
            Catalog::of_one(served),
            store.clone(),
            address,
            log.dropped_lines(),
        )?;
        let signals = server::Signals::new()?;
        // Loading a tokenizer leaves several times its size in freed memory.
        mimalloc::collect(true);
        let _serves_without_a_reader = announce(&server, address);
        let engine_failure = async { Some(llama_server.as_mut()?.failure().await) };
        let ending = tokio::select! {
            () = server.serve(listener, signals) => Ok(()),
            Some(failure) = engine_failure => Err(failure),
        };
        if let Some(store) = store {
            store.close().await;
        }
        ending
    })
}

/// The model's files, and its names in the APIs unless a flag gives others.
fn open_model(args: &ServeArgs, runtime: &Runtime) -> Result<(Checkpoint, Vec<String>)> {
    let (files, path) = (&args.overrides.checkpoint, Path::new(&args.model));
    let (checkpoint, worker_name) = if args.model == "auto" && !path.exists() {
        let worker = runtime.block_on(args.engine.ask_model())?;
        (files.open_worker_model(&worker)?, worker.name)
    } else {
        // A missing program shows before the download too.
        if args.model.contains(':') && !path.exists() && !args.engine.names_workers() {
            llama_server::find()?;
        }
        (files.open(path)?, None)
    };
    let mut names = Vec::from_iter(worker_name);
    for name in [checkpoint.name()]
        .into_iter()
        .chain(checkpoint.stated_name())
    {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    Ok((checkpoint, names))
}

fn bind(host: &str, port: u16) -> io::Result<TcpSocket> {
    let address = (host, port)
        .to_socket_addrs()?
        .next()
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}

fn announce(server: &Server, address: SocketAddr) -> io::Result<()> {
    let local = if address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        address
    };
    let key = if server.asks_for_key() {
        r#" -H "Authorization: Bearer $API_KEY""#
    } else {
        ""
    };
    let served = server.catalog().default_model();
    let is_base_model = served.model().is_base_model();
    let (route, request) = if is_base_model {
        let request = json!({"model": served.name(), "prompt": "Once upon a time"});
        ("completions", request)
    } else {
        let messages = json!([{"role": "user", "content": "Hello!"}]);
        (
            "chat/completions",
            json!({"model": served.name(), "messages": messages}),
        )
    };
    let mut out = io::stdout().lock();
    writeln!(out, "Serving {} at http://{address}", served.name())?;
    let detection = served.model().detection();
    writeln!(
        out,
        "  format:  {} ({})",
        detection.format().name(),
        detection.reason()
    )?;
    if is_base_model {
        writeln!(out, "  chat:    refused, since {}", PromptError::NoTemplate)?;
    } else if let Some(problem) = detection.tools_problem() {
        writeln!(out, "  tools:   refused, since {problem}")?;
    }
    if served.model().images_problem().is_none() {
        match server.images_problem() {
            Some(problem) => writeln!(out, "  images:  become notes: {problem}")?,
            None => writeln!(out, "  images:  yes")?,
        }
    }
    writeln!(out, "  engine:  {}", served.backend())?;
    let proviso = if served.engine().is_ready() {
        ""
    } else {
        ", until a worker is up to tell its own"
    };
    writeln!(
        out,
        "  context: {} tokens{proviso}",
        served.context_length()
    )?;
    writeln!(out, "  page:    http://{local}/")?;
    writeln!(out, "Try it:")?;
    writeln!(
        out,
        "  curl http://{local}/v1/{route} -H 'Content-Type: application/json'{key} \\"
    )?;
    writeln!(
        out,
        "    -d '{}'",
        request.to_string().replace('\'', r"'\''")
    )
}
