//! Encodes a Responses reply. Each event is folded into the response, and written if the request is streamed.

use serde_json::Value;
use tokenweir_core::{Block, FinishReason, Outcome, Status};
use tokenweir_types::Sampling;

use super::compaction;
use super::echo::Echo;
use super::events::{ErrorEvent, EventWriter, ItemEvent, PartEvent, ResponseEvent, TextDoneEvent};
use super::fold::{FoldedResponse, ItemKind, OutputItem, ResponseStatus};
use super::objects::ResponseObject;
use super::tools::ToolNames;
use crate::custom::InputReader;
use crate::json::WriteJson;
use crate::reply::{Encoder, ReplyPiece, TokenLogprob};
use crate::stamp::unix_seconds;
use crate::{ApiError, ErrorKind, Request, Result, Usage, call_id};

/// `POST /v1/responses`.
///
/// The event that ends a stream is the only one that [`Reply::finish`](crate::Reply::finish) writes once the choice has
/// ended, and the last that `fail` and `cancel` write, so it can be held back until the response is stored.
#[derive(Debug)]
pub struct Responses {
    response: FoldedResponse,
    events: EventWriter,
    names: ToolNames,
    seals_reasoning: bool,
    /// While a custom call is open.
    custom_input: Option<InputReader>,
    is_cut_off: bool,
    /// In a compaction, the items that stay beside the summary.
    pub(super) kept_items: Vec<Value>,
    /// In a compaction, the digest of the messages that the summary stands for.
    pub(super) summarized: Option<blake3::Hash>,
}

impl Responses {
    pub(super) fn new(
        request: &Request,
        echo: Echo,
        names: ToolNames,
        seals_reasoning: bool,
    ) -> Self {
        Self {
            response: FoldedResponse::new(&request.model, echo),
            events: EventWriter::new(request.stream),
            names,
            seals_reasoning,
            custom_input: None,
            is_cut_off: false,
            kept_items: Vec::new(),
            summarized: None,
        }
    }

    /// The response's id.
    pub fn id(&self) -> &str {
        &self.response.id
    }

    /// The response's status: `in_progress`, `completed`, `incomplete`, `failed` or `cancelled`.
    pub fn status(&self) -> &'static str {
        self.response.status.name()
    }

    /// The `sequence_number` of the next event, which is how many have been written.
    #[doc(hidden)]
    pub fn next_sequence_number(&self) -> u64 {
        self.events.next_number
    }

    /// Has the response report the model's sampling settings where the request gave none. Without this, it reports
    /// neutral ones.
    #[doc(hidden)]
    pub fn use_model_defaults(&mut self, defaults: &Sampling) {
        self.response.echo.use_model_defaults(defaults);
    }

    /// The `response.compaction` object of a finished reply to [`Draft::read_compaction`](super::Draft::read_compaction).
    #[doc(hidden)]
    pub fn compacted(&self) -> Result<Vec<u8>> {
        compaction::compacted(&self.response, &self.kept_items, self.summarized)
    }

    /// Writes all the events of a response that generates nothing, and gives its object.
    #[doc(hidden)]
    pub fn complete_empty(&mut self, out: &mut Vec<u8>) -> Vec<u8> {
        self.start(&Usage::default(), out);
        self.finish(&Usage::default(), out);
        let mut body = Vec::new();
        self.body(&mut body);
        body
    }

    fn open_item(&mut self, block: Block<'_>, out: &mut Vec<u8>) {
        let kind = match block {
            Block::Reasoning => ItemKind::Reasoning {
                is_sealed: self.seals_reasoning,
            },
            Block::Call(name) => {
                let target = self.names.target(name);
                self.custom_input = target.is_custom.then(InputReader::default);
                ItemKind::Call {
                    call_id: call_id(),
                    target,
                }
            }
            _ => ItemKind::Message,
        };
        let item = OutputItem::new(kind);
        let index = self.response.output.len();
        let events = &mut self.events;
        events.open_item(index, &item);
        events.write("response.output_item.added", out, || {
            ItemEvent::of(index, &item)
        });
        if item.kind.has_part() {
            events.write("response.content_part.added", out, || {
                PartEvent::of(index, &item)
            });
        }
        self.response.output.push(item);
    }

    #[inline]
    fn extend_item(&mut self, text: &str, logprobs: &[TokenLogprob], out: &mut Vec<u8>) {
        let Some(item) = self.response.output.last_mut() else {
            return;
        };
        let text = match &mut self.custom_input {
            Some(reader) => reader.push(text),
            None => text,
        };
        if text.is_empty() && logprobs.is_empty() {
            return;
        }
        item.text.push_str(text);
        item.logprobs.extend_from_slice(logprobs);
        self.events.write_delta(&item.kind, text, logprobs, out);
    }

    fn close_item(&mut self, status: Status, out: &mut Vec<u8>) {
        let is_custom_call = self.custom_input.is_some();
        if let Some(reader) = self.custom_input.take() {
            self.extend_item(&reader.finish(status), &[], out);
        }
        let Some((index, item)) = self.response.output.iter_mut().enumerate().next_back() else {
            return;
        };
        let is_cut_off = status == Status::Truncated;
        item.status = if is_cut_off {
            "incomplete"
        } else {
            "completed"
        };
        // Codex runs any call that is done, and raw text cannot look cut off.
        if is_cut_off && is_custom_call {
            return;
        }
        let (events, item) = (&mut self.events, &*item);
        events.write(item.kind.names().done_event, out, || {
            TextDoneEvent::of(index, item)
        });
        if item.kind.has_part() {
            events.write("response.content_part.done", out, || {
                PartEvent::of(index, item)
            });
        }
        events.write("response.output_item.done", out, || {
            ItemEvent::of(index, item)
        });
    }

    fn end(&mut self, status: ResponseStatus, usage: &Usage, out: &mut Vec<u8>) {
        // A second ending takes the place and the number of the first, which was never sent.
        if self.response.status.has_ended() && self.events.is_streamed {
            self.events.next_number -= 1;
        }
        self.response.status = status;
        self.response.usage = Some(*usage);
        match &self.response.status {
            ResponseStatus::Cancelled(error) => {
                self.events.write("error", out, || ErrorEvent::of(error))
            }
            status => self.write_snapshot(&format!("response.{}", status.name()), out),
        }
    }

    fn write_snapshot(&mut self, name: &str, out: &mut Vec<u8>) {
        self.events.write(name, out, || ResponseEvent {
            response: ResponseObject::of(&self.response),
        });
    }
}

impl Encoder for Responses {
    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        self.write_snapshot("response.created", out);
        self.write_snapshot("response.in_progress", out);
    }

    fn piece(&mut self, _choice: usize, piece: ReplyPiece<'_>, out: &mut Vec<u8>) {
        match piece {
            ReplyPiece::Start(block) => self.open_item(block, out),
            ReplyPiece::Delta(delta) => self.extend_item(delta.text, delta.logprobs, out),
            ReplyPiece::End(status) => self.close_item(status, out),
        }
    }

    fn end_choice(&mut self, _choice: usize, outcome: &Outcome, _out: &mut Vec<u8>) {
        self.is_cut_off = outcome.reason == FinishReason::Length;
    }

    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        let status = if self.is_cut_off {
            ResponseStatus::Incomplete
        } else {
            ResponseStatus::Completed { at: unix_seconds() }
        };
        self.end(status, usage, out);
    }

    fn fail(&mut self, error: &ApiError, usage: &Usage, out: &mut Vec<u8>) {
        self.end(ResponseStatus::of_error(error), usage, out);
    }

    /// An event, since a comment does not reset Codex's idle timer.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if !self.response.status.has_ended() {
            self.write_snapshot("response.in_progress", out);
        }
    }

    fn last_call_id(&self) -> &str {
        match self.response.output.last().map(|item| &item.kind) {
            Some(ItemKind::Call { call_id, .. }) => call_id,
            _ => "",
        }
    }

    fn body(&self, out: &mut Vec<u8>) {
        out.json(ResponseObject::of(&self.response));
    }

    /// Older versions of Codex compact their history only on this event.
    fn streams_refusal(&self, error: &ApiError) -> bool {
        self.events.is_streamed && error.kind() == ErrorKind::PromptTooLong
    }
}
