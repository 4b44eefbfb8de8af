//! Accepts connections, and speaks HTTP/1.1 on each in a task of its own.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use axum::http::header::UPGRADE;
use axum::serve::Listener;
use bytes::Bytes;
use hyper::body::Incoming as RequestBody;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::shutdown::LAST_WORDS;
use super::sockets::SocketBudget;
use super::tls::Tls;
use super::upgrade::{ClientSocket, ClientStream, UpgradeSlot, Upgraded};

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
    tls: Option<Arc<Tls>>,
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
                connections.spawn(converse(stream, tls.clone(), router.clone(), settings, closing.child_token()));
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
    tls: Option<Arc<Tls>>,
    router: Router,
    settings: ConnectionSettings,
    closing: CancellationToken,
) {
    let client_timeout = settings.client_timeout;
    let _only_fails_once_closed = stream.set_nodelay(true);
    let socket = match tls {
        // Boxed, so that a plain connection's task has no room for a handshake.
        Some(tls) => match Box::pin(shake_hands(stream, &tls, client_timeout, &closing)).await {
            Ok(socket) => socket,
            Err(error) => return tracing::debug!(%error, "TLS handshake failed"),
        },
        None => Either::Left(stream),
    };
    let mut stream = TimeoutWriter::new(socket);
    stream.set_timeout(Some(client_timeout));
    let slot = UpgradeSlot::default();
    let (stream, unread) = match exchange(Box::pin(stream), router, settings, &slot, &closing).await
    {
        Ok(rest) => rest,
        Err(error) => return tracing::debug!(%error, "connection ended"),
    };
    let Some(next_protocol) = slot.take() else {
        return discard_rest(stream, client_timeout, &closing).await;
    };
    let upgraded = Upgraded {
        stream,
        unread,
        closing,
    };
    next_protocol(upgraded).await;
}

async fn shake_hands(
    stream: TcpStream,
    tls: &Tls,
    client_timeout: Duration,
    closing: &CancellationToken,
) -> io::Result<ClientSocket> {
    let handshake = timeout(client_timeout, tls.acceptor().accept(stream));
    let ended = closing.run_until_cancelled(handshake).await;
    let secured = ended.ok_or(io::ErrorKind::Interrupted)???;
    Ok(Either::Right(Box::new(secured)))
}

/// A client may still be sending a body that was refused. Closing on it would reset the connection, refusal and all.
pub(super) async fn discard_rest(
    mut stream: ClientStream,
    client_timeout: Duration,
    closing: &CancellationToken,
) {
    closing
        .run_until_cancelled(timeout(
            client_timeout,
            io::copy(&mut stream, &mut io::sink()),
        ))
        .await;
}

/// Answers requests until the last, and gives the stream back with what was read past that.
async fn exchange(
    stream: ClientStream,
    router: Router,
    settings: ConnectionSettings,
    slot: &UpgradeSlot,
    closing: &CancellationToken,
) -> hyper::Result<(ClientStream, Bytes)> {
    let (router, slot) = (TowerToHyperService::new(router), slot.clone());
    let service = service_fn(move |mut request: Request<RequestBody>| {
        if settings.keeps_alive && request.headers().contains_key(UPGRADE) {
            request.extensions_mut().insert(slot.clone());
        }
        router.call(request)
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(settings.client_timeout)
        .keep_alive(settings.keeps_alive)
        .max_buf_size(BUFFER_BYTES)
        // Copying an event beside its chunk's head costs less than a vectored write.
        .writev(false)
        .serve_connection(TokioIo::new(stream), service);
    match closing.run_until_cancelled(&mut connection).await {
        Some(ended) => ended?,
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await?;
        }
    }
    let rest = connection.into_parts();
    Ok((rest.io.into_inner(), rest.read_buf))
}
