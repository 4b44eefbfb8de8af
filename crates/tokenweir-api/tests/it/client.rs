//! Folds streams as the SDKs do, with no code of the crate's, and checks their order on the way.

use serde_json::{Value, json};

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn append(to: &mut Value, more: &Value) {
    match (to, more) {
        (_, Value::Null) => {}
        (Value::String(to), Value::String(more)) => to.push_str(more),
        (Value::Array(to), Value::Array(more)) => to.extend_from_slice(more),
        (to @ Value::Object(_), Value::Object(more)) => more
            .iter()
            .for_each(|(key, more)| append(&mut to[key], more)),
        (to, more) => assert_eq!(
            std::mem::replace(to, more.clone()),
            Value::Null,
            "sent twice"
        ),
    }
}

/// Removes what differs between two runs, and nulls.
pub(crate) fn scrubbed(mut value: Value) -> Value {
    match &mut value {
        Value::Array(entries) => entries
            .iter_mut()
            .for_each(|entry| *entry = scrubbed(entry.take())),
        Value::Object(members) => {
            let varies = [
                "id",
                "call_id",
                "object",
                "created",
                "created_at",
                "completed_at",
            ];
            members.retain(|key, member| !member.is_null() && !varies.contains(&key.as_str()));
            members
                .values_mut()
                .for_each(|member| *member = scrubbed(member.take()));
        }
        _ => {}
    }
    value
}

/// The body that Chat Completions chunks add up to.
pub(crate) fn fold_chat(events: &[Value], has_logprobs: bool) -> Value {
    let mut body = json!({"model": events[0]["model"], "choices": []});
    for event in events.iter().filter(|event| event["choices"].is_array()) {
        assert_eq!(event["id"], events[0]["id"]);
        append(&mut body["usage"], &event["usage"]);
        for chunk in list(&event["choices"]) {
            let (choices, index) = (
                body["choices"].as_array_mut().unwrap(),
                chunk["index"].as_u64().unwrap() as usize,
            );
            if index == choices.len() {
                choices.push(json!({"index": index, "logprobs": has_logprobs.then(|| json!({"content": []}))}));
            }
            let choice = &mut choices[index];
            assert!(choice["finish_reason"].is_null(), "a chunk after the last");
            for key in ["logprobs", "finish_reason", "matched_stop"] {
                append(&mut choice[key], &chunk[key]);
            }
            fold_chat_delta(&mut choice["message"], chunk["delta"].clone());
        }
    }
    body
}

fn fold_chat_delta(message: &mut Value, mut delta: Value) {
    for mut call in list(&delta["tool_calls"].take()).to_vec() {
        let index = call["index"].take().as_u64().unwrap() as usize;
        if index == list(&message["tool_calls"]).len() {
            assert!(
                call["id"].is_string()
                    && call["type"] == "function"
                    && call["function"]["name"].is_string()
            );
            append(&mut message["tool_calls"], &json!([call]));
        } else {
            append(&mut message["tool_calls"][index], &call);
        }
    }
    append(message, &delta);
}

/// The `output` that Responses events add up to. Each `done` event must repeat what the deltas gave.
pub(crate) fn fold_responses(events: &[Value]) -> Value {
    let (mut output, mut streamed, mut logprobs) = (Vec::new(), json!(""), json!([]));
    let mut open = Value::Null;
    assert_eq!(events[0]["type"], "response.created");
    for (number, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], number);
        if event["output_index"].is_null() {
            continue;
        }
        assert_eq!(event["output_index"], output.len());
        match text(&event["type"])
            .strip_prefix("response.")
            .unwrap()
            .split_once('.')
            .unwrap()
        {
            ("output_item", "added") => {
                (open, streamed, logprobs) = (event["item"].clone(), json!(""), json!([]))
            }
            ("output_item", "done") => {
                let item = &event["item"];
                ["id", "type", "call_id", "name"]
                    .iter()
                    .for_each(|key| assert_eq!(item[key], open[key]));
                assert_eq!(
                    whole_text(if item["content"].is_array() {
                        &item["content"][0]
                    } else {
                        item
                    }),
                    &streamed
                );
                assert_eq!(list(&item["content"][0]["logprobs"]), list(&logprobs));
                output.push(item.clone());
            }
            _ if event["item_id"] != open["id"] => panic!("an event of another item: {event}"),
            ("content_part", _) => assert_eq!(event["part"]["text"], streamed),
            (_, "delta") => {
                append(&mut streamed, &event["delta"]);
                append(&mut logprobs, &event["logprobs"]);
            }
            _ => assert_eq!(
                (whole_text(event), list(&event["logprobs"])),
                (&streamed, list(&logprobs))
            ),
        }
    }
    output.into()
}

fn whole_text(holder: &Value) -> &Value {
    ["text", "arguments", "input"]
        .iter()
        .find_map(|key| holder.get(key))
        .unwrap()
}

/// The message that Messages events add up to. A call has its `partial_json` beside its `input`.
pub(crate) fn fold_messages(events: &[Value]) -> Value {
    let mut message = events[0]["message"].clone();
    let mut closed = 0;
    for event in events {
        if !event["index"].is_null() {
            assert_eq!(event["index"], closed);
        }
        match text(&event["type"]) {
            "content_block_start" => {
                append(&mut message["content"], &json!([event["content_block"]]))
            }
            "content_block_delta" => {
                let (block, mut delta) = (&mut message["content"][closed], event["delta"].clone());
                let holder = match text(&delta["type"].take()) {
                    "text_delta" => "text",
                    "input_json_delta" => "tool_use",
                    _ => "thinking",
                };
                assert_eq!(block["type"], holder);
                append(block, &delta);
            }
            "content_block_stop" => closed += 1,
            "message_delta" => {
                append(&mut message, &event["delta"]);
                message["usage"] = event["usage"].clone();
            }
            _ => {}
        }
    }
    assert_eq!(
        list(&message["content"]).len(),
        closed,
        "a block was left open"
    );
    message
}
