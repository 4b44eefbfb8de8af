//! Stored responses, on SQLite and on PostgreSQL.

/// Makes two tests of a function that takes a database. That on PostgreSQL runs only when it is asked for.
macro_rules! on_each_database {
    ($test:ident) => {
        mod $test {
            use super::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::sqlite()).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$test(Database::postgres().await).await;
            }
        }
    };
}

mod background;
mod chains;
mod durability;
mod routes;

use reqwest::{Method, Response};
use serde_json::{Value, json};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, SqliteConnection};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::client::*;
use crate::rig::{PATIENCE, Rig, Server};

/// An empty database, which any number of servers may share.
struct Database {
    url: String,
    _folder: TempDir,
}

impl Database {
    fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            url: format!("sqlite://{}/store.db", folder.path().display()),
            _folder: folder,
        }
    }

    /// A new database on the server that `TOKENWEIR_TEST_POSTGRES` names.
    async fn postgres() -> Self {
        let server = std::env::var("TOKENWEIR_TEST_POSTGRES").expect("run it under .ci/postgres");
        let name = format!("test_{}", rand::random::<u64>());
        let mut database = Self {
            url: server.clone(),
            ..Self::sqlite()
        };
        database.execute(&format!("CREATE DATABASE {name}")).await;
        database.url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        database
    }

    async fn serve(&self, flags: &[&str]) -> Rig {
        Rig::start(&[&["--store", &self.url], flags].concat()).await
    }

    async fn execute(&self, sql: &str) {
        if self.url.starts_with("sqlite") {
            let mut connection = SqliteConnection::connect(&self.url).await.unwrap();
            connection.execute(AssertSqlSafe(sql)).await.unwrap();
        } else {
            let options: PgConnectOptions = self.url.parse().unwrap();
            let mut connection = options.extra_float_digits(None).connect().await.unwrap();
            connection.execute(AssertSqlSafe(sql)).await.unwrap();
        }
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
