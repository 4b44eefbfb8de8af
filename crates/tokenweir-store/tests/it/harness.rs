use std::time::Duration;

use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};
use tokenweir_store::{NewResponse, Recording, Settings, Store};

pub(crate) use crate::database::{Database, on_each_database};

pub(crate) const OWNER: &str = "alice";

impl Database {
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

    /// The bytes of all the JSON in it.
    pub(crate) async fn size(&self) -> i64 {
        self.number(
            "SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM (
                 SELECT length(input) + length(output) AS size FROM turns UNION ALL SELECT length(body) FROM responses
                 UNION ALL SELECT length(value) FROM echoes UNION ALL SELECT length(frames) FROM events
                 UNION ALL SELECT length(metadata) FROM conversations UNION ALL SELECT length(item) FROM conversation_items
                 UNION ALL SELECT length(value) FROM attachments) AS sizes",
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

/// A user's message with an image whose data is one letter, so many times.
pub(crate) fn picture(id: &str, letter: char, bytes: usize) -> Value {
    let url = format!("data:image/png;base64,{}", letter.to_string().repeat(bytes));
    json!({"id": id, "role": "user", "content": [{"type": "input_image", "image_url": url}]})
}

/// The items of a conversation, as a response gets them.
pub(crate) async fn history_of(store: &Store, id: &str) -> Vec<Value> {
    let conversation = store.find_conversation(OWNER, id).await.unwrap();
    let history = conversation.history().await.unwrap();
    serde_json::from_slice(&history.load().await.unwrap()[0]).unwrap()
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
