//! What a checkpoint's configuration says of how to run the model.

use serde::Deserialize;
use serde_json::Value;

use crate::{Checkpoint, LoadError, Sampling};

/// `generation_config.json`. People edit it, so a value of the wrong type is refused and not passed over.
#[derive(Default, Deserialize)]
struct GenerationConfig {
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<f64>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    eos_token_id: Option<Ids>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum Ids {
    One(f64),
    Several(Vec<Option<f64>>),
}

impl GenerationConfig {
    fn read(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        Ok(checkpoint
            .parsed("generation_config.json")?
            .unwrap_or_default())
    }
}

/// The maker's settings, over neutral ones.
pub(crate) fn sampling(checkpoint: &Checkpoint) -> Result<Sampling, LoadError> {
    let stated = GenerationConfig::read(checkpoint)?;
    let mut sampling = Sampling::default();
    sampling.temperature = match stated.do_sample {
        Some(false) => 0.0,
        _ => stated.temperature.unwrap_or(sampling.temperature),
    };
    sampling.top_k = stated.top_k.and_then(count).unwrap_or(sampling.top_k);
    sampling.top_p = stated.top_p.unwrap_or(sampling.top_p);
    sampling.min_p = stated.min_p.unwrap_or(sampling.min_p);
    sampling.presence_penalty = stated.presence_penalty.unwrap_or(sampling.presence_penalty);
    sampling.frequency_penalty = stated
        .frequency_penalty
        .unwrap_or(sampling.frequency_penalty);
    sampling.repetition_penalty = stated
        .repetition_penalty
        .unwrap_or(sampling.repetition_penalty);
    Ok(sampling)
}

/// The ids that end a generation.
pub(crate) fn end_ids(checkpoint: &Checkpoint) -> Result<Vec<u32>, LoadError> {
    let model = checkpoint.config("config.json")?;
    let of_model = |config: &Value| Ids::deserialize(&config["eos_token_id"]).ok();
    let stated = GenerationConfig::read(checkpoint)?.eos_token_id;
    Ok(
        match stated
            .or_else(|| of_model(&model))
            .or_else(|| of_model(&model["text_config"]))
        {
            Some(Ids::One(id)) => Vec::from_iter(count(id)),
            Some(Ids::Several(ids)) => ids.into_iter().flatten().filter_map(count).collect(),
            None => Vec::new(),
        },
    )
}

/// How many tokens the model can attend to.
pub(crate) fn context_length(checkpoint: &Checkpoint) -> Result<Option<u32>, LoadError> {
    let config = checkpoint.config("config.json")?;
    let config = config
        .get("text_config")
        .filter(|text| text.is_object())
        .unwrap_or(&config);
    let names = [
        "max_position_embeddings",
        "max_sequence_length",
        "max_seq_len",
        "seq_length",
        "n_positions",
    ];
    let stated = names
        .into_iter()
        .find_map(|name| count(config[name].as_f64()?));
    // YaRN is often turned on by adding `rope_scaling` alone, which leaves the stated length at the original.
    let rope = config
        .get("rope_scaling")
        .filter(|rope| rope.is_object())
        .unwrap_or(&config["rope_parameters"]);
    let is_yarn = rope["rope_type"] == "yarn" || rope["type"] == "yarn";
    let scaled = rope["original_max_position_embeddings"]
        .as_f64()
        .zip(rope["factor"].as_f64())
        .filter(|_| is_yarn);
    Ok(stated.max(scaled.and_then(|(original, factor)| count(original * factor))))
}

/// Python may write a whole number as `20.0`, and writes -1 for none.
fn count(number: f64) -> Option<u32> {
    (0.0..=f64::from(u32::MAX))
        .contains(&number)
        .then_some(number as u32)
}
