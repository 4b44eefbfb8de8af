//! The two routes that the HTTP engines share: `/v1/models` and `/detokenize`.

use serde::Deserialize;
use serde_json::json;

use crate::EngineError;
use crate::transport::Http;

/// An entry of `/v1/models`.
#[derive(Default, Deserialize)]
pub(super) struct ModelCard {
    pub(super) id: Option<String>,
    /// vLLM's and SGLang's.
    pub(super) max_model_len: Option<u32>,
    /// llama.cpp's.
    pub(super) meta: Option<Meta>,
}

#[derive(Deserialize)]
pub(super) struct Meta {
    pub(super) n_vocab: Option<usize>,
}

/// The server's base model, which it lists before any adapters.
pub(super) async fn base_model(http: &Http) -> Result<ModelCard, EngineError> {
    #[derive(Deserialize)]
    struct Models {
        data: Vec<ModelCard>,
    }

    let models = http.look_up::<Models>("/v1/models").await?;
    Ok(models
        .and_then(|models| models.data.into_iter().next())
        .unwrap_or_default())
}

/// What the server's tokenizer makes of some ids, if it has one and says.
pub(super) async fn detokenize(http: &Http, ids: &[u32]) -> Option<String> {
    #[derive(Deserialize)]
    struct Detokenized {
        #[serde(alias = "prompt", alias = "content")]
        text: String,
    }

    let answer = http
        .post("/detokenize", &json!({ "tokens": ids }), None)
        .await
        .ok()?;
    Some(answer.json::<Detokenized>().await.ok()?.text)
}
