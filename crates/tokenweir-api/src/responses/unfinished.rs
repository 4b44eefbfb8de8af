//! Endings for a stored response that no [`Reply`](crate::Reply) is left to write, as when its server died.

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::events::{ErrorEvent, ResponseEvent, SocketErrorEvent, write_event};
use super::fold::ResponseStatus;
use super::objects::ErrorObject;
use crate::ApiError;

/// A `Response` object that was in progress, as this error ends it.
pub fn ended_object(in_progress: &[u8], error: &ApiError) -> serde_json::Result<Vec<u8>> {
    let mut response: Map<String, Value> = serde_json::from_slice(in_progress)?;
    let status = ResponseStatus::of_error(error);
    response.insert("status".into(), status.name().into());
    if let ResponseStatus::Failed(error) = &status {
        response.insert(
            "error".into(),
            serde_json::to_value(ErrorObject::of(error))?,
        );
    }
    serde_json::to_vec(&response)
}

/// The event that ends the stream of a failed response, given its object.
pub fn failed_event(failed: &[u8], sequence_number: u64) -> serde_json::Result<Vec<u8>> {
    let response: &RawValue = serde_json::from_slice(failed)?;
    let mut event = Vec::new();
    write_event(
        "response.failed",
        ResponseEvent { response },
        sequence_number,
        &mut event,
    );
    Ok(event)
}

/// The event that ends a stream which was cancelled, or cannot go on.
pub fn error_event(error: &ApiError, sequence_number: u64) -> Vec<u8> {
    let mut event = Vec::new();
    write_event("error", ErrorEvent::of(error), sequence_number, &mut event);
    event
}

/// The event that refuses a request on a WebSocket.
#[doc(hidden)]
pub fn socket_error_event(error: &ApiError) -> Vec<u8> {
    let mut event = Vec::new();
    write_event("error", SocketErrorEvent::of(error), 0, &mut event);
    event
}
