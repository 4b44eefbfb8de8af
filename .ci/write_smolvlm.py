"""Writes SmolVLM-256M for llama.cpp, as model.gguf and mmproj.gguf.

Usage: write_smolvlm.py FOLDER [--tiny]

With --tiny it downloads no weights, but draws random ones for one narrow layer on each side. The folder is then also a
checkpoint that vLLM loads.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.numpy import load_file, save_file
from write_gguf import Json, Tensor, interleave

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TINY_TEXT = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
TINY_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
# One tile and its thumbnail. The checkpoint's own 2048 makes up to 17, which takes a CPU minutes.
LONGEST_EDGE = 512


class Weight(NamedTuple):
    in_gguf: str
    in_checkpoint: str
    shape: tuple[int, ...]


def text_weights(text: Json) -> Iterator[Weight]:
    width, inner = text["hidden_size"], text["intermediate_size"]
    keys = text["num_key_value_heads"] * text["head_dim"]
    yield Weight("token_embd.weight", "model.text_model.embed_tokens.weight", (text["vocab_size"], width))
    yield Weight("output_norm.weight", "model.text_model.norm.weight", (width,))
    yield Weight("output.weight", "lm_head.weight", (text["vocab_size"], width))
    in_each_layer = [
        Weight("attn_norm", "input_layernorm", (width,)),
        Weight("attn_q", "self_attn.q_proj", (width, width)),
        Weight("attn_k", "self_attn.k_proj", (keys, width)),
        Weight("attn_v", "self_attn.v_proj", (keys, width)),
        Weight("attn_output", "self_attn.o_proj", (width, width)),
        Weight("ffn_norm", "post_attention_layernorm", (width,)),
        Weight("ffn_gate", "mlp.gate_proj", (inner, width)),
        Weight("ffn_up", "mlp.up_proj", (inner, width)),
        Weight("ffn_down", "mlp.down_proj", (width, inner)),
    ]
    for layer in range(text["num_hidden_layers"]):
        for ours, theirs, shape in in_each_layer:
            yield Weight(f"blk.{layer}.{ours}.weight", f"model.text_model.layers.{layer}.{theirs}.weight", shape)


def vision_weights(config: Json) -> Iterator[Weight]:
    vision = config["vision_config"]
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    projection = (config["text_config"]["hidden_size"], width * config["scale_factor"] ** 2)
    positions = ((vision["image_size"] // patch) ** 2, width)
    yield Weight("mm.model.fc.weight", "model.connector.modality_projection.proj.weight", projection)
    yield Weight("v.position_embd.weight", "model.vision_model.embeddings.position_embedding.weight", positions)
    with_bias = [
        Weight("patch_embd", "embeddings.patch_embedding", (width, 3, patch, patch)),
        Weight("post_ln", "post_layernorm", (width,)),
    ]
    for layer in range(vision["num_hidden_layers"]):
        block, encoder = f"blk.{layer}", f"encoder.layers.{layer}"
        with_bias += [Weight(f"{block}.ln{n}", f"{encoder}.layer_norm{n}", (width,)) for n in (1, 2)]
        for name in ["q", "k", "v", "out"]:
            with_bias.append(Weight(f"{block}.attn_{name}", f"{encoder}.self_attn.{name}_proj", (width, width)))
        with_bias.append(Weight(f"{block}.ffn_up", f"{encoder}.mlp.fc1", (inner, width)))
        with_bias.append(Weight(f"{block}.ffn_down", f"{encoder}.mlp.fc2", (width, inner)))
    for ours, theirs, shape in with_bias:
        yield Weight(f"v.{ours}.weight", f"model.vision_model.{theirs}.weight", shape)
        yield Weight(f"v.{ours}.bias", f"model.vision_model.{theirs}.bias", shape[:1])


def shrink(config: Json) -> dict[str, Tensor]:
    """Makes the configuration tiny, and returns weights for it."""
    config["text_config"].update(TINY_TEXT, num_hidden_layers=1)
    config["vision_config"].update(TINY_VISION, num_hidden_layers=1)
    random = np.random.default_rng(0)
    weights = {}
    for _, name, shape in [*text_weights(config["text_config"]), *vision_weights(config)]:
        is_scale = len(shape) == 1 and name.endswith(".weight")
        weights[name] = random.normal(float(is_scale), 0.1, shape).astype(np.float32)
    return weights


def language_model(folder: Path, config: Json, weights: dict[str, Tensor]) -> gguf.GGUFWriter:
    text, writer = config["text_config"], gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_context_length(text["max_position_embeddings"])
    writer.add_block_count(text["num_hidden_layers"])
    writer.add_embedding_length(text["hidden_size"])
    writer.add_feed_forward_length(text["intermediate_size"])
    writer.add_head_count(text["num_attention_heads"])
    writer.add_head_count_kv(text["num_key_value_heads"])
    writer.add_rope_freq_base(text["rope_theta"])
    writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
    writer.add_chat_template(read(folder, "chat_template.json")["chat_template"])

    tokenizer = read(folder, "tokenizer.json")
    control = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | control
    tokens = sorted(ids, key=ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in control else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(control["<|im_start|>"])
    writer.add_eos_token_id(control["<end_of_utterance>"])
    # As in many GGUF files, and unlike in the checkpoint. The template writes one too, and it must not be doubled.
    writer.add_add_bos_token(True)

    rotated_heads = {"attn_q": text["num_attention_heads"], "attn_k": text["num_key_value_heads"]}
    for ours, theirs, _ in text_weights(text):
        heads = rotated_heads.get(ours.split(".")[-2])
        writer.add_tensor(ours, interleave(weights[theirs], heads) if heads else weights[theirs])
    return writer


def projector(folder: Path, config: Json, weights: dict[str, Tensor]) -> gguf.GGUFWriter:
    vision, writer = config["vision_config"], gguf.GGUFWriter(folder / "mmproj.gguf", "clip")
    preprocessor = read(folder, "preprocessor_config.json")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(LONGEST_EDGE)
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    for ours, theirs, _ in vision_weights(config):
        writer.add_tensor(ours, weights[theirs])
    return writer


def read(folder: Path, name: str) -> Json:
    return json.loads((folder / name).read_text(encoding="utf-8"))


def main(folder: Path, is_tiny: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in Path(snapshot_download(MODEL, allow_patterns="*.json")).glob("*.json"):
        shutil.copyfile(file, folder / file.name)
    config = read(folder, "config.json")
    if is_tiny:
        weights = shrink(config)
        save_file(weights, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
    else:
        stored = load_file(hf_hub_download(MODEL, "model.safetensors"))
        weights = {name: tensor.astype(np.float32) for name, tensor in stored.items()}
    for writer in [language_model(folder, config, weights), projector(folder, config, weights)]:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), is_tiny=sys.argv[2:] == ["--tiny"])
