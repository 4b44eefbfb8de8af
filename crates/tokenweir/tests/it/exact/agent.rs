//! A client that holds a conversation and can send it to any API.

use reqwest::Method;
use serde_json::{Value, json};

use crate::client::*;
use crate::rig::{Rig, Server};

#[derive(Clone, Debug, Default)]
pub(super) struct Said {
    pub(super) role: &'static str,
    pub(super) text: String,
    pub(super) reasoning: String,
    /// Ids and arguments, of calls to `weather`.
    pub(super) calls: Vec<(String, String)>,
    pub(super) call_id: String,
}

pub(super) fn said(role: &'static str, text: &str) -> Said {
    Said {
        role,
        text: text.to_owned(),
        ..Said::default()
    }
}

pub(super) fn result_of(call_id: &str, text: &str) -> Said {
    Said {
        call_id: call_id.to_owned(),
        ..said("tool", text)
    }
}

#[derive(Clone)]
pub(super) struct Agent {
    pub(super) api: &'static str,
    pub(super) messages: Vec<Said>,
    pub(super) headers: Vec<(&'static str, String)>,
    /// Further fields of each request.
    pub(super) more: Value,
}

impl Agent {
    pub(super) fn new(api: &'static str) -> Self {
        Self {
            api,
            messages: vec![
                said("system", "Be brief."),
                said("user", "How is the weather?"),
            ],
            headers: Vec::new(),
            more: json!({}),
        }
    }

    pub(super) fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub(super) fn request(&self) -> Value {
        let messages = self.messages.iter();
        let messages = Vec::from_iter(messages.flat_map(|message| spell(self.api, message)));
        let history = if self.api == RESPONSES {
            "input"
        } else {
            "messages"
        };
        with(
            &request(self.api, json!({history: messages})),
            self.more.clone(),
        )
    }

    pub(super) async fn send(&self, server: &Server) -> Value {
        let mut request = server.request(Method::POST, self.api).json(&self.request());
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        body(request.send().await.unwrap(), 200).await
    }

    /// Has the model generate these ids, and adds its answer and a result for each call. Gives the prompt and the ids.
    pub(super) async fn step(&mut self, rig: &Rig, output: &[u32]) -> Vec<u32> {
        rig.play(tokenweir_standin::Script::new(output));
        let answer = read_answer(self.api, &self.send(rig).await, 0);
        self.take(answer);
        [&rig.last_exchange().asked.prompt, output].concat()
    }

    pub(super) fn take(&mut self, answer: Said) {
        let results = Vec::from_iter(answer.calls.iter().map(|(id, _)| result_of(id, "Snow.")));
        self.messages.push(answer);
        self.messages.extend(results);
    }

    /// The prompt that the engine gets for the conversation as it stands.
    pub(super) async fn next_prompt(&self, rig: &Rig) -> Vec<u32> {
        rig.say("Bye");
        self.send(rig).await;
        rig.last_exchange().asked.prompt
    }
}

/// A message as an API has it.
fn spell(api: &str, message: &Said) -> Vec<Value> {
    let Said {
        role,
        text,
        reasoning,
        calls,
        call_id,
    } = message;
    let calls = calls.iter();
    match (api, *role) {
        (CHAT, "tool") => vec![json!({"role": role, "tool_call_id": call_id, "content": text})],
        (CHAT, "assistant") => {
            let calls = calls.map(|(id, arguments)| json!({"id": id, "function": {"name": "weather", "arguments": arguments}}));
            vec![
                json!({"role": role, "content": text, "reasoning_content": reasoning, "tool_calls": Vec::from_iter(calls)}),
            ]
        }
        (RESPONSES, "tool") => {
            vec![json!({"type": "function_call_output", "call_id": call_id, "output": text})]
        }
        (RESPONSES, "assistant") => {
            let thought = json!({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": reasoning}]});
            let calls = calls.map(|(id, arguments)| json!({"type": "function_call", "call_id": id, "name": "weather", "arguments": arguments}));
            [thought, json!({"role": role, "content": text})]
                .into_iter()
                .chain(calls)
                .collect()
        }
        (MESSAGES, "tool") => {
            vec![
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}),
            ]
        }
        (MESSAGES, "assistant") => {
            let input = |arguments: &str| serde_json::from_str::<Value>(arguments).unwrap();
            let calls = calls.map(|(id, arguments)| json!({"type": "tool_use", "id": id, "name": "weather", "input": input(arguments)}));
            let blocks = [
                json!({"type": "thinking", "thinking": reasoning}),
                json!({"type": "text", "text": text}),
            ];
            vec![json!({"role": role, "content": Vec::from_iter(blocks.into_iter().chain(calls))})]
        }
        _ => vec![json!({"role": role, "content": text})],
    }
}

/// What a client makes of a reply's choice.
pub(super) fn read_answer(api: &str, reply: &Value, choice: usize) -> Said {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut answer = said("assistant", "");
    if api == CHAT {
        let message = &reply["choices"][choice]["message"];
        let call = |call: Value| (text(&call["id"]), text(&call["function"]["arguments"]));
        answer.text = text(&message["content"]);
        answer.reasoning = text(&message["reasoning_content"]);
        answer.calls = list(&message["tool_calls"]).into_iter().map(call).collect();
        return answer;
    }
    for item in list(
        &reply[if api == RESPONSES {
            "output"
        } else {
            "content"
        }],
    ) {
        match item["type"].as_str().unwrap() {
            "reasoning" => answer.reasoning += &text(&item["content"][0]["text"]),
            "thinking" => answer.reasoning += &text(&item["thinking"]),
            "message" => answer.text += &text(&item["content"][0]["text"]),
            "text" => answer.text += &text(&item["text"]),
            "function_call" => answer
                .calls
                .push((text(&item["call_id"]), text(&item["arguments"]))),
            _ => answer
                .calls
                .push((text(&item["id"]), item["input"].to_string())),
        }
    }
    answer
}

/// A turn that reasons and calls, which the template would write in another way, and the tokenizer in other ids.
pub(super) fn calling(rig: &Rig, thought: &str) -> Vec<u32> {
    let call = r#"{"name": "weather", "arguments": {"city":  "Oslo", "days": 1.0}}"#;
    rig.model.turn(&format!(
        "<think>\n{thought}\n</think>\n\nHello world\n<tool_call>\n{call}\n</tool_call>"
    ))
}

/// What the test model's template has between a turn with one call and the next.
pub(super) const AFTER_CALL: &str = "\n<|im_start|>tool\nSnow.<|im_end|>\n<|im_start|>assistant\n";

/// The text that a prompt adds to a sequence, if it begins with it.
pub(super) fn added(rig: &Rig, sequence: &[u32], prompt: &[u32]) -> Option<String> {
    Some(rig.model.text(prompt.strip_prefix(sequence)?))
}

/// The log's line for the latest answer, once there are so many.
pub(super) async fn answered_line(server: &Server, answers: usize) -> String {
    let lines = || {
        Vec::from_iter(
            server
                .log()
                .lines()
                .filter(|line| line.contains("answered"))
                .map(str::to_owned),
        )
    };
    crate::rig::eventually(async || lines().len() >= answers).await;
    lines().swap_remove(answers - 1)
}
