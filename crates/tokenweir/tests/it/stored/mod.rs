//! Stored responses and conversations, on SQLite and on PostgreSQL.

mod background;
mod chains;
mod conversations;
#[path = "../../../../tokenweir-store/tests/it/database.rs"]
mod database;
mod durability;
mod live_chains;
mod routes;
mod upgrade;

use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::database::{Database, on_each_database};
use crate::client::*;
use crate::rig::{PATIENCE, Rig, Server};

impl Database {
    async fn serve(&self, flags: &[&str]) -> Rig {
        Rig::start(&[&["--store", &self.url], flags].concat()).await
    }
}

/// The path of a response.
fn path(response: &Value) -> String {
    format!("{RESPONSES}/{}", response["id"].as_str().unwrap())
}

impl Server {
    async fn create(&self, request: Value) -> Value {
        body(self.post(RESPONSES, &request).await, 200).await
    }

    async fn stored(&self, response: &Value) -> Value {
        body(self.get(&path(response)).await, 200).await
    }

    async fn cancel(&self, response: &Value) -> Value {
        body(
            self.post(&format!("{}/cancel", path(response)), &json!({}))
                .await,
            200,
        )
        .await
    }

    async fn delete(&self, response: &Value) -> Response {
        self.request(Method::DELETE, &path(response))
            .send()
            .await
            .unwrap()
    }

    async fn follow(&self, response: &Value, query: &str) -> Reader {
        Reader::new(
            self.get(&format!("{}?stream=true{query}", path(response)))
                .await,
        )
    }

    /// Starts a stream, and reads its first event. Gives the response in that too.
    async fn open(&self, more: Value) -> (Value, Reader) {
        let mut reader = Reader::new(
            self.post(RESPONSES, &with(&streamed(RESPONSES), more))
                .await,
        );
        reader.read(1).await;
        (reader.events()[0]["response"].clone(), reader)
    }
}

/// A stream, and all that was read of it.
struct Reader {
    response: Response,
    bytes: Vec<u8>,
}

impl Reader {
    fn new(response: Response) -> Self {
        assert_eq!(response.status(), 200);
        Self {
            response,
            bytes: Vec::new(),
        }
    }

    /// Reads until it has this many events, or the stream ends or breaks.
    async fn read(&mut self, events: usize) {
        while events == usize::MAX || self.events().len() < events {
            let Ok(Some(chunk)) = timeout(PATIENCE, self.response.chunk()).await.unwrap() else {
                return;
            };
            self.bytes.extend(chunk);
        }
    }

    async fn all(mut self) -> Vec<Value> {
        self.read(usize::MAX).await;
        self.events()
    }

    fn events(&self) -> Vec<Value> {
        let text = String::from_utf8_lossy(&self.bytes);
        let whole = text
            .split_inclusive("\n\n")
            .filter(|frame| frame.ends_with("\n\n"));
        whole
            .map(|frame| serde_json::from_str(frame.split_once("\ndata: ").unwrap().1).unwrap())
            .collect()
    }
}

/// Asserts that the events are numbered without gaps, and that a response's output is what they sent.
fn assert_is_fold_of(response: &Value, events: &[Value]) {
    assert!(
        events
            .iter()
            .enumerate()
            .all(|(number, event)| event["sequence_number"] == number),
        "{events:#?}"
    );
    let done = events
        .iter()
        .filter(|event| event["type"] == "response.output_item.done");
    assert_eq!(
        response["output"],
        Value::from_iter(done.map(|event| event["item"].clone()))
    );
    for item in response["output"].as_array().unwrap() {
        let deltas = events.iter().filter(|event| event["item_id"] == item["id"]);
        assert_eq!(
            String::from_iter(deltas.filter_map(|event| event["delta"].as_str())),
            text_of(item)
        );
    }
}

fn text_of(item: &Value) -> &str {
    item["arguments"]
        .as_str()
        .or(item["content"][0]["text"].as_str())
        .unwrap_or_default()
}
