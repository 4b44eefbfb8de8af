//! What a request names in the store counts as its body does.

use std::future::ready;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::*;
use crate::rig::eventually;

#[tokio::test]
async fn a_chain_takes_its_keys_memory_before_it_is_loaded() {
    let database = Database::sqlite();
    let rig = database.serve(&["--api-key", "heavy,light"]).await;
    let post = async |key, request: Value| {
        let request = rig.request(Method::POST, RESPONSES).json(&request);
        request.bearer_auth(key).send().await.unwrap()
    };
    let first = body(post("heavy", json!({"input": "Hi"})).await, 200).await;
    let continuation = json!({"input": "More", "previous_response_id": first["id"]});
    // Four of these are more than one key may hold. They are not JSON, so none gets further than its turn.
    database
        .execute("UPDATE turns SET output = zeroblob(200 << 20)")
        .await;
    let heavy = FuturesUnordered::from_iter((0..16).map(|_| post("heavy", continuation.clone())));
    let mut refused = heavy.filter(|answer| ready(answer.status() == 429));
    let first_refusal = refusal(refused.next().await.unwrap(), 429).await;
    assert!(first_refusal.contains("stored conversations"));
    body(post("light", json!({"input": "Hi"})).await, 200).await;
}

#[tokio::test]
async fn stored_items_fall_under_the_limits_of_a_body() {
    let database = Database::sqlite();
    let rig = database.serve(&["--max-body-bytes", "2000"]).await;
    rig.say(&"a".repeat(2000));
    let first = rig.create(json!({"input": "Hi"})).await;
    let referring = json!({"input": [{"id": first["output"][0]["id"]}]});
    let message = refusal(rig.post(RESPONSES, &referring).await, 413).await;
    assert!(message.contains("refers to is over the limit of 2000 bytes"));

    let continuation = json!({"input": "More", "previous_response_id": first["id"]});
    for (member, count, limit) in [
        ("other", 2_000_001, "2000000 JSON"),
        ("content", 1_000_001, "1000000 items and content parts"),
    ] {
        let values = "0,".repeat(count);
        let output = format!(r#"[{{"type": "message", "{member}": [{values}0]}}]"#);
        let replace = format!("UPDATE turns SET output = CAST('{output}' AS BLOB)");
        database.execute(&replace).await;
        let message = refusal(rig.post(RESPONSES, &continuation).await, 400).await;
        assert!(
            message.starts_with("previous_response_id") && message.contains(limit),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_stored_body_takes_its_keys_memory_until_it_is_read() {
    let database = Database::sqlite();
    let rig = database.serve(&[]).await;
    let response = rig.create(json!({"input": "Hi"})).await;
    // A key may hold three of these.
    let grow = "UPDATE responses SET body = zeroblob(200 << 20)";
    database.execute(grow).await;
    let mut unread = Vec::new();
    for _ in 0..3 {
        unread.push(rig.get(&path(&response)).await);
    }
    assert!(unread.iter().all(|answer| answer.status() == 200));
    refusal(rig.get(&path(&response)).await, 429).await;
    drop(unread);
    eventually(async || rig.get(&path(&response)).await.status() == 200).await;
}
