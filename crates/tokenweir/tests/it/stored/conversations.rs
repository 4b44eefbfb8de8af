//! Conversations, their items, and the responses that continue them.

use tokenweir_standin::{Fault, Script};

use super::*;

const CONVERSATIONS: &str = "/v1/conversations";

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

impl Server {
    /// Gives its id and its path.
    async fn start_conversation(&self, items: Value) -> (Value, String) {
        let created = self.post(CONVERSATIONS, &json!({"items": items})).await;
        let id = body(created, 200).await["id"].take();
        let path = format!("{CONVERSATIONS}/{}", id.as_str().unwrap());
        (id, path)
    }

    async fn texts_in(&self, conversation: &str) -> Vec<String> {
        let page = self.get(&format!("{conversation}/items?order=asc")).await;
        let items = body(page, 200).await["data"].take();
        let items = items.as_array().unwrap().iter();
        items.map(|item| text_of(item).to_owned()).collect()
    }
}

on_each_database!(a_conversation_gives_the_prompt_of_its_items_on_any_replica);
async fn a_conversation_gives_the_prompt_of_its_items_on_any_replica(database: Database) {
    let (one, other) = tokio::join!(database.serve(&[]), database.serve(&[]));
    let rule = said("developer", "Be brief.");
    let (id, conversation) = one.start_conversation(json!([rule])).await;
    let (first, stream) = one.open(json!({"conversation": id})).await;
    stream.all().await;
    assert_eq!(first["conversation"], json!({"id": id}));
    let unstored = json!({"conversation": {"id": id}, "input": "And?", "store": false});
    let second = other.create(unstored).await;
    assert_eq!(one.get(&path(&second)).await.status(), 404);
    assert_eq!(
        one.texts_in(&conversation).await,
        ["Be brief.", "Hi", "Hello world", "And?", "Hello world"]
    );

    let in_conversation = other.last_prompt();
    let answer = said("assistant", "Hello world");
    let whole = json!([rule, said("user", "Hi"), answer, said("user", "And?")]);
    other.create(json!({"input": whole})).await;
    assert_eq!(other.last_prompt(), in_conversation);
    let chained = json!({"previous_response_id": first["id"], "input": "And?"});
    other.create(chained.clone()).await;
    assert_eq!(other.last_prompt(), in_conversation);

    let deleted = one.request(Method::DELETE, &conversation).send().await;
    assert_eq!(body(deleted.unwrap(), 200).await["deleted"], true);
    assert_eq!(
        database
            .number("SELECT count(*) FROM conversation_items")
            .await,
        0
    );
    let error = body(one.post(RESPONSES, &chained).await, 404).await;
    assert_eq!(error["error"]["code"], "previous_response_not_found");
}

#[tokio::test]
async fn only_a_response_that_was_answered_adds_to_its_conversation() {
    let rig = Rig::start(&[]).await;
    let (id, conversation) = rig.start_conversation(json!([])).await;
    let request = json!({"conversation": id, "input": "Hi"});
    body(rig.post("/v1/responses/input_tokens", &request).await, 200).await;
    rig.play(Script::new(rig.model.turn("Hello")).failing(1, Fault::Error(500, "it broke")));
    assert_eq!(rig.post(RESPONSES, &request).await.status(), 502);
    rig.say_and_hang("Hello");
    let running = rig
        .create(with(&request, json!({"background": true})))
        .await;
    assert_eq!(rig.cancel(&running).await["status"], "cancelled");
    assert!(rig.texts_in(&conversation).await.is_empty());

    rig.say("Hello");
    let cut_off = rig
        .create(with(&request, json!({"max_output_tokens": 1})))
        .await;
    assert_eq!(cut_off["status"], "incomplete");
    assert_eq!(
        rig.texts_in(&conversation).await,
        ["Hi", text_of(&cut_off["output"][0])]
    );
}

#[tokio::test]
async fn a_conversation_belongs_to_the_key_that_made_it() {
    let rig = Rig::start(&["--api-key", "one,two"]).await;
    let send = async |key, method, path: &str, request: &Value| {
        let request = rig.request(method, path).bearer_auth(key).json(request);
        request.send().await.unwrap()
    };
    let items = json!({"items": [{"id": "m1", "role": "user", "content": "Hi"}]});
    let created = body(send("one", Method::POST, CONVERSATIONS, &items).await, 200).await;
    let path = format!("{CONVERSATIONS}/{}", created["id"].as_str().unwrap());
    let request = with(&items, json!({"metadata": {}}));
    for (key, status) in [("two", 404), ("one", 200)] {
        let continuation = json!({"conversation": created["id"]});
        let answered = send(key, Method::POST, RESPONSES, &continuation).await;
        assert_eq!(answered.status(), status);
        for (method, rest) in [
            (Method::GET, ""),
            (Method::POST, ""),
            (Method::GET, "/items"),
            (Method::POST, "/items"),
            (Method::GET, "/items/m1"),
            (Method::DELETE, "/items/m1"),
            (Method::DELETE, ""),
        ] {
            let answer = send(key, method.clone(), &format!("{path}{rest}"), &request).await;
            assert_eq!(answer.status(), status, "{key}: {method} {rest}");
        }
    }
}

#[tokio::test]
async fn what_a_conversation_cannot_take_is_refused_by_name_and_adds_nothing() {
    let (rig, storeless) = tokio::join!(Rig::start(&[]), Rig::start(&["--store", "none"]));
    let (id, conversation) = rig.start_conversation(json!([])).await;
    let (items, hi) = (format!("{conversation}/items"), said("user", "Hi"));
    let too_many = vec![&hi; 1001];
    for (path, request, status, field) in [
        (&*items, json!({}), 400, "items"),
        (
            &items,
            json!({"items": [hi, said("robot", "Hi")]}),
            400,
            "items[1].role",
        ),
        (
            &items,
            json!({"items": [hi, {"type": "function_call"}]}),
            400,
            "items[1].name",
        ),
        (
            &items,
            json!({"items": [hi, {"id": "msg_1"}]}),
            404,
            "items",
        ),
        (&items, json!({"items": too_many}), 400, "items"),
        (&conversation, json!({}), 400, "metadata"),
        (
            CONVERSATIONS,
            json!({"metadata": {"a": 1}}),
            400,
            "metadata",
        ),
        (
            RESPONSES,
            json!({"conversation": id, "input": too_many}),
            400,
            "input",
        ),
        (RESPONSES, json!({"conversation": id}), 400, "input"),
        (
            RESPONSES,
            json!({"conversation": "conv_\0", "input": "Hi"}),
            404,
            "conversation",
        ),
        (
            RESPONSES,
            json!({"conversation": id, "previous_response_id": "r"}),
            400,
            "conversation",
        ),
    ] {
        let error = body(rig.post(path, &request).await, status).await;
        assert_eq!(error["error"]["param"], field, "{error}");
    }
    assert!(rig.texts_in(&conversation).await.is_empty());
    refusal(rig.get(&format!("{items}?after=m1")).await, 400).await;
    refusal(rig.get(&format!("{items}/m1")).await, 404).await;
    let message = refusal(storeless.post(CONVERSATIONS, &json!({})).await, 404).await;
    assert!(message.contains("stores no responses"));
}

#[tokio::test]
async fn an_item_may_refer_to_a_stored_output_and_a_deleted_item_leaves_the_prompt() {
    let rig = Rig::start(&[]).await;
    let output = rig.create(json!({"input": "Hi"})).await["output"][0].take();
    let reference = json!({"type": "item_reference", "id": output["id"]});
    let secret = json!({"id": "m1", "role": "user", "content": "A secret"});
    let (id, conversation) = rig.start_conversation(json!([secret, reference])).await;
    let item = format!("{conversation}/items/{}", output["id"].as_str().unwrap());
    assert_eq!(body(rig.get(&item).await, 200).await, output);

    let deletion = rig.request(Method::DELETE, &format!("{conversation}/items/m1"));
    assert_eq!(body(deletion.send().await.unwrap(), 200).await["id"], id);
    rig.create(json!({"conversation": id, "input": "And?"}))
        .await;
    let prompt = rig.last_prompt();
    assert!(prompt.contains("Hello world") && !prompt.contains("A secret"));
}

#[tokio::test]
async fn metadata_has_openais_limits() {
    let rig = Rig::start(&[]).await;
    let (_, conversation) = rig.start_conversation(json!([])).await;
    for (pairs, key, value, status) in [
        (16, 64, 512, 200),
        (17, 64, 512, 400),
        (1, 65, 1, 400),
        (1, 1, 513, 400),
    ] {
        let pair = |number| (format!("{number:é>key$}"), "é".repeat(value));
        let asked = json!({"metadata": Value::from_iter((0..pairs).map(pair))});
        for route in [CONVERSATIONS, &conversation] {
            body(rig.post(route, &asked).await, status).await;
        }
    }
}
