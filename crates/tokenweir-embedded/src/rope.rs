//! Rotary position embeddings.

use std::f32::consts::TAU;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::Value;

use crate::LoadError;

/// How fast each pair of a head's numbers turns with the position.
pub(crate) struct Rope {
    frequencies: Vec<f32>,
}

impl Rope {
    /// `parameters` is the config's `rope_parameters` or `rope_scaling`.
    pub(crate) fn new(
        head_size: usize,
        theta: Option<f32>,
        parameters: Option<&Value>,
    ) -> Result<Self, LoadError> {
        let parameters = parameters.unwrap_or(&Value::Null);
        let scaling = match parameters["rope_type"]
            .as_str()
            .or(parameters["type"].as_str())
        {
            None | Some("default") => None,
            Some("llama3") => {
                Some(Llama3Scaling::deserialize(parameters).map_err(LoadError::config)?)
            }
            Some(other) => {
                return Err(LoadError::Unsupported(format!(
                    "rope scaling of the type {other:?}"
                )));
            }
        };
        let theta = parameters["rope_theta"]
            .as_f64()
            .map(|theta| theta as f32)
            .or(theta)
            .unwrap_or(10_000.0);
        let frequencies = (0..head_size)
            .step_by(2)
            .map(|index| theta.powf(index as f32 / head_size as f32).recip())
            .map(|frequency| {
                scaling
                    .as_ref()
                    .map_or(frequency, |scaling| scaling.apply(frequency))
            });
        Ok(Self {
            frequencies: frequencies.collect(),
        })
    }

    /// The rotation for rows at these positions.
    pub(crate) fn at(
        &self,
        positions: impl Iterator<Item = usize>,
    ) -> candle_core::Result<Rotation> {
        let angles = positions.flat_map(|position| {
            self.frequencies
                .iter()
                .map(move |turn| position as f32 * turn)
        });
        let (sin, cos): (Vec<_>, Vec<_>) = angles.map(f32::sin_cos).unzip();
        let table = |values| Tensor::from_vec(values, ((), self.frequencies.len()), &Device::Cpu);
        Ok(Rotation {
            sin: table(sin)?,
            cos: table(cos)?,
        })
    }
}

pub(crate) struct Rotation {
    sin: Tensor,
    cos: Tensor,
}

impl Rotation {
    /// Rotates a tensor of rows by heads by head size.
    pub(crate) fn apply(&self, heads: &Tensor) -> candle_core::Result<Tensor> {
        candle_nn::rotary_emb::rope_thd(&heads.unsqueeze(0)?, &self.cos, &self.sin)
    }
}

/// Slows the low frequencies by `factor`, keeps the high ones, and blends those between.
#[derive(Deserialize)]
struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Llama3Scaling {
    fn apply(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / TAU;
        let kept = ((turns - self.low_freq_factor)
            / (self.high_freq_factor - self.low_freq_factor))
            .clamp(0.0, 1.0);
        frequency * (kept + (1.0 - kept) / self.factor)
    }
}
