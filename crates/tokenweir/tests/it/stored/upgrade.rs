//! A store that the first release wrote. `tests/sdks/write_stores.py` made these with that release's program.

use std::fs;

use super::*;
use crate::fleet::{Fleet, Speaker, key};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/store-1");
const KEY: &str = "first-release";

/// Fills the database, and gives what the first release answered to each GET on it.
async fn restore(database: &Database) -> serde_json::Map<String, Value> {
    let read = |name| fs::read_to_string(format!("{FIXTURES}/{name}")).unwrap();
    let answers = if database.url.starts_with("sqlite") {
        let file = database.folder.path().join("store.db");
        fs::copy(format!("{FIXTURES}/store.sqlite"), file).unwrap();
        read("sqlite.json")
    } else {
        database.execute(&read("postgres.sql")).await;
        read("postgres.json")
    };
    serde_json::from_str(&answers).unwrap()
}

on_each_database!(what_the_first_release_stored_reads_back_byte_for_byte_and_goes_on);
async fn what_the_first_release_stored_reads_back_byte_for_byte_and_goes_on(database: Database) {
    let answers = restore(&database).await;
    let version = async || {
        database
            .number("SELECT max(version) FROM schema_version")
            .await
    };
    assert_eq!(version().await, 1);
    // Two replicas start at once, and only one migrates.
    let flags = ["--api-key", KEY];
    let (rig, _other) = tokio::join!(database.serve(&flags), database.serve(&flags));
    assert_eq!(version().await, 2);
    let send = async |method, path: &str, request: Value| {
        let request = rig.request(method, path).bearer_auth(KEY).json(&request);
        request.send().await.unwrap()
    };

    let mut responses = Vec::new();
    for (path, expected) in &answers {
        let answer = send(Method::GET, path, json!({}))
            .await
            .text()
            .await
            .unwrap();
        assert_eq!(&answer, expected, "{path}");
        let object: Value = serde_json::from_str(&answer).unwrap_or_default();
        responses.extend((object["object"] == "response").then_some(object));
    }
    let is_chained = |response: &&Value| response["previous_response_id"].is_string();
    let chained = responses.iter().find(is_chained).unwrap();
    let reference = json!({"id": responses[0]["output"][0]["id"]});
    let input = json!([{"role": "user", "content": "Thanks."}, reference]);
    let next = json!({"previous_response_id": chained["id"], "input": input});
    responses.push(body(send(Method::POST, RESPONSES, next).await, 200).await);
    let prompt = rig.last_prompt();
    for text in [
        "How is the weather?",
        "Oslo",
        "Sunny.",
        "It is sunny.",
        "Thanks.",
    ] {
        assert!(prompt.contains(text), "{text} is not in {prompt}");
    }

    for response in &responses {
        body(send(Method::DELETE, &path(response), json!({})).await, 200).await;
    }
    let rows = "SELECT (SELECT count(*) FROM turns) + (SELECT count(*) FROM echoes)";
    assert_eq!(database.number(rows).await, 0);
}

on_each_database!(a_name_takes_over_what_the_first_release_stored_under_its_secret);
async fn a_name_takes_over_what_the_first_release_stored_under_its_secret(database: Database) {
    let answers = restore(&database).await;
    let speaker = Speaker::of("Hi").await;
    let file = |secret| speaker.table(&["m"]) + &key("team", secret) + &key("other", "other");
    let fleet = Fleet::start(&file(KEY), &["--store", &database.url]).await;
    fleet.rewrite(&file("replaced")).await;
    for (path, expected) in &answers {
        let answer = fleet.send("replaced", path, &Value::Null).await;
        assert_eq!(&answer.text().await.unwrap(), expected, "{path}");
        assert_eq!(fleet.send("other", path, &Value::Null).await.status(), 404);
    }
}

/// A later release finds a stored answer by this digest of the conversation before it, so it may never change.
#[tokio::test]
async fn a_conversations_digest_is_the_one_that_version_2_stores() {
    const STORED: &str = r#""context":[231,19,48,9,246,81,128,171,40,191,150,177,100,175,77,58]"#;
    let database = Database::sqlite();
    let rig = database.serve(&["--history", "exact"]).await;
    let tool = json!({"type": "function", "name": "weather", "parameters": {"type": "object"}});
    let input = json!([
        {"role": "user", "content": "Oslo?"},
        {"type": "function_call", "call_id": "1", "name": "weather", "arguments": r#"{"days": 1}"#},
        {"type": "function_call_output", "call_id": "1", "output": "Snow."},
    ]);
    let request = json!({"instructions": "Be brief.", "tools": [tool], "input": input});
    rig.create(request).await;
    let query = sqlx::query_scalar("SELECT CAST(token_ids AS TEXT) FROM turns");
    let mut connection = database.connect_to_sqlite().await;
    let token_ids: String = query.fetch_one(&mut connection).await.unwrap();
    assert!(token_ids.contains(STORED), "{token_ids}");
}
