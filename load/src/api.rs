//! A strict client of the three APIs.

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use memchr::memchr;
use reqwest::Response;
use serde_json::{Value, json};

use crate::sample::{AnswerFields, ScriptedOutput, TOOL};
use crate::workers::CONTEXT_LENGTH;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ClientApi {
    Chat,
    Responses,
    Messages,
}

impl ClientApi {
    pub(crate) const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }

    /// A request that the workers answer with the sample, and that is not stored unless `more` says so.
    pub(crate) fn request(self, sample: ScriptedOutput, more: Value) -> Value {
        let messages =
            json!([{"role": "user", "content": format!("What is answer number {}?", sample.seed)}]);
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        let request = match self {
            Self::Chat => json!({
                "messages": messages, "tools": [{"type": "function", "function": {"name": TOOL, "parameters": schema}}],
            }),
            Self::Responses => json!({
                "input": messages, "store": false,
                "tools": [{"type": "function", "name": TOOL, "parameters": schema, "strict": false}],
            }),
            Self::Messages => json!({
                "messages": messages, "max_tokens": CONTEXT_LENGTH, "tools": [{"name": TOOL, "input_schema": schema}],
            }),
        };
        with(with(request, json!({"seed": sample.seed})), more)
    }
}

/// An object with the members of another too.
pub(crate) fn with(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}

#[derive(Debug, PartialEq)]
pub(crate) enum HeardEnding {
    Completed,
    /// By the API's error event or error body, with this message.
    Failed(String),
}

/// What a client has made of a reply so far.
#[derive(Default)]
pub(crate) struct Heard {
    pub(crate) turn: AnswerFields,
    pub(crate) ending: Option<HeardEnding>,
    pub(crate) events: u64,
    /// The last `Response` object.
    pub(crate) response: Option<Value>,
}

/// The data of a reply's server-sent events, each of which is one line.
pub(crate) struct SseReader {
    response: Response,
    buffer: BytesMut,
}

impl SseReader {
    pub(crate) fn new(response: Response) -> Self {
        Self {
            response,
            buffer: BytesMut::new(),
        }
    }

    async fn next(&mut self) -> reqwest::Result<Option<BytesMut>> {
        let mut searched = 0;
        loop {
            if let Some(length) = memchr(b'\n', &self.buffer[searched..]) {
                let mut line = self.buffer.split_to(searched + length + 1);
                if line.starts_with(b"data:") {
                    return Ok(Some(line.split_off("data:".len())));
                }
                searched = 0;
            } else {
                let Some(chunk) = self.response.chunk().await? else {
                    return Ok(None);
                };
                searched = self.buffer.len();
                self.buffer.extend_from_slice(&chunk);
            }
        }
    }
}

impl Heard {
    /// Checks that the text is the sample's: all of it if the reply completed, and else its start.
    pub(crate) fn check_text(&self, sample: ScriptedOutput) -> Result<()> {
        let (heard, said) = (&self.turn, sample.turn());
        let holds = if self.ending == Some(HeardEnding::Completed) {
            said == *heard
        } else {
            said.starts_with(heard)
        };
        ensure!(
            holds,
            "the model said {:.200}, and the client got {:.200}",
            format!("{said:?}"),
            format!("{heard:?}")
        );
        Ok(())
    }

    /// Reads a reply that is not streamed, or a refusal.
    pub(crate) async fn read_body(&mut self, api: ClientApi, response: Response) -> Result<()> {
        let (status, body) = (response.status(), response.text().await?.parse::<Value>()?);
        if !status.is_success() {
            ensure!(
                status.is_server_error(),
                "it was refused with {status}: {body}"
            );
            return self.fail(&body["error"]);
        }
        match api {
            ClientApi::Chat => self.add_chat(&body["choices"][0]["message"]),
            ClientApi::Responses => {
                self.turn = turn_of(&body);
                return self.note_response(body);
            }
            ClientApi::Messages => list(&body["content"]).for_each(|block| {
                self.add_block(block);
                self.turn
                    .arguments
                    .extend(block.get("input").map(Value::to_string));
            }),
        }
        self.ending = Some(HeardEnding::Completed);
        Ok(())
    }

    /// Reads a stream to its close, or until it has had `most` events in all.
    pub(crate) async fn read_stream(
        &mut self,
        api: ClientApi,
        events: &mut SseReader,
        most: u64,
    ) -> Result<()> {
        while let Some(data) = events.next().await? {
            self.add_event(api, data.trim_ascii())?;
            if self.events == most {
                return Ok(());
            }
        }
        ensure!(
            self.ending.is_some(),
            "the stream closed with neither its last event nor an error"
        );
        Ok(())
    }

    fn add_event(&mut self, api: ClientApi, data: &[u8]) -> Result<()> {
        ensure!(self.ending.is_none(), "an event came after the last");
        self.events += 1;
        if api == ClientApi::Chat && data == b"[DONE]" {
            self.ending = Some(HeardEnding::Completed);
            return Ok(());
        }
        let event: Value = str::from_utf8(data)?.parse()?;
        match (api, text(&event["type"])) {
            (ClientApi::Chat, _) if event["error"].is_object() => self.fail(&event["error"])?,
            (ClientApi::Chat, _) => self.add_chat(&event["choices"][0]["delta"]),
            (ClientApi::Responses, _) => self.add_responses_event(event)?,
            (ClientApi::Messages, "error") => self.fail(&event["error"])?,
            (ClientApi::Messages, "content_block_start") => self.add_block(&event["content_block"]),
            (ClientApi::Messages, "content_block_delta") => self.add_block(&event["delta"]),
            (ClientApi::Messages, "message_stop") => self.ending = Some(HeardEnding::Completed),
            (ClientApi::Messages, _) => {}
        }
        Ok(())
    }

    fn add_chat(&mut self, message: &Value) {
        self.turn.reasoning += text(&message["reasoning_content"]);
        self.turn.content += text(&message["content"]);
        for call in list(&message["tool_calls"]) {
            self.turn.tool += text(&call["function"]["name"]);
            self.turn.arguments += text(&call["function"]["arguments"]);
        }
    }

    fn add_block(&mut self, block: &Value) {
        self.turn.reasoning += text(&block["thinking"]);
        self.turn.content += text(&block["text"]);
        self.turn.tool += text(&block["name"]);
        self.turn.arguments += text(&block["partial_json"]);
    }

    fn add_responses_event(&mut self, mut event: Value) -> Result<()> {
        let number = &event["sequence_number"];
        ensure!(
            *number == self.events - 1,
            "event {} has the number {number}",
            self.events - 1
        );
        match text(&event["type"]) {
            "response.reasoning_text.delta" => self.turn.reasoning += text(&event["delta"]),
            "response.output_text.delta" => self.turn.content += text(&event["delta"]),
            "response.output_item.added" => self.turn.tool += text(&event["item"]["name"]),
            "response.function_call_arguments.delta" => {
                self.turn.arguments += text(&event["delta"])
            }
            "error" => self.fail(&event)?,
            _ if event["response"].is_object() => self.note_response(event["response"].take())?,
            _ => {}
        }
        Ok(())
    }

    fn note_response(&mut self, response: Value) -> Result<()> {
        match text(&response["status"]) {
            "in_progress" => {}
            "completed" => {
                ensure!(
                    turn_of(&response) == self.turn,
                    "the last object differs from the deltas"
                );
                self.ending = Some(HeardEnding::Completed);
            }
            "failed" => self.fail(&response["error"])?,
            "cancelled" => self.ending = Some(HeardEnding::Failed("it was cancelled".into())),
            status => bail!("the response is `{status}`"),
        }
        self.response = Some(response);
        Ok(())
    }

    fn fail(&mut self, error: &Value) -> Result<()> {
        self.ending = Some(HeardEnding::Failed(
            error["message"]
                .as_str()
                .context("an error has no message")?
                .into(),
        ));
        Ok(())
    }
}

fn turn_of(response: &Value) -> AnswerFields {
    let mut turn = AnswerFields::default();
    for item in list(&response["output"]) {
        let field = if item["type"] == "reasoning" {
            &mut turn.reasoning
        } else {
            &mut turn.content
        };
        field.extend(list(&item["content"]).map(|part| text(&part["text"])));
        turn.tool += text(&item["name"]);
        turn.arguments += text(&item["arguments"]);
    }
    turn
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
