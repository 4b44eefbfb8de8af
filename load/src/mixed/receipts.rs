//! The stored responses that clients were told of, to be read back at the end.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use blake3::Hash;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::MixedRun;
use crate::api::{ClientApi, Heard, text};
use crate::sample::ScriptedOutput;

#[derive(Default)]
pub(super) struct Receipts(Mutex<Vec<Receipt>>);

struct Receipt {
    id: String,
    sample: ScriptedOutput,
    promise: Promise,
    /// For a message.
    seen: String,
}

enum Promise {
    /// The client saw the start only, or was told that the ending could not be stored.
    Ends,
    /// The client has the terminal object.
    Equals(Hash),
}

impl Receipts {
    /// Keeps the last `Response` object that a client saw.
    pub(super) fn keep(&self, sample: ScriptedOutput, response: &Value) {
        let promise = match text(&response["status"]) {
            "in_progress" => Promise::Ends,
            _ if text(&response["error"]["message"]).contains("store") => Promise::Ends,
            _ => Promise::Equals(digest(response)),
        };
        self.0.lock().unwrap().push(Receipt {
            id: text(&response["id"]).into(),
            sample,
            promise,
            seen: summary(response),
        });
    }

    pub(super) async fn redeem(&self, run: &MixedRun) {
        let receipts = std::mem::take(&mut *self.0.lock().unwrap());
        let read = async |receipt: &Receipt| {
            run.verdict.check(
                receipt
                    .redeem(run)
                    .await
                    .with_context(|| format!("reading {} back", receipt.id)),
            )
        };
        let results: Vec<_> = stream::iter(&receipts)
            .map(read)
            .buffer_unordered(8)
            .collect()
            .await;
        println!(
            "stored responses: {} of {} read back",
            results.iter().flatten().count(),
            receipts.len()
        );
    }
}

impl Receipt {
    async fn redeem(&self, run: &MixedRun) -> Result<()> {
        let mut heard = Heard::default();
        heard
            .read_body(
                ClientApi::Responses,
                run.any_replica()
                    .get(&format!("/v1/responses/{}", self.id))
                    .send()
                    .await?,
            )
            .await?;
        let stored = heard.response.as_ref().context("the store is down")?;
        let is_kept = match self.promise {
            Promise::Ends => heard.ending.is_some(),
            Promise::Equals(seen) => digest(stored) == seen,
        };
        ensure!(
            is_kept,
            "its client saw {}, and the store has {}",
            self.seen,
            summary(stored)
        );
        heard.check_text(self.sample)
    }
}

fn summary(response: &Value) -> String {
    format!(
        "{} with the error {}",
        response["status"], response["error"]
    )
}

fn digest(response: &Value) -> Hash {
    blake3::hash(response.to_string().as_bytes())
}
