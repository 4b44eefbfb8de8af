//! Calls to an engine's gRPC server.

use std::error::Error;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt};
use hyper::HeaderMap;
use hyper::http::uri::PathAndQuery;
use prost::Message;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, ConnectError, Extensions, Status, Streaming};
use tonic_prost::ProstEncoder;

use super::{CONNECT_TIMEOUT, MAX_MESSAGE_BYTES, MessageStream, deferred, errors, with_trace};
use crate::failure::WorkerFailure;
use crate::{EngineAddress, TraceContext};

/// The calls on a connection take one lock for each message, so many would keep the threads waiting on each other. It is
/// also below the 100 that HTTP/2 asks a server to allow, beyond which calls would queue unseen.
const CALLS_PER_CONNECTION: usize = 16;

/// What one call reads ahead of a slow client.
const CALL_WINDOW_BYTES: u32 = 64 << 10;

/// So wide that slow clients, whose unread messages count against it, never hold up the connection's other calls.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A client of one server, with as many connections as its calls need.
pub(crate) struct Grpc {
    endpoint: Endpoint,
    headers: HeaderMap,
    /// Each call holds a clone, so the strong count is the load.
    connections: Mutex<Vec<Arc<Channel>>>,
}

impl Grpc {
    /// `headers` go with every call.
    pub(crate) fn new(
        address: &EngineAddress,
        headers: HeaderMap,
    ) -> Result<Self, tonic::transport::Error> {
        let mut endpoint = Endpoint::from(address.socket_uri())
            .origin(address.uri())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .initial_stream_window_size(CALL_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if address.uses_tls() {
            endpoint = endpoint.tls_config(
                ClientTlsConfig::new()
                    .domain_name(address.host())
                    .with_native_roots()
                    .timeout(CONNECT_TIMEOUT),
            )?;
        }
        Ok(Self {
            endpoint,
            headers,
            connections: Mutex::default(),
        })
    }

    /// Calls a method that answers with a stream.
    pub(crate) fn stream<M: Message + 'static>(
        &self,
        method: &'static str,
        message: M,
        trace: Option<&TraceContext>,
    ) -> MessageStream {
        let (connection, request) = (self.connection(), self.request(message, trace));
        deferred(async move {
            let messages = call(&connection, method, request).await.map_err(error)?;
            let messages = messages.map_err(move |status| {
                let _counted_while_the_stream_lives = &connection;
                error(status)
            });
            Ok(messages.boxed())
        })
    }

    /// Calls a method with an empty message, and reads its first answer.
    pub(crate) async fn ask<M: Message + Default>(
        &self,
        method: &'static str,
    ) -> Result<M, WorkerFailure> {
        let answers: Vec<_> = self.stream(method, (), None).try_collect().await?;
        M::decode(answers.into_iter().next().unwrap_or_default()).map_err(errors::unreadable)
    }

    /// Leaves the connections so far to the calls that are on them. One to a host that has vanished never fails.
    pub(crate) fn reconnect(&self) {
        self.connections.lock().unwrap().clear();
    }

    fn connection(&self) -> Arc<Channel> {
        let mut connections = self.connections.lock().unwrap();
        let with_room = connections
            .iter()
            .find(|channel| Arc::strong_count(channel) <= CALLS_PER_CONNECTION);
        with_room.cloned().unwrap_or_else(|| {
            connections
                .push_mut(Arc::new(self.endpoint.connect_lazy()))
                .clone()
        })
    }

    fn request<M>(&self, message: M, trace: Option<&TraceContext>) -> tonic::Request<M> {
        let metadata = MetadataMap::from_headers(with_trace(&self.headers, trace));
        tonic::Request::from_parts(metadata, Extensions::new(), message)
    }
}

async fn call<M: Message + 'static>(
    channel: &Channel,
    method: &'static str,
    request: tonic::Request<M>,
) -> Result<Streaming<Bytes>, Status> {
    let mut client =
        tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    client
        .ready()
        .await
        .map_err(|error| Status::from_error(error.into()))?;
    let response = client
        .server_streaming(
            request,
            PathAndQuery::from_static(method),
            Undecoded(PhantomData),
        )
        .await?;
    Ok(response.into_inner())
}

fn error(status: Status) -> WorkerFailure {
    // Only a status that was made on our side has a source.
    if let Some(cause) = status.source() {
        return if errors::chain(cause).any(|error| error.is::<ConnectError>()) {
            errors::unreachable(cause)
        } else {
            errors::broken(cause)
        };
    }
    let http_status = match status.code() {
        Code::InvalidArgument => 400,
        Code::Unauthenticated | Code::PermissionDenied => 401,
        Code::Unimplemented => 501,
        Code::Unavailable | Code::ResourceExhausted => 503,
        _ => 500,
    };
    errors::from_status(http_status, status.message())
}

/// Encodes an `M` and leaves the answers as bytes, which a reader decodes into one message that it keeps.
struct Undecoded<M>(PhantomData<M>);

impl<M: Message + 'static> Codec for Undecoded<M> {
    type Encode = M;
    type Decode = Bytes;
    type Encoder = ProstEncoder<M>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::default())
    }

    fn decoder(&mut self) -> Self {
        Self(PhantomData)
    }
}

impl<M> Decoder for Undecoded<M> {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }

    fn buffer_settings(&self) -> BufferSettings {
        // A token's message is a few dozen bytes, and thousands of calls are open at once.
        BufferSettings::new(512, 512)
    }
}
