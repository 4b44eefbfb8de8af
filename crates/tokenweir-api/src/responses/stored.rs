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
use crate::read::{Fields, count_values, parse_body};
use crate::{ApiError, ErrorKind, Request, Result, limits};

/// What a message, a part or a value of a tool takes beyond its text.
const BYTES_FOR_A_VALUE: usize = 256;

/// What a conversation keeps of its items, which takes far more memory than its text.
#[derive(Clone, Debug, Default)]
struct KeptCounts {
    json_bytes: usize,
    items_and_parts: usize,
    /// Those in tools, and in the schemas of answers.
    values_in_settings: usize,
}

/// A chain as it was read, up to the input of its last response. The next request need only read what follows.
#[doc(hidden)]
#[derive(Debug)]
pub struct ChainReading {
    preamble_json: Vec<u8>,
    reader: ItemReader,
    counts: KeptCounts,
}

/// What comes before a request's own items.
#[doc(hidden)]
pub struct EarlierItems<Lists> {
    /// A reading that the request [goes on from](Draft::goes_on_from).
    pub reading: Option<ChainReading>,
    /// JSON lists of the items after that, oldest first.
    pub lists: Lists,
}

/// A request with its whole conversation.
#[doc(hidden)]
pub struct CompletedDraft {
    pub request: Request,
    pub responses: Responses,
    /// The request's own items, resolved, as a JSON list.
    pub input: Vec<u8>,
    /// For the request that continues this one.
    pub reading: Option<ChainReading>,
}

impl ChainReading {
    /// The size of the lists that it has read.
    pub fn json_bytes(&self) -> usize {
        self.counts.json_bytes
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.counts.bytes_with(&self.preamble_json)
    }
}

impl Draft {
    /// Whether this request would read the chain's items just as the last one did.
    #[doc(hidden)]
    pub fn goes_on_from(&self, reading: &ChainReading) -> bool {
        self.preamble_json.as_ref() == Some(&reading.preamble_json)
    }

    /// Does what [`resolve`](Self::resolve) and [`complete`](Self::complete) do, in bounded memory.
    ///
    /// `referenced` has the JSON of each item that the request names. A reading is made only if it would take no more
    /// than `max_reading_bytes`.
    #[doc(hidden)]
    pub fn complete_after(
        mut self,
        earlier: EarlierItems<impl IntoIterator<Item = impl AsRef<[u8]>>>,
        referenced: HashMap<String, Vec<u8>>,
        max_reading_bytes: usize,
    ) -> Result<CompletedDraft> {
        let buffer = self.buffer_for_items();
        let input = write_resolved(mem::take(&mut self.items), referenced, buffer)?;
        let source = match self.conversation {
            Some(_) => "conversation",
            None => "previous_response_id",
        };
        let (checks_results, preamble) = (self.continues_from_memory, self.preamble_json.take());
        let mut next_reading = None;
        let (request, responses) = self.complete_by(|reader| {
            let mut counts = KeptCounts::default();
            if let Some(mut reading) = earlier.reading {
                reading.reader.demands.ignored_fields =
                    mem::take(&mut reader.demands.ignored_fields);
                (*reader, counts) = (reading.reader, reading.counts);
            }
            for list in earlier.lists {
                let added = add_list(list.as_ref(), reader, &mut counts);
                added.map_err(|error| error.in_field(source))?;
            }
            let earlier_messages = reader.conversation.messages.len();
            let replacements = reader.replacements;
            add_list(&input, reader, &mut counts).map_err(|error| error.in_field("input"))?;
            if checks_results && reader.replacements == replacements {
                check_results(&reader.conversation.messages, earlier_messages)?;
            }
            let fits = |preamble: &Vec<u8>| counts.bytes_with(preamble) <= max_reading_bytes;
            next_reading = preamble.filter(fits).map(|preamble| ChainReading {
                preamble_json: preamble,
                reader: reader.clone(),
                counts,
            });
            Ok(())
        })?;
        Ok(CompletedDraft {
            request,
            responses,
            input,
            reading: next_reading,
        })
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
    counts.json_bytes += list.len();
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
    /// About the memory of a reader that has read a preamble and these items.
    fn bytes_with(&self, preamble: &[u8]) -> usize {
        // Tools are held twice, as trees of JSON.
        let values = self.items_and_parts + self.values_in_settings + count_values(preamble);
        self.json_bytes + 3 * preamble.len() + BYTES_FOR_A_VALUE * values
    }

    fn add(&mut self, item: &Fields) -> Result<()> {
        let parts = ["content", "output"].map(|name| item.peek(name).and_then(Value::as_array));
        self.items_and_parts += 1 + parts.into_iter().flatten().map(Vec::len).sum::<usize>();
        let settings = ["tools", "text"]
            .into_iter()
            .filter_map(|name| item.peek(name));
        self.values_in_settings += settings.map(count_keys_and_values).sum::<usize>();
        limits::ITEMS_AND_PARTS.check(self.items_and_parts)?;
        limits::JSON_VALUES.check(self.values_in_settings)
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
