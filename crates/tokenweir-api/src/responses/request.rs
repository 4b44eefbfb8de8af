//! Reads a Responses request.

use std::mem;

use serde_json::Value;
use tokenweir_types::{Conversation, Message, Role};

use super::echo::Echo;
use super::input::{self, read_input};
use super::stream::Responses;
use super::tools::ToolNames;
use crate::read::{
    Demands, Fields, FromJson, TopLogprobs, parse_body, read_request, read_response_format,
};
use crate::{Api, ApiError, Dialect, ErrorKind, Input, Request, Result, Settings};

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
    items: Vec<Value>,
    request: Request,
    responses: Responses,
}

impl Api for Responses {
    const DIALECT: Dialect = Dialect::OpenAi;

    /// Reads a request as a server with no store does: one that needs a store is refused.
    fn read(body: &[u8], settings: &Settings) -> Result<(Request, Self)> {
        let draft = Draft::read(body, settings)?;
        if draft.background || draft.previous_response_id.is_some() {
            let field = if draft.background {
                "background"
            } else {
                "previous_response_id"
            };
            return Err(ApiError::invalid("this server stores no responses").in_field(field));
        }
        draft.complete(Vec::new())
    }
}

impl Draft {
    /// Reads the body of `POST /v1/responses` or `POST /v1/responses/input_tokens`.
    pub fn read(body: &[u8], settings: &Settings) -> Result<Self> {
        let mut body = parse_body(body)?;
        body.refuse(&["conversation", "prompt"])?;
        body.expect_only("truncation", "disabled")?;
        let echo = Echo::of(&body);
        body.with("metadata", check_metadata)?;
        let (store, background) = (
            body.take("store")?.unwrap_or(true),
            body.flag("background")?,
        );
        if background && !store {
            return Err(ApiError::invalid("a background response must be stored").in_field("store"));
        }

        let (mut demands, names) = read_demands(&mut body)?;
        let conversation = read_preamble(&mut body, mem::take(&mut demands.toolbox.definitions))?;
        let mut request = read_request(
            &mut body,
            settings,
            Input::Conversation(conversation),
            demands,
        )?;
        request.max_tokens = body.take("max_output_tokens")?;
        let include: Vec<String> = body.take("include")?.unwrap_or_default();
        let includes = |name| include.iter().any(|included| included == name);
        let top_logprobs: TopLogprobs = body.take("top_logprobs")?.unwrap_or_default();
        request.overrides.logprobs =
            includes("message.output_text.logprobs").then_some(top_logprobs);

        Ok(Self {
            store,
            background,
            previous_response_id: body.take("previous_response_id")?,
            items: body.with("input", read_input)?.unwrap_or_default(),
            responses: Responses::new(
                &request,
                echo,
                names,
                includes("reasoning.encrypted_content"),
            ),
            request,
        })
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

    /// The request's own input, as `/input_items` lists it: every item has a `type` and an `id`. The items are checked
    /// in full only by [`complete`](Self::complete).
    pub fn items(&self) -> &[Value] {
        &self.items
    }

    /// Makes the conversation. `earlier` is the input and output items of the chain's responses, oldest first. A
    /// reference that was not resolved is a 404.
    pub fn complete(mut self, earlier: Vec<Value>) -> Result<(Request, Responses)> {
        if let Some(id) = self.references().next() {
            let problem = format!("no stored item has the id `{id:.64}`");
            return Err(ApiError::new(ErrorKind::NotFound, problem).in_field("input"));
        }
        let mut messages = Vec::new();
        for (field, items) in [("previous_response_id", earlier), ("input", self.items)] {
            input::add_items(items, self.responses.tool_names(), &mut messages)
                .map_err(|error| error.in_field(field))?;
        }
        if messages.is_empty() {
            return Err(ApiError::invalid("at least one message is required").in_field("input"));
        }
        if let Input::Conversation(conversation) = &mut self.request.input {
            conversation.messages.append(&mut messages);
        }
        Ok((self.request, self.responses))
    }
}

/// The conversation without its input.
fn read_preamble(body: &mut Fields, tools: Vec<Value>) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    let instructions = body
        .take("instructions")?
        .filter(|text: &String| !text.is_empty());
    conversation
        .messages
        .extend(instructions.map(|text| Message::new(Role::System, vec![text])));
    conversation.tools = tools;
    conversation.effort = body
        .with("reasoning", |mut reasoning: Fields| {
            reasoning.take("effort")
        })?
        .flatten();
    conversation.template_variables = body
        .take::<Fields>("chat_template_kwargs")?
        .unwrap_or_default()
        .0;
    Ok(conversation)
}

fn read_demands(body: &mut Fields) -> Result<(Demands, ToolNames)> {
    let mut demands = Demands::default();
    let names = ToolNames::read(body, &mut demands.toolbox)?;
    demands.read_tool_choice(body, |choice, toolbox| names.read_choice(choice, toolbox))?;
    let read_format = |format| {
        read_response_format(format, |format| {
            Ok((format.need("schema")?, format.flag("strict")?))
        })
    };
    let format = body.with("text", |mut text: Fields| text.with("format", read_format))?;
    demands.response_format = format.flatten().unwrap_or_default();
    Ok((demands, names))
}

fn check_metadata(Fields(metadata): Fields) -> Result<()> {
    metadata
        .into_iter()
        .try_for_each(|(_, value)| String::from_json(value).map(drop))
}
