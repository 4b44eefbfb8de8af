//! `tokenweir serve`.

mod announce;
mod args;
mod fleet;
mod load;
mod reload;
mod watch;

use std::io;
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ArgMatches;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use self::announce::announce;
pub(super) use self::args::{ModelArgs, ServeArgs, ServerArgs};
use self::fleet::Fleet;
use self::reload::Reloader;
use self::watch::FileWatch;
use super::config::Config;
use super::files::read_file;
use super::logging::{self, LogWriter};
use crate::server::{Caches, Server, Signals};

const BACKLOG: u32 = 8192;

/// A model that is still loading holds up the exit no longer than this.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// `flags` is what `args` were made from. It also tells which of them were given.
pub(super) fn run(args: ServeArgs, flags: &ArgMatches) -> Result<()> {
    let (config, file) = match args.config {
        Some(path) => {
            let text = read_file(&path)?;
            let config = Config::for_serving(&path, &text, flags)?;
            (config, Some((path, text)))
        }
        None => (Config::of_flags(args.server, args.model), None),
    };
    let log = logging::start(&config.server.logging);
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    let runtime = Runtime::new()?;
    let ending = runtime.block_on(serve(config, file, flags, &log));
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    ending
}

async fn serve(
    config: Config,
    file: Option<(PathBuf, String)>,
    flags: &ArgMatches,
    log: &LogWriter,
) -> Result<()> {
    let (args, keys, fixed) = (config.server, config.keys, config.fixed);
    let file = file.map(|(path, text)| FileWatch::new(path, text));
    let reloader = file
        .transpose()?
        .map(|file| Reloader { file, flags, fixed });
    // A port that is taken shows before the download, but clients are let in only after it.
    let cannot_listen = || format!("cannot listen on {}, port {}", args.host, args.port);
    let socket = bind(&args.host, args.port).with_context(cannot_listen)?;
    let store = args.store.open().await?;
    let mut fleet = Fleet::new(Caches::new(&args.caches));
    fleet.start(config.models).await?;

    let listener = socket.listen(BACKLOG).with_context(cannot_listen)?;
    let address = listener.local_addr()?;
    let server = Server::new(
        args.config,
        &keys,
        fleet.catalog().clone(),
        store.clone(),
        address,
        log.dropped_lines(),
    )?;
    let mut controls = server.controls();
    controls.hand_over_responses(&keys).await;
    let signals = Signals::new(reloader.is_some())?;
    let _serves_without_a_reader = announce(&server, address);
    let upkeep = async {
        match reloader {
            Some(reloader) => reloader.run(&mut fleet, &mut controls).await,
            // The one model has loaded, so all that can come is the end of its engine.
            None => fleet.next_change().await.result,
        }
    };
    let ending = tokio::select! {
        () = server.serve(listener, signals) => Ok(()),
        failure = upkeep => failure,
    };
    drop(controls);
    if let Some(store) = store {
        store.close().await;
    }
    ending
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
