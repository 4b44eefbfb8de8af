//! Hands a connection over to another protocol.
//!
//! It stays on the connection's own task. So it still counts against the limit on connections, its writes still time out,
//! and a shutdown waits for it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

pub(super) type ClientSocket = Either<TcpStream, Box<TlsStream<TcpStream>>>;
pub(super) type ClientStream = Pin<Box<TimeoutWriter<ClientSocket>>>;

/// A connection on which a 101 was sent.
pub(super) struct Upgraded {
    pub(super) stream: ClientStream,
    /// What had arrived after the request.
    pub(super) unread: Bytes,
    /// Cancelled once the server has drained, and closes its connections.
    pub(super) closing: CancellationToken,
}

type NextProtocol = Box<dyn FnOnce(Upgraded) -> BoxFuture<'static, ()> + Send>;

/// Where a route leaves what is to run after its 101. A request that may upgrade has it among its extensions.
#[derive(Clone, Default)]
pub(super) struct UpgradeSlot(Arc<Mutex<Option<NextProtocol>>>);

impl UpgradeSlot {
    pub(super) fn fill(&self, next: NextProtocol) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(next);
    }

    pub(super) fn take(&self) -> Option<NextProtocol> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
