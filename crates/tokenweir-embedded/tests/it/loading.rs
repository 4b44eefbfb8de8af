use std::fs;

use candle_core::{DType, Device, safetensors};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// A folder with a fixture's config, in which these keys are replaced, and no weights.
fn config_with(name: &str, changes: &Value) -> TempDir {
    let mut config: Value =
        serde_json::from_slice(&fs::read(fixture(name).join("config.json")).unwrap()).unwrap();
    config
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn checkpoint_with(name: &str, changes: &Value) -> TempDir {
    let folder = config_with(name, changes);
    fs::copy(
        fixture(name).join("model.safetensors"),
        folder.path().join("model.safetensors"),
    )
    .unwrap();
    folder
}

fn error(folder: &TempDir) -> String {
    load(folder.path(), &[], None).unwrap_err().to_string()
}

async fn output(folder: &Path) -> Step {
    complete(&load(folder, &[], None).unwrap(), greedy(&[1, 2, 3], 8))
        .await
        .unwrap()
}

#[test]
fn an_unsupported_model_is_sent_to_an_engine_before_its_weights_are_looked_for() {
    for (name, changes, cause) in [
        (
            "llama",
            json!({"model_type": "gpt2", "hidden_size": null}),
            "gpt2",
        ),
        ("qwen3", json!({"model_type": "qwen3_moe"}), "qwen3_moe"),
        (
            "granite4",
            json!({"layer_types": ["attention", "mamba"]}),
            "mamba",
        ),
        ("granite4", json!({"layer_types": null}), "Mamba"),
        ("granite4", json!({"num_local_experts": 64}), "experts"),
        (
            "granite4",
            json!({"position_embedding_type": "nope"}),
            "rotary",
        ),
        (
            "qwen2",
            json!({"rope_scaling": {"type": "yarn", "factor": 4.0}}),
            "yarn",
        ),
        ("qwen2", json!({"use_sliding_window": true}), "sliding"),
        (
            "llama",
            json!({"rope_parameters": {"rope_type": "dynamic"}}),
            "dynamic",
        ),
        (
            "llama",
            json!({"quantization_config": {"quant_method": "awq"}}),
            "quantized",
        ),
        ("llama", json!({"hidden_act": "gelu"}), "gelu"),
    ] {
        let error = error(&config_with(name, &changes));
        assert!(
            error.contains(cause) && error.contains("--engine"),
            "{error}"
        );
    }
}

#[test]
fn a_broken_checkpoint_is_explained() {
    for (changes, cause) in [
        (json!({"hidden_size": "wide"}), "hidden_size"),
        (json!({"num_attention_heads": 0}), "a size is 0"),
        (json!({"num_key_value_heads": 0}), "num_key_value_heads"),
        (json!({"head_dim": 7}), "head of size 7"),
        (
            json!({"vocab_size": 60}),
            "model.embed_tokens.weight has the shape [50, 40]",
        ),
        (
            json!({"num_hidden_layers": 3}),
            "model.layers.2.input_layernorm.weight is missing",
        ),
    ] {
        let error = error(&checkpoint_with("llama", &changes));
        assert!(error.contains(cause), "{error}");
    }
    let folder = config_with("llama", &json!({}));
    fs::write(folder.path().join("model.safetensors"), "cut short").unwrap();
    assert!(error(&folder).contains("model.safetensors"));
}

#[test]
fn the_context_length_is_within_the_models_own() {
    let length = |most: u32, asked| {
        let folder = checkpoint_with("llama", &json!({"max_position_embeddings": most}));
        load(folder.path(), &[], asked)
            .ok()
            .and_then(|engine| engine.context_length())
    };
    assert_eq!(
        [length(512, None), length(32_768, None)],
        [Some(512), Some(8192)]
    );
    assert_eq!(
        [
            length(32_768, Some(32_768)),
            length(512, Some(513)),
            length(512, Some(0))
        ],
        [Some(32_768), None, None]
    );
}

#[tokio::test]
async fn the_older_spelling_of_rope_settings_means_the_same() {
    let scaling = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 64,
    });
    let older = json!({"rope_parameters": null, "rope_theta": 500, "rope_scaling": scaling});
    assert_eq!(
        output(checkpoint_with("llama3", &older).path()).await,
        output(&fixture("llama3")).await
    );
}

#[tokio::test]
async fn weights_may_be_sharded_and_of_any_float_type() {
    let folder = config_with("qwen2", &json!({}));
    let mut shards = json!({});
    for (name, tensor) in
        safetensors::load(fixture("qwen2").join("model.safetensors"), &Device::Cpu).unwrap()
    {
        let dtype = if tensor.rank() == 2 {
            DType::F16
        } else {
            DType::F32
        };
        let shard = format!("{name}.safetensors");
        tensor
            .to_dtype(dtype)
            .unwrap()
            .save_safetensors(&name, folder.path().join(&shard))
            .unwrap();
        shards[name] = shard.into();
    }
    fs::write(
        folder.path().join("model.safetensors.index.json"),
        json!({"weight_map": shards}).to_string(),
    )
    .unwrap();
    assert_eq!(output(folder.path()).await, output(&fixture("qwen2")).await);
}
