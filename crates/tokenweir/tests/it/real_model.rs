//! The default model on the embedded engine. The first run downloads it.

use reqwest::Method;
use serde_json::json;

use crate::client::*;
use crate::rig::Server;

#[tokio::test]
#[ignore = "downloads a chat model"]
async fn the_default_model_calls_a_tool_and_each_key_has_its_own_cache() {
    let server = Server::start(&["--api-key", "first,second"]).await;
    assert!(
        server.greeting.contains("ibm-granite/granite-4.0-350m")
            && server.greeting.contains("granite4")
    );
    let ask = async |key, more| {
        let request = with(
            &asking(CHAT, "What is the weather in Oslo?", more),
            json!({"temperature": 0}),
        );
        server
            .request(Method::POST, CHAT)
            .bearer_auth(key)
            .json(&request)
            .send()
            .await
            .unwrap()
    };
    let cached = |reply: &Completion| {
        reply.usage["prompt_tokens_details"]["cached_tokens"]
            .as_u64()
            .unwrap()
    };

    let whole = Completion::fold(&[body(ask("first", json!({})).await, 200).await]);
    assert_eq!(whole.choices[0].calls, [["weather", r#"{"city": "Oslo"}"#]]);
    assert_eq!(whole.choices[0].finish_reason, "tool_calls");

    let stream = ask(
        "first",
        json!({"stream": true, "stream_options": {"include_usage": true}}),
    )
    .await;
    let again = Completion::fold(&events(stream).await);
    assert_eq!(again.choices, whole.choices);
    assert_eq!(again.usage["prompt_tokens"], cached(&again) + 1);

    let stranger =
        Completion::fold(&[body(ask("second", json!({"max_tokens": 1})).await, 200).await]);
    assert_eq!(cached(&stranger), 0);
}
