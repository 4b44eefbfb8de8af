//! Completes a request from stored JSON, of which no more than one item is parsed at a time.

use std::collections::{HashMap, HashSet};
use std::mem;

use serde_json::Value;
use serde_json::value::RawValue;
use tokenweir_types::{Message, Role};

use super::history::ItemReader;
use super::input::{referenced_id, unknown_item};
use super::request::Draft;
use super::stream::Responses;
use crate::read::{Fields, parse_body};
use crate::{ApiError, ErrorKind, Request, Result, limits};

/// What a conversation keeps of its items, which takes far more memory than its text.
#[derive(Default)]
struct KeptCounts {
    items_and_parts: usize,
    values_in_tools: usize,
}

impl Draft {
    /// Does what [`resolve`](Self::resolve) and [`complete`](Self::complete) do, in bounded memory. The bytes are the
    /// request's own [`items`](Self::items), resolved, as a JSON list.
    ///
    /// `earlier` is JSON lists of items, oldest first. `referenced` has the JSON of each item that the request names.
    #[doc(hidden)]
    pub fn complete_from_lists(
        mut self,
        earlier: impl IntoIterator<Item = impl AsRef<[u8]>>,
        referenced: HashMap<String, Vec<u8>>,
    ) -> Result<(Request, Responses, Vec<u8>)> {
        let buffer = self.buffer_for_items();
        let input = write_resolved(mem::take(&mut self.items), referenced, buffer)?;
        let source = match self.conversation {
            Some(_) => "conversation",
            None => "previous_response_id",
        };
        let checks_results = self.continues_from_memory;
        let (request, responses) = self.complete_by(|reader| {
            let mut counts = KeptCounts::default();
            for list in earlier {
                let added = add_list(list.as_ref(), reader, &mut counts);
                added.map_err(|error| error.in_field(source))?;
            }
            let earlier_messages = reader.conversation.messages.len();
            let replacements = reader.replacements;
            add_list(&input, reader, &mut counts).map_err(|error| error.in_field("input"))?;
            if checks_results && reader.replacements == replacements {
                check_results(&reader.conversation.messages, earlier_messages)?;
            }
            Ok(())
        })?;
        Ok((request, responses, input))
    }

    /// Its [`items`](Self::items), as a JSON list.
    #[doc(hidden)]
    pub fn items_json(&self) -> Vec<u8> {
        let mut list = self.buffer_for_items();
        serde_json::to_writer(&mut list, &self.items).expect("it is JSON");
        list
    }

    /// A buffer that grew by doubling would take twice the size of a turn's images.
    fn buffer_for_items(&self) -> Vec<u8> {
        let for_ids_and_defaults = self.body_bytes / 8;
        Vec::with_capacity(self.body_bytes + for_ids_and_defaults)
    }
}

/// A client that adds a result to an answer without that call has lost its place in the connection. Open Responses has
/// the turn fail, and the client then sends its whole history, which is never refused.
fn check_results(messages: &[Message], earlier_messages: usize) -> Result<()> {
    let (earlier, new) = messages.split_at(earlier_messages);
    if earlier
        .last()
        .is_none_or(|last| last.role != Role::Assistant)
    {
        return Ok(());
    }
    let calls = messages.iter().flat_map(|message| &message.calls);
    let known: HashSet<&str> = calls.map(|call| call.id.as_str()).chain([""]).collect();
    let mut answered = new.iter().filter_map(|result| result.call_id.as_deref());
    match answered.find(|id| !known.contains(id)) {
        Some(id) => {
            let problem = format!("no call has the id `{id:.64}`");
            Err(ApiError::invalid(problem).in_field("input"))
        }
        None => Ok(()),
    }
}

fn write_resolved(
    items: Vec<Value>,
    mut referenced: HashMap<String, Vec<u8>>,
    mut list: Vec<u8>,
) -> Result<Vec<u8>> {
    list.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            list.push(b',');
        }
        match referenced_id(&item) {
            Some(id) => list.extend(
                referenced
                    .remove(id)
                    .ok_or_else(|| unknown_item(id, "input"))?,
            ),
            None => serde_json::to_writer(&mut list, &item).expect("it is JSON"),
        }
    }
    list.push(b']');
    Ok(list)
}

fn add_list(list: &[u8], reader: &mut ItemReader, counts: &mut KeptCounts) -> Result<()> {
    let items: Vec<&RawValue> = serde_json::from_slice(list)
        .map_err(|_| ApiError::new(ErrorKind::Internal, "a stored item is damaged"))?;
    let mut add = |item: &RawValue| {
        let item = parse_body(item.get().as_bytes())?;
        counts.add(&item)?;
        reader.add_item(item)
    };
    for (index, item) in items.into_iter().enumerate() {
        add(item).map_err(|error| error.at_index(index))?;
    }
    Ok(())
}

impl KeptCounts {
    fn add(&mut self, item: &Fields) -> Result<()> {
        let parts = ["content", "output"].map(|name| item.peek(name).and_then(Value::as_array));
        self.items_and_parts += 1 + parts.into_iter().flatten().map(Vec::len).sum::<usize>();
        self.values_in_tools += item.peek("tools").map_or(0, count_keys_and_values);
        limits::ITEMS_AND_PARTS.check(self.items_and_parts)?;
        limits::JSON_VALUES.check(self.values_in_tools)
    }
}

fn count_keys_and_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(entries) => entries.iter().map(count_keys_and_values).sum(),
        Value::Object(members) => {
            members.len() + members.values().map(count_keys_and_values).sum::<usize>()
        }
        _ => 0,
    }
}
