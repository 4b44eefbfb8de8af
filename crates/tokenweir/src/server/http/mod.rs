//! What every route shares. It knows no model and no route.
//!
//! A request comes in on a `connection`, passes the `gate`, and is admitted as an [`Incoming`]. All of this runs on the
//! connection's own task, so a client that leaves drops its request, and one that stops reading stops it. A
//! [`WebSocket`] stays on that task, and each of its messages is admitted as a request.

mod access;
mod admission;
mod body;
mod config;
mod connection;
mod encoding;
mod error;
mod gate;
mod incoming;
mod keys;
mod labels;
mod memory;
mod notices;
mod rate_limit;
mod shutdown;
mod sockets;
mod tls;
mod traced;
mod upgrade;
mod upload;
mod websocket;

pub(crate) use self::access::{Access, Owner};
pub(crate) use self::admission::Admission;
pub(crate) use self::body::{counted_json, event_stream, json, read_json};
pub(crate) use self::config::{AccessConfig, Limits, parse_seconds};
pub(crate) use self::connection::serve;
pub(crate) use self::error::{HttpError, HttpResult, shutting_down};
pub(crate) use self::gate::{Gate, log_refusal};
pub(crate) use self::incoming::{Admitted, Caller, Incoming, InputPermit};
pub(crate) use self::keys::{Key, KeyConfig, NamePattern};
pub(crate) use self::labels::{HistoryMode, RequestLabels};
pub(crate) use self::memory::{MemoryShare, return_freed_memory};
pub(crate) use self::shutdown::{Signals, drain};
pub(crate) use self::sockets::SocketBudget;
pub(crate) use self::tls::{Tls, TlsConfig};
pub(crate) use self::traced::in_span;
pub(crate) use self::websocket::{Closure, WebSocket};
