//! What a checkpoint's configuration says of how to run the model.

use serde_json::Value;

use crate::{Checkpoint, LoadError, Sampling};

/// The maker's settings, over neutral ones.
pub(crate) fn sampling(checkpoint: &Checkpoint) -> Result<Sampling, LoadError> {
    let config = checkpoint.config("generation_config.json")?;
    let mut sampling = Sampling::default();
    let settings = [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("presence_penalty", &mut sampling.presence_penalty),
        ("frequency_penalty", &mut sampling.frequency_penalty),
        ("repetition_penalty", &mut sampling.repetition_penalty),
    ];
    for (name, setting) in settings {
        *setting = config[name].as_f64().map_or(*setting, |value| value as f32);
    }
    sampling.top_k = count(&config["top_k"]).unwrap_or(0);
    if config["do_sample"] == false {
        sampling.temperature = 0.0;
    }
    Ok(sampling)
}

/// How many tokens the model can attend to.
pub(crate) fn context_length(checkpoint: &Checkpoint) -> Result<Option<u32>, LoadError> {
    let config = checkpoint.config("config.json")?;
    let config = config.get("text_config").unwrap_or(&config);
    let names = ["max_position_embeddings", "max_sequence_length", "max_seq_len", "seq_length", "n_positions"];
    let stated = names.into_iter().find_map(|name| count(&config[name]));
    // YaRN is often turned on by adding `rope_scaling` alone, which leaves the stated length at the original.
    let rope = config.get("rope_scaling").filter(|rope| rope.is_object()).unwrap_or(&config["rope_parameters"]);
    let is_yarn = rope["rope_type"] == "yarn" || rope["type"] == "yarn";
    let scaled = rope["original_max_position_embeddings"].as_f64().zip(rope["factor"].as_f64()).filter(|_| is_yarn);
    Ok(stated.max(scaled.map(|(original, factor)| (original * factor) as u32)))
}

fn count(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
