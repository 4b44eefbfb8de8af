//! Reading, continuing, listing and deleting.

use super::*;
use crate::rig::eventually;

const ODD_TEXT: &str = "nul \0 \u{1}\u{10} \\u0000 é 🦭 '); --";

on_each_database!(another_replica_has_the_terminal_object_byte_for_byte_and_continues_it);
async fn another_replica_has_the_terminal_object_byte_for_byte_and_continues_it(
    database: Database,
) {
    let (maker, other) = tokio::join!(database.serve(&[]), database.serve(&[]));
    maker.say(ODD_TEXT);
    let more = json!({"input": ODD_TEXT, "instructions": "Be brief. ".repeat(99), "metadata": {"k\0": ODD_TEXT},
                      "include": ["message.output_text.logprobs"]});
    let (first, mut reader) = maker.open(more).await;
    reader.read(usize::MAX).await;
    let stored = other.get(&path(&first)).await.text().await.unwrap();
    let stream = String::from_utf8(reader.bytes).unwrap();
    assert!(
        stream.contains(&format!(
            r#""type":"response.completed","response":{stored},"#
        )),
        "{stored}"
    );

    let second = other
        .create(json!({"input": "And?", "previous_response_id": first["id"]}))
        .await;
    let chained = other.last_prompt();
    let said = |role, text| json!({"role": role, "content": text});
    let whole = json!([
        said("user", ODD_TEXT),
        said("assistant", ODD_TEXT),
        said("user", "And?")
    ]);
    other.create(json!({"input": whole})).await;
    assert_eq!(
        chained,
        other.last_prompt(),
        "the instructions and tools are not carried over"
    );
    assert_eq!(maker.stored(&second).await, second);

    let count = json!({"input": "And?", "previous_response_id": first["id"]});
    let counted = body(maker.post("/v1/responses/input_tokens", &count).await, 200).await;
    assert_eq!(counted["input_tokens"], second["usage"]["input_tokens"]);

    let reference = json!({"type": "item_reference", "id": second["output"][0]["id"]});
    maker
        .create(json!({"input": [said("user", "Hi"), reference, said("user", "And?")]}))
        .await;
    assert!(
        maker
            .last_prompt()
            .contains("assistant\nHello world<|im_end|>")
    );
}

#[tokio::test]
async fn a_response_belongs_to_the_key_that_made_it() {
    let rig = Rig::start(&["--api-key", "one", "--api-key", "two"]).await;
    let send = async |key, method, path: &str, request: Value| {
        rig.request(method, path)
            .bearer_auth(key)
            .json(&request)
            .send()
            .await
            .unwrap()
    };
    let response = body(
        send("one", Method::POST, RESPONSES, json!({"input": "Hi"})).await,
        200,
    )
    .await;
    let path = path(&response);
    for (key, status) in [("two", 404), ("one", 200)] {
        for (method, path, request) in [
            (Method::GET, path.clone(), json!({})),
            (Method::GET, format!("{path}/input_items"), json!({})),
            (Method::POST, format!("{path}/cancel"), json!({})),
            (
                Method::POST,
                RESPONSES.into(),
                json!({"input": "Hi", "previous_response_id": response["id"]}),
            ),
            (
                Method::POST,
                RESPONSES.into(),
                json!({"input": [{"id": response["output"][0]["id"]}]}),
            ),
            (Method::DELETE, path.clone(), json!({})),
        ] {
            assert_eq!(
                send(key, method.clone(), &path, request).await.status(),
                status,
                "{key}: {method} {path}"
            );
        }
    }
}

#[tokio::test]
async fn input_items_come_in_pages() {
    let rig = Rig::start(&[]).await;
    let input = Value::from_iter(
        (0..25).map(|n| json!({"role": "user", "content": "Hi", "id": format!("m{n}")})),
    );
    let items = format!(
        "{}/input_items",
        path(&rig.create(json!({"input": input})).await)
    );
    for (query, expected) in [
        ("", json!(["m24", "m5", 20, true])),
        ("after=m5", json!(["m4", "m0", 5, false])),
        (
            "order=asc&limit=2&after=m1&include[]=x",
            json!(["m2", "m3", 2, true]),
        ),
        ("after=m0", json!([null, null, 0, false])),
    ] {
        let page = body(rig.get(&format!("{items}?{query}")).await, 200).await;
        let size = page["data"].as_array().unwrap().len();
        assert_eq!(
            json!([page["first_id"], page["last_id"], size, page["has_more"]]),
            expected,
            "{query}"
        );
    }
    for (field, value) in [
        ("limit", "0"),
        ("limit", "many"),
        ("order", "up"),
        ("after", "m25"),
    ] {
        assert!(
            refusal(rig.get(&format!("{items}?{field}={value}")).await, 400)
                .await
                .contains(field)
        );
    }
}

#[tokio::test]
async fn a_chain_outlives_its_deleted_and_expired_links() {
    let database = Database::sqlite();
    let (brief, rig) = tokio::join!(database.serve(&["--store-ttl", "2s"]), database.serve(&[]));
    let first = rig.create(json!({"input": "One"})).await;
    brief.say_and_hang("Two");
    let (second, _stream) = brief
        .open(json!({"input": "Two", "previous_response_id": first["id"]}))
        .await;
    let next = json!({"input": "Three", "previous_response_id": second["id"]});
    assert!(
        refusal(rig.post(RESPONSES, &next).await, 400)
            .await
            .contains("in progress")
    );
    assert_eq!(body(rig.delete(&first).await, 200).await["deleted"], true);
    assert_eq!(rig.delete(&first).await.status(), 404);
    brief.cancel(&second).await;
    let third = rig.create(next.clone()).await;

    eventually(async || rig.get(&path(&second)).await.status() == 404).await;
    assert!(
        refusal(rig.post(RESPONSES, &next).await, 404)
            .await
            .starts_with("previous_response_id")
    );
    rig.create(json!({"input": "Four", "previous_response_id": third["id"]}))
        .await;
    assert!(
        ["One", "Two", "Three", "Four"]
            .iter()
            .all(|text| rig.last_prompt().contains(&format!("user\n{text}")))
    );
}

#[tokio::test]
async fn what_is_not_stored_is_not_found() {
    let (rig, storeless) = tokio::join!(Rig::start(&[]), Rig::start(&["--store", "none"]));
    for (rig, store) in [(&rig, false), (&storeless, true)] {
        let response = rig.create(json!({"input": "Hi", "store": store})).await;
        assert_eq!(response["store"], false);
        for path in [
            path(&response),
            format!("{RESPONSES}/%00"),
            format!("{RESPONSES}/%FF"),
        ] {
            refusal(rig.get(&path).await, 404).await;
        }
    }
    let background = json!({"input": "Hi", "background": true});
    assert!(
        refusal(storeless.post(RESPONSES, &background).await, 400)
            .await
            .contains("stores no responses")
    );
}

#[tokio::test]
async fn a_stream_that_is_refused_is_stored_as_it_ended() {
    let rig = Rig::start(&["--context-length", "8"]).await;
    let (response, stream) = rig.open(json!({"background": true})).await;
    let events = stream.all().await;
    assert_eq!(
        events[2]["response"]["error"]["code"],
        "context_length_exceeded"
    );
    assert_eq!(rig.stored(&response).await, events[2]["response"]);
    assert_eq!(rig.follow(&response, "").await.all().await, events);
}
