//! Encodes a Responses reply.

use memchr::memmem;
use tokenweir_core::{Block, FinishReason, Outcome, Status};

use super::custom::InputReader;
use super::fold::{Ending, Item, Kind, Response};
use super::tools::ToolNames;
use crate::json::WriteJson;
use crate::reply::{Candidate, Encoder, Piece, TokenLogprob};
use crate::stamp::unix_seconds;
use crate::{ApiError, ErrorKind, Request, Usage, call_id};

/// `POST /v1/responses`.
///
/// The event that ends a stream is the only one that [`Reply::finish`](crate::Reply::finish) writes once the choice has
/// ended, and the last that `fail` and `cancel` write, so it can be held back until the response is stored.
#[derive(Debug)]
pub struct Responses {
    wire: Wire,
    names: ToolNames,
    seals_reasoning: bool,
    /// While a custom call is open.
    custom_input: Option<InputReader>,
    is_cut_off: bool,
}

/// Folds each event into the response, and writes it.
#[derive(Debug)]
struct Wire {
    response: Response,
    stream: bool,
    sequence_number: u64,
    /// The members that place an event in the last item.
    address: Vec<u8>,
}

impl Responses {
    pub(super) fn new(
        request: &Request,
        echo: &[u8],
        names: ToolNames,
        seals_reasoning: bool,
    ) -> Self {
        let response = Response::new(&request.model, echo);
        let wire = Wire {
            response,
            stream: request.stream,
            sequence_number: 0,
            address: Vec::new(),
        };
        Self {
            wire,
            names,
            seals_reasoning,
            custom_input: None,
            is_cut_off: false,
        }
    }

    /// The response's id.
    pub fn id(&self) -> &str {
        &self.wire.response.id
    }

    /// The response's status: `in_progress`, `completed`, `incomplete`, `failed` or `cancelled`.
    pub fn status(&self) -> &'static str {
        self.wire.response.status()
    }

    pub(super) fn tool_names(&self) -> &ToolNames {
        &self.names
    }

    fn open(&mut self, block: Block<'_>, out: &mut Vec<u8>) {
        let kind = match block {
            Block::Reasoning => Kind::Reasoning {
                is_sealed: self.seals_reasoning,
            },
            Block::Call(name) => {
                let target = self.names.target(name);
                self.custom_input = target.is_custom.then(InputReader::default);
                Kind::Call {
                    call_id: call_id(),
                    target,
                }
            }
            _ => Kind::Message,
        };
        self.wire.add_item(Item::new(kind), out);
    }

    fn close(&mut self, status: Status, out: &mut Vec<u8>) {
        let is_cut_off = status == Status::Truncated;
        let custom_input = self.custom_input.take();
        // Codex runs any call that is done, and raw text cannot look cut off.
        let is_announced = !(is_cut_off && custom_input.is_some());
        if let Some(reader) = custom_input {
            self.wire.delta(&reader.finish(status), &[], out);
        }
        self.wire.end_item(
            if is_cut_off {
                "incomplete"
            } else {
                "completed"
            },
            is_announced,
            out,
        );
    }
}

impl Encoder for Responses {
    fn start(&mut self, _usage: &Usage, out: &mut Vec<u8>) {
        self.wire.snapshot("response.created", out);
        self.wire.snapshot("response.in_progress", out);
    }

    fn piece(&mut self, _choice: usize, piece: Piece<'_>, out: &mut Vec<u8>) {
        match (piece, &mut self.custom_input) {
            (Piece::Start(block), _) => self.open(block, out),
            (Piece::Delta(delta), Some(reader)) => {
                self.wire.delta(reader.push(delta.text), &[], out)
            }
            (Piece::Delta(delta), None) => self.wire.delta(delta.text, delta.logprobs, out),
            (Piece::End(status), _) => self.close(status, out),
        }
    }

    fn end_choice(&mut self, _choice: usize, outcome: &Outcome, _out: &mut Vec<u8>) {
        self.is_cut_off = outcome.reason == FinishReason::Length;
    }

    fn finish(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        let ending = if self.is_cut_off {
            Ending::Incomplete
        } else {
            Ending::Completed { at: unix_seconds() }
        };
        self.wire.end(ending, usage, out);
    }

    fn fail(&mut self, error: &ApiError, usage: &Usage, out: &mut Vec<u8>) {
        self.wire.end(Ending::Failed(error.clone()), usage, out);
    }

    /// An event, since a comment does not reset Codex's idle timer.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if self.wire.response.ending.is_none() {
            self.wire.snapshot("response.in_progress", out);
        }
    }

    fn body(&self, out: &mut Vec<u8>) {
        self.wire.response.write(out);
    }

    /// Older versions of Codex compact their history only on this event.
    fn streams_refusal(&self, error: &ApiError) -> bool {
        self.wire.stream && error.kind() == ErrorKind::PromptTooLong
    }
}

impl Wire {
    fn add_item(&mut self, item: Item, out: &mut Vec<u8>) {
        let has_part = item.kind.has_part();
        self.address.clear();
        self.address
            .raw(r#","item_id":"#)
            .json(&item.id)
            .raw(r#","output_index":"#)
            .json(self.response.output.len());
        self.address.raw(if has_part {
            r#","content_index":0"#
        } else {
            ""
        });
        self.response.output.push(item);
        self.item_event("response.output_item.added", out);
        if has_part {
            self.part_event("response.content_part.added", out);
        }
    }

    #[inline]
    fn delta(&mut self, text: &str, logprobs: &[TokenLogprob], out: &mut Vec<u8>) {
        let Some(item) = self.response.output.last_mut() else {
            return;
        };
        if text.is_empty() && logprobs.is_empty() {
            return;
        }
        item.text.push_str(text);
        item.logprobs.extend_from_slice(logprobs);
        let name = item.kind.spelling().delta_event;
        self.inner_event(name, out, |item, out| {
            out.raw(r#","delta":"#).json(text);
            write_logprobs(&item.kind, logprobs, out);
        });
    }

    fn end_item(&mut self, status: &'static str, is_announced: bool, out: &mut Vec<u8>) {
        let Some(item) = self.response.output.last_mut() else {
            return;
        };
        item.status = status;
        if !is_announced {
            return;
        }
        let (spelling, has_part) = (item.kind.spelling(), item.kind.has_part());
        self.inner_event(spelling.done_event, out, |item, out| {
            out.raw(",")
                .json(spelling.text_key)
                .raw(":")
                .json(&item.text);
            write_logprobs(&item.kind, &item.logprobs, out);
            // Earlier versions of the SDK require it.
            if let Kind::Call { target, .. } = &item.kind {
                out.raw(r#","name":"#).json(&target.name);
            }
        });
        if has_part {
            self.part_event("response.content_part.done", out);
        }
        self.item_event("response.output_item.done", out);
    }

    fn end(&mut self, ending: Ending, usage: &Usage, out: &mut Vec<u8>) {
        // A second ending takes the place and the number of the first, which was never sent.
        if self.response.ending.is_some() && self.stream {
            self.sequence_number -= 1;
        }
        match &ending {
            Ending::Failed(error) if error.kind() == ErrorKind::Cancelled => {
                self.event("error", out, |_, out| {
                    out.raw(r#","code":"#)
                        .json(error.openai_code())
                        .raw(r#","message":"#)
                        .json(error.to_string());
                    out.raw(r#","param":null"#);
                });
                self.response.ending = Some((ending, *usage));
            }
            _ => {
                self.response.ending = Some((ending, *usage));
                self.snapshot(&format!("response.{}", self.response.status()), out);
            }
        }
    }

    fn snapshot(&mut self, name: &str, out: &mut Vec<u8>) {
        self.event(name, out, |wire, out| {
            wire.response.write(out.raw(r#","response":"#))
        });
    }

    fn item_event(&mut self, name: &str, out: &mut Vec<u8>) {
        self.event(name, out, |wire, out| {
            let index = wire.response.output.len() - 1;
            wire.response.output[index].write(
                out.raw(r#","output_index":"#)
                    .json(index)
                    .raw(r#","item":"#),
            );
        });
    }

    fn part_event(&mut self, name: &str, out: &mut Vec<u8>) {
        self.inner_event(name, out, |item, out| {
            item.write_part(out.raw(r#","part":"#))
        });
    }

    #[inline]
    fn inner_event(
        &mut self,
        name: &str,
        out: &mut Vec<u8>,
        write: impl FnOnce(&Item, &mut Vec<u8>),
    ) {
        self.event(name, out, |wire, out| {
            write(
                &wire.response.output[wire.response.output.len() - 1],
                out.raw(&wire.address),
            );
        });
    }

    /// Every event ends with its number, where [`frames`] finds it.
    #[inline]
    fn event(&mut self, name: &str, out: &mut Vec<u8>, write: impl FnOnce(&Self, &mut Vec<u8>)) {
        if self.stream {
            write(self, out.event(name));
            out.raw(r#","sequence_number":"#)
                .json(self.sequence_number)
                .raw("}\n\n");
            self.sequence_number += 1;
        }
    }
}

/// The events about a message's text always have logprobs, without their bytes.
#[inline]
fn write_logprobs(kind: &Kind, logprobs: &[TokenLogprob], out: &mut Vec<u8>) {
    fn open<'a>(candidate: &Candidate, out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
        out.raw(r#"{"token":"#)
            .json(&candidate.token)
            .raw(r#","logprob":"#)
            .json(candidate.logprob)
    }
    if matches!(kind, Kind::Message) {
        out.raw(r#","logprobs":"#).list(logprobs, |entry, out| {
            open(&entry.drawn, out).raw(r#","top_logprobs":"#);
            out.list(&entry.top_logprobs, |candidate, out| {
                _ = open(candidate, out).raw("}")
            })
            .raw("}");
        });
    }
}

/// Cuts what a Responses reply wrote into its server-sent events, each with its `sequence_number`.
pub fn frames(mut events: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let end = memmem::find(events, b"}\n\n")?;
        let number = &events[memchr::memrchr(b':', &events[..end])? + 1..end];
        let frame = events.split_off(..end + 3)?;
        Some((str::from_utf8(number).ok()?.parse().ok()?, frame))
    })
}
