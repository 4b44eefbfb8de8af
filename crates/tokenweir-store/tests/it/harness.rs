use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, Row, SqliteConnection};
use tempfile::TempDir;
use tokenweir_store::{NewResponse, Recording, Settings, Store};

pub(crate) const OWNER: &str = "alice";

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
pub(crate) use on_each_database;

/// An empty database.
pub(crate) struct Database {
    pub(crate) url: String,
    pub(crate) folder: TempDir,
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            url: format!("sqlite://{}/store.db", folder.path().display()),
            folder,
        }
    }

    /// A new database on the server that `TOKENWEIR_TEST_POSTGRES` names.
    pub(crate) async fn postgres() -> Self {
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

    pub(crate) async fn open(&self) -> Store {
        self.open_with(|_| {}).await
    }

    pub(crate) async fn open_with(&self, change: impl FnOnce(&mut Settings)) -> Store {
        let mut settings = Settings::default();
        change(&mut settings);
        Store::open(&self.url.parse().unwrap(), settings)
            .await
            .unwrap()
    }

    pub(crate) async fn connect_to_sqlite(&self) -> SqliteConnection {
        SqliteConnection::connect(&self.url).await.unwrap()
    }

    /// Runs a script, and gives the number that it selects, if any. It goes as plain text, which any pooler passes on.
    async fn run(&self, sql: &str) -> Option<i64> {
        let script = AssertSqlSafe(sql);
        if self.url.starts_with("sqlite") {
            let rows = self.connect_to_sqlite().await.fetch_all(script).await;
            return rows.unwrap().first().and_then(|row| row.try_get(0).ok());
        }
        let options: PgConnectOptions = self.url.parse().unwrap();
        let mut connection = options.extra_float_digits(None).connect().await.unwrap();
        let rows = connection.fetch_all(script).await;
        rows.unwrap().first().and_then(|row| row.try_get(0).ok())
    }

    pub(crate) async fn execute(&self, sql: &str) {
        self.run(sql).await;
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        self.run(sql).await.unwrap()
    }

    /// The bytes of all the JSON in it.
    pub(crate) async fn size(&self) -> i64 {
        self.number(
            "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
                 SELECT length(input) + length(output) AS size FROM turns UNION ALL SELECT length(body) FROM responses
                 UNION ALL SELECT length(value) FROM echoes UNION ALL SELECT length(frames) FROM events) AS sizes",
        )
        .await
    }
}

/// A response as a server would make it, with large echoes and awkward text.
pub(crate) struct Sample {
    pub(crate) id: String,
    pub(crate) previous: Option<String>,
    pub(crate) input: Vec<Value>,
    pub(crate) output: Vec<Value>,
}

pub(crate) const ODD_TEXT: &str =
    "nul \0 marks \u{1}\u{10}\u{11} \\u0000 '; DROP TABLE turns; -- \n\n 🦭 \u{ffff}";

impl Sample {
    pub(crate) fn new(id: &str, previous: Option<&str>) -> Self {
        let item = |role: &str| json!({"id": format!("{role}_{id}"), "role": role, "content": format!("{id} {ODD_TEXT}")});
        Self {
            id: id.into(),
            previous: previous.map(Into::into),
            input: vec![item("user")],
            output: vec![item("assistant")],
        }
    }

    /// With about so many bytes of input that do not compress.
    pub(crate) fn of_size(id: impl ToString, bytes: usize) -> Self {
        let mut sample = Self::new(&id.to_string(), None);
        sample.input[0]["content"] = Alphanumeric.sample_string(&mut rand::rng(), bytes).into();
        sample
    }

    fn body(&self, status: &str, output: &[Value]) -> String {
        let (instructions, tools) = (
            json!(ODD_TEXT.repeat(100)),
            json!(vec![json!({"name": "tool"}); 500]),
        );
        // Written by hand, with what no JSON library would write back the same way.
        format!(
            r#"{{"id":"{}", "top_p":1.50e0,"instructions":{instructions},"tools":{tools},"status":"{status}","output":{}}}"#,
            self.id,
            json!(output)
        )
    }

    pub(crate) fn first(&self) -> String {
        self.body("in_progress", &[])
    }

    pub(crate) fn last(&self) -> String {
        self.body("completed", &self.output)
    }

    /// Event number `number`. The first repeats the echoes, as `response.created` does.
    pub(crate) fn event(&self, number: usize) -> String {
        let response = if number == 0 {
            self.first()
        } else {
            "null".into()
        };
        format!("event: e\ndata: {{\"response\":{response},\"sequence_number\":{number}}}\n\n")
    }

    pub(crate) fn terminal_event(&self) -> String {
        format!(
            "event: response.completed\ndata: {{\"response\":{}}}\n\n",
            self.last()
        )
    }

    pub(crate) async fn try_begin(
        &self,
        store: &Store,
    ) -> Result<Recording, tokenweir_store::Error> {
        let first = self.first();
        let mut new = NewResponse::new(OWNER, &self.id, first.as_bytes());
        (new.input, new.previous, new.keeps_events) = (&self.input, self.previous.as_deref(), true);
        store.begin(new).await
    }

    pub(crate) async fn begin(&self, store: &Store) -> Recording {
        self.try_begin(store).await.unwrap()
    }

    pub(crate) async fn finish(&self, recording: &Recording) -> Result<(), tokenweir_store::Error> {
        recording
            .finish(self.last().as_bytes(), self.terminal_event().as_bytes())
            .await
    }

    pub(crate) async fn save(self, store: &Store) -> Self {
        let recording = self.begin(store).await;
        recording.append(self.event(0).as_bytes());
        self.finish(&recording).await.unwrap();
        self
    }
}

pub(crate) fn items_of<'a>(chain: impl IntoIterator<Item = &'a Sample>) -> Vec<Value> {
    chain
        .into_iter()
        .flat_map(|sample| [&sample.input, &sample.output])
        .flatten()
        .cloned()
        .collect()
}

pub(crate) async fn text_of(store: &Store, id: &str) -> String {
    String::from_utf8(store.get(OWNER, id).await.unwrap()).unwrap()
}

pub(crate) async fn status_of(store: &Store, id: &str) -> Value {
    serde_json::from_str::<Value>(&text_of(store, id).await).unwrap()["status"].take()
}

pub(crate) async fn events_of(store: &Store, id: &str, first: u64) -> String {
    let frames =
        futures_util::TryStreamExt::try_concat(store.follow(OWNER, id, first).await.unwrap());
    String::from_utf8(frames.await.unwrap()).unwrap()
}

pub(crate) async fn eventually(condition: impl AsyncFn() -> bool) {
    for _ in 0..1200 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it did not happen within a minute");
}

macro_rules! assert_matches {
    ($value:expr, $pattern:pat) => {{
        let value = $value;
        assert!(matches!(value, $pattern), "{value:?}");
    }};
}
pub(crate) use assert_matches;
