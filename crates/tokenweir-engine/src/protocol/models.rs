//! Asking a server about itself, and the two routes for that which the HTTP engines share.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::WorkerModels;
use crate::failure::{FailureCause, WorkerFailure};
use crate::transport::Http;

/// A server lacks a fact when it has failed to give it this many times in a row.
const TRIES: usize = 3;

/// The pause after an internal error, which may pass, or may be how the server says that it has no tokenizer.
const PAUSE: Duration = Duration::from_millis(250);

/// Gets a fact that we can do without. It is an error if the server cannot be asked now, or refuses our key.
pub(super) async fn optional<T, F>(ask: impl Fn() -> F) -> Result<Option<T>, WorkerFailure>
where
    F: Future<Output = Result<T, WorkerFailure>>,
{
    for _ in 0..TRIES {
        let failure = match ask().await {
            Ok(fact) => return Ok(Some(fact)),
            Err(failure) => failure,
        };
        match failure.cause {
            FailureCause::Status(401 | 408 | 429 | 502..=504) => return Err(failure),
            FailureCause::Status(500) | FailureCause::ConnectionBroke => sleep(PAUSE).await,
            FailureCause::Status(_) | FailureCause::Unreadable => {}
            _ => return Err(failure),
        }
    }
    Ok(None)
}

/// A version's first three numbers, as of `0.5.10.post1`.
pub(super) fn release(version: &str) -> Option<[u32; 3]> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}

/// The answer of `/v1/models`. A server lists its base model first.
#[derive(Default, Deserialize)]
pub(super) struct ModelList {
    data: Vec<ModelCard>,
}

#[derive(Deserialize)]
struct ModelCard {
    id: Option<String>,
    /// What vLLM loaded.
    root: Option<String>,
    /// An adapter's base model.
    parent: Option<String>,
    /// vLLM's and SGLang's.
    max_model_len: Option<u32>,
    /// llama.cpp's.
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    n_vocab: Option<usize>,
}

impl ModelList {
    /// It is empty if the server does not tell.
    pub(super) async fn of(http: &Http) -> Result<Self, WorkerFailure> {
        let list = optional(|| http.get_json("/v1/models")).await?;
        Ok(list.unwrap_or_default())
    }

    pub(super) fn context_length(&self) -> Option<u32> {
        self.data.first()?.max_model_len
    }

    pub(super) fn vocabulary_size(&self) -> Option<usize> {
        self.data.first()?.meta.as_ref()?.n_vocab
    }

    pub(super) fn models(&self) -> WorkerModels {
        let Some(base) = self.data.first() else {
            return WorkerModels::default();
        };
        let adapters = self.data.iter().filter(|card| card.parent.is_some());
        WorkerModels {
            name: base.id.clone(),
            source: base.root.clone(),
            adapters: Some(adapters.filter_map(|card| card.id.clone()).collect()),
        }
    }
}

/// What the server's tokenizer makes of some ids, if it has one and says.
pub(super) async fn detokenize(http: &Http, ids: &[u32]) -> Result<Option<String>, WorkerFailure> {
    #[derive(Deserialize)]
    struct Detokenized {
        #[serde(alias = "prompt", alias = "content")]
        text: String,
    }

    let body = json!({ "tokens": ids });
    let ask = || async {
        let response = http.post("/detokenize", &body, None).await?;
        response.json::<Detokenized>().await
    };
    Ok(optional(ask).await?.map(|answer| answer.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_up_to_its_suffix() {
        assert_eq!(release("0.5.10.post1"), Some([0, 5, 10]));
        assert_eq!(release("1.4.0rc1"), Some([1, 4, 0]));
        assert_eq!(release("0.1.dev5+gabc"), None);
    }
}
