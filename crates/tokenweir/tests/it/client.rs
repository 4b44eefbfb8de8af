//! What clients send, and what they make of a reply.

use reqwest::Response;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::rig::{PATIENCE, Server};

pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const COMPLETIONS: &str = "/v1/completions";
pub(crate) const RESPONSES: &str = "/v1/responses";
pub(crate) const MESSAGES: &str = "/v1/messages";
pub(crate) const APIS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

pub(crate) const CALL: &str =
    "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>";

/// The same request in each API: a user's text, and the tool `weather`.
pub(crate) fn asking(api: &str, text: &str, more: Value) -> Value {
    let messages = json!([{"role": "user", "content": text}]);
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let function = json!({"name": "weather", "description": "Tells the weather in a city.", "parameters": schema});
    let request = match api {
        CHAT => {
            json!({"messages": messages, "tools": [{"type": "function", "function": function}]})
        }
        RESPONSES => {
            json!({"input": messages, "tools": [with(&function, json!({"type": "function", "strict": false}))]})
        }
        _ => json!({"messages": messages, "max_tokens": 20_000,
                    "tools": [{"name": "weather", "description": function["description"], "input_schema": schema}]}),
    };
    with(&request, more)
}

pub(crate) fn request(api: &str, more: Value) -> Value {
    asking(api, "Hi", more)
}

pub(crate) fn streamed(api: &str) -> Value {
    request(api, json!({"stream": true}))
}

pub(crate) fn with(object: &Value, more: Value) -> Value {
    let mut object = object.clone();
    object
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    object
}

pub(crate) async fn body(response: Response, status: u16) -> Value {
    let (got, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(got, status, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// The message of a refusal with this status.
pub(crate) async fn refusal(response: Response, status: u16) -> String {
    body(response, status).await["error"]["message"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The data of the events that are left in a stream. `[DONE]` is a string.
pub(crate) async fn events(response: Response) -> Vec<Value> {
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let text = timeout(PATIENCE, response.text()).await.unwrap().unwrap();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|data| {
        if data == "[DONE]" {
            json!(data)
        } else {
            serde_json::from_str(data).unwrap()
        }
    })
    .collect()
}

/// Reads a stream until it has had this text so many times.
pub(crate) async fn read_until(response: &mut Response, text: &str, times: usize) {
    let mut read = String::new();
    while read.matches(text).count() < times {
        let chunk = timeout(PATIENCE, response.chunk()).await.unwrap().unwrap();
        read += str::from_utf8(&chunk.unwrap_or_else(|| panic!("no {text:?} in {read}"))).unwrap();
    }
}

/// Asserts that a stream ends with its API's error event, and gives the message.
pub(crate) async fn failure(api: &str, response: Response) -> String {
    let last = events(response).await.pop().unwrap();
    let (kind, error) = match api {
        CHAT => (Value::Null, &last["error"]),
        RESPONSES => (json!("response.failed"), &last["response"]["error"]),
        _ => (json!("error"), &last["error"]),
    };
    assert_eq!(last["type"], kind, "{last}");
    error["message"].as_str().unwrap().to_owned()
}

/// One choice of a Chat Completions reply, as a client puts it together.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Choice {
    pub(crate) reasoning: String,
    pub(crate) content: String,
    /// Names and arguments.
    pub(crate) calls: Vec<[String; 2]>,
    pub(crate) logprobs: Vec<Value>,
    pub(crate) finish_reason: String,
    pub(crate) matched_stop: String,
}

impl Choice {
    /// Adds a chunk's choice, or a body's.
    fn add(&mut self, choice: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let message = choice.get("delta").unwrap_or(&choice["message"]);
        self.reasoning += &text(&message["reasoning_content"]);
        self.content += &text(&message["content"]);
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            if call["id"].is_string() {
                self.calls
                    .push([text(&call["function"]["name"]), String::new()]);
            }
            self.calls.last_mut().unwrap()[1] += &text(&call["function"]["arguments"]);
        }
        self.logprobs.extend(
            choice["logprobs"]["content"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned(),
        );
        self.finish_reason += &text(&choice["finish_reason"]);
        self.matched_stop += &text(&choice["matched_stop"]);
    }

    /// The text that its logprobs cover.
    pub(crate) fn covered(&self) -> String {
        let bytes = self
            .logprobs
            .iter()
            .flat_map(|entry| entry["bytes"].as_array().unwrap());
        String::from_utf8(bytes.map(|byte| byte.as_u64().unwrap() as u8).collect()).unwrap()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Completion {
    pub(crate) choices: Vec<Choice>,
    pub(crate) usage: Value,
}

impl Completion {
    pub(crate) fn fold(chunks: &[Value]) -> Self {
        let mut completion = Self::default();
        for choice in chunks
            .iter()
            .filter_map(|chunk| chunk["choices"].as_array())
            .flatten()
        {
            let index = choice["index"].as_u64().unwrap() as usize;
            if index == completion.choices.len() {
                completion.choices.push(Choice::default());
            }
            completion.choices[index].add(choice);
        }
        completion.usage = chunks
            .iter()
            .rev()
            .find_map(|chunk| chunk.get("usage"))
            .cloned()
            .unwrap_or_default();
        completion
    }
}

impl Server {
    /// Sends a Chat Completions request streamed and not, and asserts that both come to the same.
    pub(crate) async fn chat(&self, request: &Value) -> Completion {
        let whole = Completion::fold(&[body(self.post(CHAT, request).await, 200).await]);
        let streamed = with(
            request,
            json!({"stream": true, "stream_options": {"include_usage": true}}),
        );
        let chunks = events(self.post(CHAT, &streamed).await).await;
        assert_eq!(chunks.last().unwrap(), "[DONE]");
        assert_eq!(Completion::fold(&chunks), whole);
        whole
    }

    /// The same for a Completions request. It gives the choices.
    pub(crate) async fn complete(&self, request: &Value) -> Vec<Value> {
        let whole = body(self.post(COMPLETIONS, request).await, 200).await;
        let whole = whole["choices"].as_array().unwrap();
        let streamed = with(request, json!({"stream": true}));
        let mut folded = vec![Value::Null; whole.len()];
        for chunk in events(self.post(COMPLETIONS, &streamed).await).await {
            if let Some(index) = chunk["choices"][0]["index"].as_u64() {
                append(&mut folded[index as usize], &chunk["choices"][0]);
            }
        }
        assert_eq!(folded, *whole);
        folded
    }
}

/// Joins strings and lists, wherever they are in an object.
fn append(folded: &mut Value, more: &Value) {
    match (folded, more) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Array(list), Value::Array(more)) => list.extend_from_slice(more),
        (Value::Object(members), Value::Object(more)) => {
            for (name, value) in more {
                append(members.entry(name).or_insert(Value::Null), value);
            }
        }
        (folded, _) => *folded = more.clone(),
    }
}
