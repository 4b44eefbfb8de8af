//! Reads a Responses request.

use std::mem;

use serde_json::Value;
use tokenweir_types::{Message, Role};

use super::compaction;
use super::echo::Echo;
use super::history::ItemReader;
use super::input::{self, read_input};
use super::shorthand::spell_out_settings;
use super::stream::Responses;
use super::summarized;
use crate::known::{ApiName, IgnoredFields};
use crate::read::{Fields, FromJson, TopLogprobs, not_one_of, parse_body, read_request};
use crate::{
    Api, ApiError, Dialect, IgnoreReason, Input, Request, ResponseFormat, Result, Settings,
    ToolChoice, limits,
};

/// A request whose conversation may still need stored items.
///
/// Look up its [`references`](Self::references) and [`resolve`](Self::resolve) them, keep its [`items`](Self::items) if
/// it is to be stored, and [`complete`](Self::complete) it with the items of the chain that it continues.
#[derive(Debug)]
#[non_exhaustive]
pub struct Draft {
    /// Whether the response is to be stored.
    pub store: bool,
    /// Whether it runs on without its client. If so, it is to be stored too.
    pub background: bool,
    /// The response that it continues.
    pub previous_response_id: Option<String>,
    /// The conversation that it continues, and that its input and output are to be added to.
    #[doc(hidden)]
    pub conversation: Option<String>,
    pub(super) items: Vec<Value>,
    pub(super) body_bytes: usize,
    pub(super) continues_from_memory: bool,
    /// The JSON of its preamble, if it continues a chain and so may go on from that chain's last reading.
    pub(super) preamble_json: Option<Vec<u8>>,
    /// A WebSocket's `generate: false` may come before any message.
    needs_message: bool,
    reader: ItemReader,
    /// The fields that are read last, since the items can add tools that they name.
    body: Fields,
    echo: Echo,
    settings: Settings,
}

impl Api for Responses {
    const DIALECT: Dialect = Dialect::OpenAi;

    /// Reads a request as a server with no store does: one that needs a store is refused.
    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let mut draft = Draft::read(body, settings)?;
        draft.without_store()?;
        draft.complete(Vec::new())
    }
}

impl Draft {
    /// Reads the body of `POST /v1/responses` or `POST /v1/responses/input_tokens`.
    pub fn read(body: &[u8], settings: &Settings) -> Result<Self> {
        Self::from_fields(parse_body(body)?, body.len(), settings)
    }

    /// Reads the body of `POST /v1/responses/compact`, as a request for a summary. Once its reply has finished,
    /// [`Responses::compacted`] gives the body to send.
    #[doc(hidden)]
    pub fn read_compaction(bytes: &[u8], settings: &Settings) -> Result<Self> {
        let mut body = parse_body(bytes)?;
        if !body.is_set("model") {
            return Err(ApiError::invalid("this field is required").in_field("model"));
        }
        refuse_flags(&mut body, &["background", "stream"], "in a compaction")?;
        body.0.insert("store".into(), false.into());
        body.0.insert("tool_choice".into(), "none".into());
        let answer_fields = compaction::remove_answer_fields(&mut body);
        let mut draft = Self::from_fields(body, bytes.len(), settings)?;
        for name in answer_fields {
            let ignored = &mut draft.reader.demands.ignored_fields;
            ignored.add("", name, IgnoreReason::Harmless);
        }
        draft.reader.kept_items = Some(Vec::new());
        draft.preamble_json = None;
        Ok(draft)
    }

    /// Reads a WebSocket's `response.create`, whose `type`, `generate` and `stream_id` the caller acts on.
    #[doc(hidden)]
    pub fn read_from_socket(message: &[u8], settings: &Settings) -> Result<Self> {
        let mut body = parse_body(message)?;
        let generates = body.take("generate")?.unwrap_or(true);
        for name in ["type", "generate", "stream_id"] {
            body.0.shift_remove(name);
        }
        refuse_flags(&mut body, &["background"], "on a WebSocket")?;
        body.0.insert("stream".into(), true.into());
        let mut draft = Self::from_fields(body, message.len(), settings)?;
        draft.needs_message = generates;
        Ok(draft)
    }

    fn from_fields(mut body: Fields, body_bytes: usize, settings: &Settings) -> Result<Self> {
        let ignored_fields = IgnoredFields::screen(&body, ApiName::Responses)?;
        spell_out_settings(&mut body);
        let echo = Echo::of(&body);
        body.with("metadata", check_metadata)?;
        let (store, background) = (
            body.take("store")?.unwrap_or(true),
            body.flag("background")?,
        );
        if background && !store {
            return Err(ApiError::invalid("a background response must be stored").in_field("store"));
        }
        let previous_response_id: Option<String> = body.take("previous_response_id")?;
        let conversation: Option<String> = body.with("conversation", |mut named: Fields| {
            if previous_response_id.is_some() {
                let problem = "this field cannot be used with `previous_response_id`";
                return Err(ApiError::invalid(problem));
            }
            named.need("id")
        })?;
        let read_input = |input| {
            let items = read_input(input)?;
            if conversation.is_some() {
                limits::ITEMS_ADDED_AT_ONCE.check(items.len())?;
            }
            Ok(items)
        };
        let items = body.with("input", read_input)?.unwrap_or_default();
        let preamble = take_preamble(&mut body);
        let write_preamble = || serde_json::to_vec(&preamble.0).expect("it is JSON");

        Ok(Self {
            preamble_json: previous_response_id.is_some().then(write_preamble),
            store,
            background,
            previous_response_id,
            items,
            conversation,
            body_bytes,
            continues_from_memory: false,
            needs_message: true,
            reader: read_preamble(preamble, ignored_fields)?,
            body,
            echo,
            settings: settings.clone(),
        })
    }

    /// Refuses a request that needs a store, and has any other say `"store": false`.
    #[doc(hidden)]
    pub fn without_store(&mut self) -> Result<()> {
        let needs = [
            ("background", self.background),
            ("previous_response_id", self.previous_response_id.is_some()),
            ("conversation", self.conversation.is_some()),
        ];
        if let Some((field, _)) = needs.into_iter().find(|&(_, is_needed)| is_needed) {
            return Err(ApiError::invalid("this server stores no responses").in_field(field));
        }
        self.store = false;
        self.echo.deny_store();
        Ok(())
    }

    /// Notes that a WebSocket remembers the response that this continues, so that no store is asked for it.
    #[doc(hidden)]
    pub fn continue_from_memory(&mut self) {
        self.previous_response_id = None;
        self.continues_from_memory = true;
    }

    /// The ids in the `item_reference`s that are not resolved yet.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter_map(input::referenced_id)
    }

    /// Puts the stored item that `find` gives for an id in the place of each reference to it.
    pub fn resolve(&mut self, mut find: impl FnMut(&str) -> Option<Value>) {
        for item in &mut self.items {
            if let Some(found) = input::referenced_id(item).and_then(&mut find) {
                *item = found;
            }
        }
    }

    /// The request's own input, as `/input_items` lists it: every item has a `type` and an `id`. The request is checked
    /// in full only by [`complete`](Self::complete).
    pub fn items(&self) -> &[Value] {
        &self.items
    }

    /// Makes the conversation. `earlier` is the input and output items of the chain's responses, oldest first. A
    /// reference that was not resolved is a 404, and a request that names a `conversation` is refused.
    pub fn complete(mut self, earlier: Vec<Value>) -> Result<(Request, Responses)> {
        if self.conversation.is_some() {
            let problem = "this server stores no conversations";
            return Err(ApiError::invalid(problem).in_field("conversation"));
        }
        if let Some(id) = self.references().next() {
            return Err(input::unknown_item(id, "input"));
        }
        let input = mem::take(&mut self.items);
        self.complete_by(|reader| {
            for (field, items) in [("previous_response_id", earlier), ("input", input)] {
                let added = reader.add_items(items);
                added.map_err(|error| error.in_field(field))?;
            }
            Ok(())
        })
    }

    pub(super) fn complete_by(
        mut self,
        add_items: impl FnOnce(&mut ItemReader) -> Result<()>,
    ) -> Result<(Request, Responses)> {
        let instructions = self.reader.conversation.messages.len();
        add_items(&mut self.reader)?;
        if self.needs_message && self.reader.conversation.messages.len() == instructions {
            return Err(ApiError::invalid("at least one message is required").in_field("input"));
        }
        if self.reader.kept_items.is_some() {
            let messages = &mut self.reader.conversation.messages;
            messages.push(compaction::summary_request());
            self.reader.demands.response_format = ResponseFormat::Text;
        }
        read_rest(self.body, self.reader, self.echo, &self.settings)
    }
}

fn refuse_flags(body: &mut Fields, names: &[&str], place: &str) -> Result<()> {
    for name in names {
        if body.flag(name)? {
            let problem = format!("this field is not supported {place}");
            return Err(ApiError::invalid(problem).in_field(name));
        }
    }
    Ok(())
}

/// The preamble is what comes before the input, and what the input can change. Nothing else sways how items are read.
fn take_preamble(body: &mut Fields) -> Fields {
    const NAMES: [&str; 9] = [
        "chat_template_kwargs",
        "include_stop_str_in_output",
        "instructions",
        "no_stop_trim",
        "reasoning",
        "stop",
        "text",
        "tools",
        "truncation",
    ];
    let take = |name: &str| Some((name.to_owned(), body.0.get_mut(name)?.take()));
    Fields(NAMES.into_iter().filter_map(take).collect())
}

fn read_preamble(mut preamble: Fields, ignored_fields: IgnoredFields) -> Result<ItemReader> {
    let body = &mut preamble;
    let mut reader = ItemReader::default();
    reader.demands.ignored_fields = ignored_fields;
    reader.demands.read_stop(body)?;
    reader.read_settings(body)?;
    let toolbox = &mut reader.demands.toolbox;
    for function in reader.names.read_tools(body, toolbox)? {
        toolbox.declare(function)?;
    }
    let conversation = &mut reader.conversation;
    let instructions = body
        .take("instructions")?
        .filter(|text: &String| !text.is_empty());
    conversation
        .messages
        .extend(instructions.map(|text| Message::new(Role::System, vec![text])));
    conversation.may_truncate = body.with("truncation", read_truncation)? == Some(true);
    conversation.template_variables = body
        .take::<Fields>("chat_template_kwargs")?
        .unwrap_or_default()
        .0;
    Ok(reader)
}

fn read_truncation(strategy: String) -> Result<bool> {
    match strategy.as_str() {
        "auto" => Ok(true),
        "disabled" => Ok(false),
        other => Err(not_one_of(other, "auto or disabled")),
    }
}

/// Makes the request, once all the items have been read.
fn read_rest(
    mut body: Fields,
    reader: ItemReader,
    echo: Echo,
    settings: &Settings,
) -> Result<(Request, Responses)> {
    let ItemReader {
        mut conversation,
        mut demands,
        names,
        kept_items,
        replacements,
        ..
    } = reader;
    let summarized = kept_items
        .as_ref()
        .and_then(|_| summarized::digest(&conversation.messages));
    demands.toolbox.list_in(&mut conversation);
    demands.read_tool_choice(&mut body, |choice, toolbox| {
        if choice.peek("mode").is_some_and(|mode| mode == "none") {
            return Ok(ToolChoice::None);
        }
        names.read_choice(choice, toolbox)
    })?;
    let input = Input::Conversation(conversation);
    let mut request = read_request(&mut body, settings, input, demands)?;
    request.max_tokens = body.take("max_output_tokens")?;
    let include: Vec<String> = body.take("include")?.unwrap_or_default();
    let includes = |name| include.iter().any(|included| included == name);
    let top_logprobs: TopLogprobs = body.take("top_logprobs")?.unwrap_or_default();
    request.overrides.logprobs = includes("message.output_text.logprobs").then_some(top_logprobs);
    let seals_reasoning = includes("reasoning.encrypted_content");
    let mut responses = Responses::new(&request, echo, names, seals_reasoning);
    responses.kept_items = kept_items.unwrap_or_default();
    if replacements > 0 {
        compaction::remove_repeats(&mut responses.kept_items);
    }
    responses.summarized = summarized;
    Ok((request, responses))
}

fn check_metadata(Fields(metadata): Fields) -> Result<()> {
    metadata
        .into_iter()
        .try_for_each(|(_, value)| String::from_json(value).map(drop))
}
