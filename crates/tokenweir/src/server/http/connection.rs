//! Accepts connections, and speaks HTTP/1.1 on each in a task of its own.

use std::pin::{Pin, pin};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::shutdown::LAST_WORDS;
use super::sockets::SocketBudget;

/// Bounds a request's head, and what waits in memory for a client that has stopped reading.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
struct ConnectionSettings {
    client_timeout: Duration,
    keeps_alive: bool,
}

/// Serves until `drained` is ready, and then closes the connections.
pub(crate) async fn serve(
    mut listener: TcpListener,
    router: Router,
    client_timeout: Duration,
    sockets: SocketBudget,
    drained: impl Future<Output = ()>,
) {
    let mut connections = JoinSet::new();
    let closing = CancellationToken::new();
    let mut drained = pin!(drained);
    loop {
        tokio::select! {
            // This `accept` waits errors out, such as having too many files open.
            (stream, _) = Listener::accept(&mut listener), if connections.len() < sockets.connections => {
                let keeps_alive = connections.len() < sockets.kept_connections;
                let settings = ConnectionSettings { client_timeout, keeps_alive };
                connections.spawn(converse(stream, router.clone(), settings, closing.child_token()));
            }
            Some(_) = connections.join_next() => {}
            () = &mut drained => break,
        }
    }
    drop(listener);
    closing.cancel();
    let _stalled_clients_are_left = timeout(LAST_WORDS, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
}

async fn converse(
    stream: TcpStream,
    router: Router,
    settings: ConnectionSettings,
    closing: CancellationToken,
) {
    let client_timeout = settings.client_timeout;
    let _only_fails_once_closed = stream.set_nodelay(true);
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(client_timeout));
    let mut stream = pin!(stream);
    if let Err(error) = exchange(stream.as_mut(), router, settings, &closing).await {
        return tracing::debug!(%error, "connection ended");
    }
    // A client may still be sending a body that was refused. Closing on it would reset the connection, refusal and all.
    closing
        .run_until_cancelled(timeout(
            client_timeout,
            io::copy(&mut stream, &mut io::sink()),
        ))
        .await;
}

async fn exchange(
    stream: Pin<&mut TimeoutWriter<TcpStream>>,
    router: Router,
    settings: ConnectionSettings,
    closing: &CancellationToken,
) -> hyper::Result<()> {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(settings.client_timeout)
        .keep_alive(settings.keeps_alive)
        .max_buf_size(BUFFER_BYTES)
        // Copying an event beside its chunk's head costs less than a vectored write.
        .writev(false)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = pin!(connection);
    if let Some(ended) = closing.run_until_cancelled(connection.as_mut()).await {
        return ended;
    }
    connection.as_mut().graceful_shutdown();
    connection.await
}
