//! What `config.json` says about a model, and whether this engine can run it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokenweir_model::Checkpoint;

use crate::LoadError;
use crate::kernels::Heads;
use crate::rope::Rope;

/// The supported values of `model_type`. All are Llama with small changes.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Architecture {
    Llama,
    Qwen2,
    /// Normalizes queries and keys.
    Qwen3,
    /// Has four multipliers.
    Granite,
    /// Granite 4.0, whose dense models have only attention layers and the shared MLP.
    GraniteMoeHybrid,
}

/// The fields that matter, with the names and defaults that transformers gives them.
#[derive(Deserialize)]
pub(crate) struct TransformerConfig {
    pub(crate) model_type: Architecture,
    pub(crate) vocab_size: usize,
    pub(crate) hidden_size: usize,
    pub(crate) max_position_embeddings: u32,
    pub(crate) rms_norm_eps: f32,
    #[serde(default)]
    pub(crate) tie_word_embeddings: bool,
    #[serde(default = "one")]
    pub(crate) embedding_multiplier: f32,
    #[serde(default = "one")]
    pub(crate) residual_multiplier: f32,
    #[serde(default = "one")]
    pub(crate) logits_scaling: f64,
    attention_multiplier: Option<f32>,
    intermediate_size: usize,
    shared_intermediate_size: Option<usize>,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<String>,
    layer_types: Option<Vec<String>>,
    num_local_experts: Option<usize>,
    #[serde(default)]
    use_sliding_window: bool,
    quantization_config: Option<IgnoredAny>,
    position_embedding_type: Option<String>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Value>,
    /// What transformers 5 writes in place of the two above.
    rope_parameters: Option<Value>,
}

fn one<T: From<u8>>() -> T {
    T::from(1)
}

impl TransformerConfig {
    pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let json = checkpoint.config("config.json")?;
        if json.is_null() {
            return Err(LoadError::config("there is no such file"));
        }
        let model_type = &json["model_type"];
        if Architecture::deserialize(model_type).is_err() {
            return Err(LoadError::Unsupported(format!(
                "the model type {model_type}"
            )));
        }
        let config: Self = serde_path_to_error::deserialize(json).map_err(LoadError::config)?;
        if let Some(feature) = config.unsupported_feature() {
            return Err(LoadError::Unsupported(feature));
        }
        config.check_sizes()?;
        Ok(config)
    }

    fn unsupported_feature(&self) -> Option<String> {
        let is_attention = |kind: &&String| matches!(kind.as_str(), "attention" | "full_attention");
        let is_hybrid = self.model_type == Architecture::GraniteMoeHybrid;
        if self.quantization_config.is_some() {
            Some("quantized checkpoints".into())
        } else if let Some(kind) = self
            .layer_types
            .iter()
            .flatten()
            .find(|kind| !is_attention(kind))
        {
            Some(format!("layers of the type {kind:?}"))
        } else if is_hybrid && self.layer_types.is_none() {
            Some("Mamba layers".into())
        } else if self.num_local_experts > Some(0) {
            Some("mixtures of experts".into())
        } else if self.use_sliding_window {
            Some("sliding-window attention".into())
        } else if is_hybrid && self.position_embedding_type.as_deref() != Some("rope") {
            Some("attention without rotary embeddings".into())
        } else {
            self.hidden_act
                .as_ref()
                .filter(|name| *name != "silu")
                .map(|name| format!("the activation {name:?}"))
        }
    }

    fn check_sizes(&self) -> Result<(), LoadError> {
        let sizes = [
            self.vocab_size,
            self.hidden_size,
            self.mlp_size(),
            self.num_attention_heads,
        ];
        if sizes.contains(&0) {
            return Err(LoadError::config("a size is 0"));
        }
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.key_value) {
            return Err(LoadError::config(
                "num_attention_heads is not a multiple of num_key_value_heads",
            ));
        }
        if heads.size == 0 || !heads.size.is_multiple_of(2) {
            return Err(LoadError::config(format!(
                "a head of size {} cannot be rotated in pairs",
                heads.size
            )));
        }
        Ok(())
    }

    pub(crate) fn heads(&self) -> Heads {
        let size = self
            .head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads);
        Heads {
            layers: self.num_hidden_layers,
            query: self.num_attention_heads,
            key_value: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            size,
            score_scale: self
                .attention_multiplier
                .unwrap_or((size as f32).sqrt().recip()),
        }
    }

    pub(crate) fn mlp_size(&self) -> usize {
        self.shared_intermediate_size
            .unwrap_or(self.intermediate_size)
    }

    pub(crate) fn rope(&self) -> Result<Rope, LoadError> {
        Rope::new(
            self.heads().size,
            self.rope_theta,
            self.rope_scaling.as_ref().or(self.rope_parameters.as_ref()),
        )
    }
}
