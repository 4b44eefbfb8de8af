//! The events of a Responses stream: their JSON shapes, their numbers and their framing.

use serde::Serialize;

use super::fold::{ItemKind, OutputItem};
use super::objects::{ItemObject, PartObject, WholeText};
use crate::ApiError;
use crate::json::WriteJson;
use crate::reply::TokenLogprob;

/// Numbers events and writes them. For a request that is not streamed, it writes nothing.
#[derive(Debug)]
pub(super) struct EventWriter {
    pub(super) is_streamed: bool,
    pub(super) next_number: u64,
    /// The [`ItemAddress`] of the open item, as JSON members that each follow a comma.
    delta_address: Vec<u8>,
}

#[derive(Serialize)]
struct NumberedEvent<'a, T> {
    r#type: &'a str,
    #[serde(flatten)]
    members: T,
    sequence_number: u64,
}

#[derive(Serialize)]
pub(super) struct ResponseEvent<T> {
    pub(super) response: T,
}

/// It has no member `error`, at which OpenAI's SDKs would raise an exception and not give the event.
#[derive(Serialize)]
pub(super) struct ErrorEvent<'a> {
    code: Option<&'static str>,
    message: String,
    param: Option<&'a str>,
}

/// A WebSocket's stand-in for an HTTP error.
#[derive(Serialize)]
pub(super) struct SocketErrorEvent<'a> {
    #[serde(flatten)]
    event: ErrorEvent<'a>,
    status: u16,
    error: ErrorPayload<'a>,
}

#[derive(Serialize)]
struct ErrorPayload<'a> {
    r#type: &'static str,
    code: &'static str,
    message: String,
    param: Option<&'a str>,
}

#[derive(Serialize)]
pub(super) struct ItemEvent<'a> {
    output_index: usize,
    item: ItemObject<'a>,
}

#[derive(Serialize)]
pub(super) struct PartEvent<'a> {
    #[serde(flatten)]
    address: ItemAddress<'a>,
    part: PartObject<'a>,
}

#[derive(Serialize)]
pub(super) struct TextDoneEvent<'a> {
    #[serde(flatten)]
    address: ItemAddress<'a>,
    #[serde(flatten)]
    text: WholeText<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<&'a [TokenLogprob]>,
    /// A call's. Earlier versions of the SDK require it.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
}

/// The members that place an event in an item.
#[derive(Serialize)]
struct ItemAddress<'a> {
    item_id: &'a str,
    output_index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
}

impl EventWriter {
    pub(super) fn new(is_streamed: bool) -> Self {
        Self {
            is_streamed,
            next_number: 0,
            delta_address: Vec::new(),
        }
    }

    /// `members` is called only if the event is written.
    pub(super) fn write<T: Serialize>(
        &mut self,
        name: &str,
        out: &mut Vec<u8>,
        members: impl FnOnce() -> T,
    ) {
        if self.is_streamed {
            write_event(name, members(), self.next_number, out);
            self.next_number += 1;
        }
    }

    /// Has the deltas from now on name this item.
    pub(super) fn open_item(&mut self, index: usize, item: &OutputItem) {
        let address = &mut self.delta_address;
        address.clear();
        address.json(ItemAddress::of(index, item));
        // The braces make way for a delta's other members.
        address[0] = b',';
        address.pop();
    }

    /// There is a delta for each token, so it is written by hand.
    #[inline]
    pub(super) fn write_delta(
        &mut self,
        kind: &ItemKind,
        text: &str,
        logprobs: &[TokenLogprob],
        out: &mut Vec<u8>,
    ) {
        if !self.is_streamed {
            return;
        }
        out.event(kind.names().delta_event).raw(&self.delta_address);
        out.raw(r#","delta":"#).json(text);
        if kind.has_logprobs() {
            out.raw(r#","logprobs":"#).json(logprobs);
        }
        out.raw(r#","sequence_number":"#).json(self.next_number);
        out.raw("}\n\n");
        self.next_number += 1;
    }
}

pub(super) fn write_event(
    name: &str,
    members: impl Serialize,
    sequence_number: u64,
    out: &mut Vec<u8>,
) {
    let event = NumberedEvent {
        r#type: name,
        members,
        sequence_number,
    };
    out.raw("event: ").raw(name);
    out.raw("\ndata: ").json(event).raw("\n\n");
}

impl<'a> ErrorEvent<'a> {
    pub(super) fn of(error: &'a ApiError) -> Self {
        Self {
            code: error.openai_code(),
            message: error.to_string(),
            param: error.field(),
        }
    }
}

impl<'a> SocketErrorEvent<'a> {
    pub(super) fn of(error: &'a ApiError) -> Self {
        Self {
            event: ErrorEvent::of(error),
            status: error.status(),
            error: ErrorPayload {
                r#type: error.openai_type(),
                code: error.openai_code().unwrap_or(error.openai_type()),
                message: error.to_string(),
                param: error.field(),
            },
        }
    }
}

impl<'a> ItemEvent<'a> {
    pub(super) fn of(output_index: usize, item: &'a OutputItem) -> Self {
        Self {
            output_index,
            item: ItemObject::of(item),
        }
    }
}

impl<'a> PartEvent<'a> {
    pub(super) fn of(index: usize, item: &'a OutputItem) -> Self {
        Self {
            address: ItemAddress::of(index, item),
            part: PartObject::of(item),
        }
    }
}

impl<'a> TextDoneEvent<'a> {
    pub(super) fn of(index: usize, item: &'a OutputItem) -> Self {
        Self {
            address: ItemAddress::of(index, item),
            text: WholeText::of(item),
            logprobs: item.kind.has_logprobs().then_some(&item.logprobs),
            name: match &item.kind {
                ItemKind::Call { target, .. } => Some(&target.name),
                _ => None,
            },
        }
    }
}

impl<'a> ItemAddress<'a> {
    fn of(output_index: usize, item: &'a OutputItem) -> Self {
        Self {
            item_id: &item.id,
            output_index,
            content_index: item.kind.has_part().then_some(0),
        }
    }
}
