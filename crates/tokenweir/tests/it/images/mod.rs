//! Images through the whole server, on mock engines.

mod exact;
mod fetching;
mod limits;
mod seeing;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Response;
use serde_json::{Value, json};
use tokenweir_standin::Dialect;

use crate::client::{CHAT, RESPONSES};
use crate::model::TestModel;
use crate::rig::Rig;

const PNG: &[u8] = include_bytes!("../../images/river.png");
const JPEG: &[u8] = include_bytes!("../../images/stone.jpg");
const GIF: &[u8] = include_bytes!("../../images/cloud.gif");
const WEBP: &[u8] = include_bytes!("../../images/river.webp");

async fn seeing_rig(flags: &[&str]) -> Rig {
    Rig::of(TestModel::seeing(), "qwen3", Dialect::Vllm, flags).await
}

fn data_url(file: &[u8]) -> String {
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(file))
}

/// An image as each API's SDK sends it.
fn image_part(api: &str, url: &str) -> Value {
    match (api, url.split_once(";base64,")) {
        (CHAT, _) => json!({"type": "image_url", "image_url": {"url": url}}),
        (RESPONSES, _) => json!({"type": "input_image", "image_url": url}),
        (_, Some((_, data))) => {
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}})
        }
        (_, None) => json!({"type": "image", "source": {"type": "url", "url": url}}),
    }
}

/// The user's message with these images.
fn showing(api: &str, urls: &[&str]) -> Value {
    let parts = urls.iter().map(|url| image_part(api, url));
    json!({"role": "user", "content": Value::from_iter(parts)})
}

/// An answer, and the user's next message.
fn next_turn() -> [Value; 2] {
    [
        json!({"role": "assistant", "content": "A river."}),
        json!({"role": "user", "content": "Thanks"}),
    ]
}

fn history(api: &str, turns: impl IntoIterator<Item = Value>) -> Value {
    match api {
        RESPONSES => json!({"input": Value::from_iter(turns)}),
        _ => json!({"messages": Value::from_iter(turns), "max_tokens": 100}),
    }
}

/// The reasons for the notes in a request that was answered.
fn omissions(response: &Response) -> String {
    assert_eq!(response.status(), 200);
    let reasons = response
        .headers()
        .get_all("x-tokenweir-omitted-media")
        .iter();
    Vec::from_iter(reasons.map(|reason| reason.to_str().unwrap())).join("\n")
}

impl Rig {
    /// Asks about these images in a new conversation.
    async fn show(&self, urls: &[&str]) -> Response {
        self.post(CHAT, &history(CHAT, [showing(CHAT, urls)])).await
    }

    /// The same, one turn later.
    async fn show_in_history(&self, urls: &[&str]) -> Response {
        let turns = [showing(CHAT, urls)].into_iter().chain(next_turn());
        self.post(CHAT, &history(CHAT, turns)).await
    }

    fn last_images(&self) -> Vec<Vec<u8>> {
        self.last_exchange().asked.images
    }
}
