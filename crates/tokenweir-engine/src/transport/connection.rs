//! HTTP/1.1 connections that are driven by the task which reads from them.
//!
//! A ready-made client runs each connection in a task of its own, and hands the body over one chunk at a time. Engines
//! send a chunk for each token, so the reader would switch tasks twice a token, and never find two tokens waiting.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::Stream;
use futures_util::task::AtomicWaker;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response, Uri};
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_service::Service;

use super::body::RequestBody;
use super::{CONNECT_TIMEOUT, errors};
use crate::EngineAddress;
use crate::failure::WorkerFailure;

/// The engines' servers close a connection that has been idle for 5 seconds.
const MAX_IDLE_TIME: Duration = Duration::from_secs(4);

/// What one connection reads ahead of a slow client.
const MAX_BUFFER_BYTES: usize = 16 << 10;

/// The connections to one server.
pub(super) struct Connections {
    server: Uri,
    connector: HttpsConnector<HttpConnector>,
    idle: Mutex<Vec<(Instant, Box<Connection>)>>,
}

impl Connections {
    pub(super) fn new(address: &EngineAddress) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut roots = RootCertStore::empty();
        if address.uses_tls() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let tls = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
        let mut connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        if let Ok(name) = ServerName::try_from(address.host()) {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Self {
            server: address.socket_uri(),
            connector: connector.enable_http1().wrap_connector(tcp),
            idle: Mutex::default(),
        }
    }

    /// Writes the request once at most, since it may be what kills the server.
    pub(super) async fn send(
        self: &Arc<Self>,
        mut request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, WorkerFailure> {
        while let Some(connection) = self.take_idle() {
            let mut failed = match self.send_on(connection, request).await {
                Ok(response) => return Ok(response),
                Err(failed) => failed,
            };
            // It comes back unwritten if the server had closed the idle connection.
            let unwritten = failed.take_message();
            request = unwritten.ok_or_else(|| errors::broken(failed.error()))?;
        }
        let connection = timeout(CONNECT_TIMEOUT, self.connect())
            .await
            .map_err(|late| errors::unreachable(&late))??;
        self.send_on(connection, request)
            .await
            .map_err(|failed| errors::broken(failed.error()))
    }

    fn take_idle(&self) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock().unwrap();
        let expired = idle.partition_point(|(since, _)| since.elapsed() > MAX_IDLE_TIME);
        idle.drain(..expired);
        idle.pop().map(|(_, connection)| connection)
    }

    async fn connect(&self) -> Result<Box<Connection>, WorkerFailure> {
        let socket = self.connector.clone().call(self.server.clone()).await;
        let socket = socket.map_err(|error| errors::unreachable(&*error))?;
        let handshake = http1::Builder::new()
            .max_buf_size(MAX_BUFFER_BYTES)
            .handshake(socket);
        let (sender, driver) = handshake
            .await
            .map_err(|error| errors::unreachable(&error))?;
        let relay = Arc::<Relay>::default();
        Ok(Box::new(Connection {
            sender,
            driver: Some(driver),
            waker: relay.clone().into(),
            relay,
        }))
    }

    async fn send_on(
        self: &Arc<Self>,
        mut connection: Box<Connection>,
        request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, TrySendError<Request<RequestBody>>> {
        let mut response = pin!(connection.sender.try_send_request(request));
        let response =
            poll_fn(|context| connection.drive(context, |context| response.as_mut().poll(context)))
                .await?;
        Ok(response.map(|incoming| ResponseBody {
            incoming,
            connection: Some(connection),
            home: self.clone(),
        }))
    }
}

struct Connection {
    sender: http1::SendRequest<RequestBody>,
    /// `None` once it has closed.
    driver: Option<http1::Connection<MaybeHttpsStream<TokioIo<TcpStream>>, RequestBody>>,
    relay: Arc<Relay>,
    /// Wakes `relay`.
    waker: Waker,
}

impl Connection {
    /// Lets the connection work, then polls something that waits for nothing but that work.
    fn drive<T>(
        &mut self,
        context: &Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.relay.task.take();
        self.relay.was_woken.store(false, Ordering::SeqCst);
        if let Some(driver) = &mut self.driver
            && Pin::new(driver)
                .poll(&mut Context::from_waker(&self.waker))
                .is_ready()
        {
            // Its error, if it had one, reaches the response or its body.
            self.driver = None;
        }
        let result = poll(&mut Context::from_waker(Waker::noop()));
        if result.is_pending() {
            self.relay.task.register(context.waker());
            if self.relay.was_woken.load(Ordering::SeqCst) {
                context.waker().wake_by_ref();
            }
        }
        result
    }
}

/// Passes the driver's wake-ups on to the task, but only while the task waits. Taking a chunk wakes the driver, and a
/// task that wakes itself costs the runtime a system call.
#[derive(Default)]
struct Relay {
    task: AtomicWaker,
    was_woken: AtomicBool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::SeqCst);
        self.task.wake();
    }
}

/// A response's bytes. At their end the connection is kept for another request; a drop before that closes it.
pub(super) struct ResponseBody {
    incoming: Incoming,
    connection: Option<Box<Connection>>,
    home: Arc<Connections>,
}

impl Stream for ResponseBody {
    type Item = Result<Bytes, WorkerFailure>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self {
            incoming,
            connection,
            home,
        } = self.get_mut();
        let Some(open) = connection else {
            return Poll::Ready(None);
        };
        Poll::Ready(
            match ready!(open.drive(context, |context| Pin::new(incoming).poll_frame(context))) {
                Some(Ok(frame)) => Some(Ok(frame.into_data().unwrap_or_default())),
                Some(Err(error)) => Some(Err(errors::broken(&error))),
                None => {
                    if let Some(reusable) = connection
                        .take()
                        .filter(|connection| connection.sender.is_ready())
                    {
                        home.idle.lock().unwrap().push((Instant::now(), reusable));
                    }
                    None
                }
            },
        )
    }
}
