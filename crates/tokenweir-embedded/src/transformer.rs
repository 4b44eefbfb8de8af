//! The forward pass. A row's result depends on its own sequence alone, to the last bit.

use candle_core::{Device, Result, Tensor};
use candle_nn::ops::rms_norm;
use tokenweir_model::Checkpoint;

use crate::LoadError;
use crate::config::{Architecture, TransformerConfig};
use crate::kernels::{Heads, KvPage, Linear, Span, add_scaled, swiglu};
use crate::rope::{Rope, Rotation};
use crate::weights::Weights;

/// Tokens of several sequences, to be run together.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    ids: Vec<u32>,
    spans: Vec<Span<'a>>,
    /// The rows whose logits are wanted.
    predicting: Vec<u32>,
}

impl<'a> Batch<'a> {
    /// Adds a sequence's tokens from the position `start` on, and asks for the logits from `first_logits` on.
    pub(crate) fn push(
        &mut self,
        tokens: &[u32],
        start: usize,
        pages: &'a [usize],
        first_logits: usize,
    ) {
        let first_row = self.ids.len() + first_logits.saturating_sub(start);
        self.ids.extend(&tokens[start..]);
        self.spans.push(Span {
            positions: start..tokens.len(),
            pages,
        });
        self.predicting
            .extend(first_row as u32..self.ids.len() as u32);
    }
}

pub(crate) struct Transformer {
    config: TransformerConfig,
    rope: Rope,
    embedding: Linear,
    layers: Vec<Layer>,
    norm: Tensor,
    /// `None` where the embedding serves.
    lm_head: Option<Linear>,
}

impl Transformer {
    pub(crate) fn load(
        config: TransformerConfig,
        checkpoint: &Checkpoint,
    ) -> std::result::Result<Self, LoadError> {
        // This is the last thing that may be unsupported, so it comes before the download.
        let rope = config.rope()?;
        let weights = Weights(checkpoint.weights()?);
        Self::new(config, rope, &weights).map_err(|error| LoadError::Weights(error.to_string()))
    }

    fn new(config: TransformerConfig, rope: Rope, weights: &Weights) -> Result<Self> {
        let table = |module| weights.linear("", &[(module, config.vocab_size)], config.hidden_size);
        Ok(Self {
            // The largest tensors come first, while little else is in memory.
            embedding: table("model.embed_tokens")?,
            lm_head: (!config.tie_word_embeddings)
                .then(|| table("lm_head"))
                .transpose()?,
            layers: (0..config.heads().layers)
                .map(|index| Layer::load(index, &config, weights))
                .collect::<Result<_>>()?,
            norm: weights.norm("model.norm", config.hidden_size)?,
            rope,
            config,
        })
    }

    /// Writes the batch's keys and values to their pages, and returns the logits that were asked for.
    pub(crate) fn forward(&self, batch: &Batch, pages: &mut [KvPage]) -> Result<Vec<Vec<f32>>> {
        let TransformerConfig {
            rms_norm_eps,
            residual_multiplier,
            embedding_multiplier,
            logits_scaling,
            ..
        } = self.config;
        let rotation = self
            .rope
            .at(batch.spans.iter().flat_map(|span| span.positions.clone()))?;
        let mut hidden = self.embedding.embed(&batch.ids, embedding_multiplier)?;
        for Layer { attention, mlp } in &self.layers {
            let update =
                attention.forward(&hidden, rms_norm_eps, &rotation, &batch.spans, pages)?;
            hidden = add_scaled(&hidden, &update, residual_multiplier)?;
            hidden = add_scaled(
                &hidden,
                &mlp.forward(&hidden, rms_norm_eps)?,
                residual_multiplier,
            )?;
        }
        if batch.predicting.is_empty() {
            return Ok(Vec::new());
        }
        let hidden =
            hidden.index_select(&Tensor::new(batch.predicting.as_slice(), &Device::Cpu)?, 0)?;
        let hidden = (rms_norm(&hidden, &self.norm, rms_norm_eps)? / logits_scaling)?;
        self.lm_head
            .as_ref()
            .unwrap_or(&self.embedding)
            .forward(&hidden)?
            .to_vec2()
    }
}

struct Layer {
    attention: Attention,
    mlp: Mlp,
}

impl Layer {
    fn load(index: usize, config: &TransformerConfig, weights: &Weights) -> Result<Self> {
        Ok(Self {
            attention: Attention::load(index, config, weights)?,
            mlp: Mlp::load(index, config, weights)?,
        })
    }
}

struct Attention {
    layer: usize,
    heads: Heads,
    norm: Tensor,
    query_key_value: Linear,
    query_norm: Option<Tensor>,
    key_norm: Option<Tensor>,
    output: Linear,
}

impl Attention {
    fn load(layer: usize, config: &TransformerConfig, weights: &Weights) -> Result<Self> {
        let (heads, hidden) = (config.heads(), config.hidden_size);
        let (queries, keys) = (heads.query * heads.size, heads.key_value * heads.size);
        let prefix = format!("model.layers.{layer}.self_attn.");
        let head_norm = |module| {
            let is_present = config.model_type == Architecture::Qwen3;
            is_present
                .then(|| weights.norm(&format!("{prefix}{module}"), heads.size))
                .transpose()
        };
        let projections = [("q_proj", queries), ("k_proj", keys), ("v_proj", keys)];
        Ok(Self {
            layer,
            heads,
            norm: weights.norm(&format!("model.layers.{layer}.input_layernorm"), hidden)?,
            query_key_value: weights.linear(&prefix, &projections, hidden)?,
            query_norm: head_norm("q_norm")?,
            key_norm: head_norm("k_norm")?,
            output: weights.linear(&prefix, &[("o_proj", hidden)], queries)?,
        })
    }

    fn forward(
        &self,
        hidden: &Tensor,
        epsilon: f32,
        rotation: &Rotation,
        spans: &[Span],
        pages: &mut [KvPage],
    ) -> Result<Tensor> {
        let heads = self.heads;
        let projected = self
            .query_key_value
            .forward(&rms_norm(hidden, &self.norm, epsilon)?)?;
        let projected = projected.reshape((hidden.dim(0)?, (), heads.size))?;
        let rotated = |first, count, norm: &Option<Tensor>| {
            let part = projected.narrow(1, first, count)?.contiguous()?;
            match norm {
                Some(norm) => rotation.apply(&rms_norm(&part, norm, epsilon)?),
                None => rotation.apply(&part),
            }
        };
        let query = rotated(0, heads.query, &self.query_norm)?;
        let key = rotated(heads.query, heads.key_value, &self.key_norm)?;
        let value = projected.narrow(1, heads.query + heads.key_value, heads.key_value)?;
        heads.store(self.layer, &key, &value, spans, pages)?;
        self.output
            .forward(&heads.attend(self.layer, &query, spans, pages)?)
    }
}

struct Mlp {
    norm: Tensor,
    gate_and_up: Linear,
    down: Linear,
}

impl Mlp {
    fn load(layer: usize, config: &TransformerConfig, weights: &Weights) -> Result<Self> {
        let (hidden, size) = (config.hidden_size, config.mlp_size());
        let (gate_and_up, down): (&[_], _) = match config.model_type {
            Architecture::GraniteMoeHybrid => (
                &[("shared_mlp.input_linear", 2 * size)],
                "shared_mlp.output_linear",
            ),
            _ => (
                &[("mlp.gate_proj", size), ("mlp.up_proj", size)],
                "mlp.down_proj",
            ),
        };
        let prefix = format!("model.layers.{layer}.");
        Ok(Self {
            norm: weights.norm(&format!("{prefix}post_attention_layernorm"), hidden)?,
            gate_and_up: weights.linear(&prefix, gate_and_up, hidden)?,
            down: weights.linear(&prefix, &[(down, hidden)], size)?,
        })
    }

    fn forward(&self, hidden: &Tensor, epsilon: f32) -> Result<Tensor> {
        self.down.forward(&swiglu(
            &self
                .gate_and_up
                .forward(&rms_norm(hidden, &self.norm, epsilon)?)?,
        )?)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::path::{Path, PathBuf};

    use super::*;

    fn folder(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(name)
    }

    pub(crate) fn fixture(name: &str) -> Transformer {
        let checkpoint = Checkpoint::open(folder(name)).unwrap();
        Transformer::load(TransformerConfig::read(&checkpoint).unwrap(), &checkpoint).unwrap()
    }

    /// The logits at every position, with so many tokens in each batch.
    fn logits(model: &Transformer, prompt: &[u32], batch_size: usize) -> Vec<Vec<f32>> {
        let mut pages = vec![KvPage::default(); 3];
        let mut run = |start: usize| {
            let mut batch = Batch::default();
            batch.push(
                &prompt[..prompt.len().min(start + batch_size)],
                start,
                &[2, 0, 1],
                0,
            );
            model.forward(&batch, &mut pages).unwrap()
        };
        (0..prompt.len())
            .step_by(batch_size)
            .flat_map(&mut run)
            .collect()
    }

    #[test]
    fn every_architecture_agrees_with_transformers_however_the_prompt_is_cut() -> Result<()> {
        for name in ["granite3", "granite4", "llama", "llama3", "qwen2", "qwen3"] {
            let reference = candle_core::safetensors::load(
                folder(name).join("reference.safetensors"),
                &Device::Cpu,
            )?;
            let (model, prompt) = (fixture(name), reference["prompt"].to_vec1()?);
            let whole = logits(&model, &prompt, prompt.len());
            let errors = (Tensor::new(whole.clone(), &Device::Cpu)? - &reference["logits"])?
                .abs()?
                .to_vec2::<f32>()?;
            let wrong = errors
                .iter()
                .flatten()
                .find(|error| !(0.0..1e-4).contains(*error));
            assert_eq!(wrong, None, "{name}");
            for batch_size in [1, 2, 3, 13, 32, 45] {
                assert!(
                    logits(&model, &prompt, batch_size) == whole,
                    "{name} in batches of {batch_size}"
                );
            }
        }
        Ok(())
    }
}
