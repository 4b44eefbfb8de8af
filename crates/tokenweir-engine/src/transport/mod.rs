//! Moves messages to and from an engine, whatever is in them.

mod body;
mod connection;
mod errors;
mod grpc;
mod http;
mod id_list;
pub(crate) mod sse;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use hyper::HeaderMap;

pub(crate) use self::body::{base64_slot, data_url_slot};
pub(crate) use self::errors::{
    from_json as error_from_json, from_status as error_from_status, unreadable,
};
pub(crate) use self::grpc::Grpc;
pub(crate) use self::http::{Http, HttpResponse};
pub(crate) use self::id_list::as_id_list;
use crate::TraceContext;
use crate::failure::WorkerFailure;

/// The largest message that an engine may send. SGLang and TensorRT-LLM repeat a whole output with its logprobs in one.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The messages of one reply. The request goes out at the first poll, and is cancelled on drop.
pub(crate) type MessageStream = BoxStream<'static, Result<Bytes, WorkerFailure>>;

/// The messages of a reply that has yet to begin.
pub(crate) fn deferred(
    reply: impl Future<Output = Result<MessageStream, WorkerFailure>> + Send + 'static,
) -> MessageStream {
    // In a box of its own, the future's memory is freed when the reply begins.
    reply.boxed().try_flatten_stream().boxed()
}

fn with_trace(headers: &HeaderMap, trace: Option<&TraceContext>) -> HeaderMap {
    let mut headers = headers.clone();
    if let Some(trace) = trace {
        trace.add_to(&mut headers);
    }
    headers
}
