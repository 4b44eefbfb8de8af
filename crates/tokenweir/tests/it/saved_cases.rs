//! The lines of `tests/cases.jsonl`, such as the page saves: each must give what it expects.

use serde_json::{Value, json};

use crate::cli::results;

fn calls(turn: &Value) -> impl Iterator<Item = &Value> {
    turn["tool_calls"].as_array().into_iter().flatten()
}

fn check(case: &Value, result: &Value) {
    let (expect, about) = (
        &case["expect"],
        format!("{}: {}\ngave {result}", case["id"], case["why"]),
    );
    assert!(result.get("error").is_none(), "{about}");
    let text = |field: &Value| {
        let text = field.as_str().unwrap_or_default();
        if case["exact"] == true {
            text.to_owned()
        } else {
            text.split_whitespace().collect()
        }
    };
    assert_eq!(
        text(&result["reasoning_content"]),
        text(&expect["reasoning"]),
        "{about}"
    );
    assert_eq!(
        text(&result["content"]),
        text(&expect["content"]),
        "{about}"
    );
    assert!(
        expect
            .get("finish_reason")
            .is_none_or(|reason| *reason == result["finish_reason"]),
        "{about}"
    );
    assert_eq!(calls(result).count(), calls(expect).count(), "{about}");
    for (call, expected) in calls(result).zip(calls(expect)) {
        let (name, arguments) = (
            &call["function"]["name"],
            call["function"]["arguments"].as_str().unwrap(),
        );
        let call = match expected.get("arguments_text") {
            Some(_) => json!({"name": name, "arguments_text": arguments}),
            None => {
                json!({"name": name, "arguments": serde_json::from_str::<Value>(arguments).ok()})
            }
        };
        assert_eq!(call, *expected, "{about}");
    }
}

#[tokio::test]
async fn each_gives_what_it_expects() {
    for line in include_str!("../cases.jsonl")
        .lines()
        .filter(|line| !line.trim().is_empty())
    {
        check(
            &serde_json::from_str(line).unwrap(),
            &results(&["parse", "--jsonl"], line).await[0],
        );
    }
}
