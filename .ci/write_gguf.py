"""Writes a dense Granite 4 checkpoint as a q8_0 GGUF, since conda-forge's llama.cpp has no converter.

Usage: write_gguf.py HUB_NAME OUTPUT
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

Tensor = NDArray[np.float32]
Json = dict[str, Any]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def add_architecture(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = {id_: (text, gguf.TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list([tokens[id_][0] for id_ in ids])
    writer.add_token_types([tokens[id_][1] for id_ in ids])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)


def interleave(weight: Tensor, heads: int) -> Tensor:
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def tensors(config: Json, weights: dict[str, NDArray[Any]]) -> Iterator[tuple[str, Tensor]]:
    def weight(name: str) -> Tensor:
        return weights[f"model.{name}.weight"].astype(np.float32)

    yield "token_embd", weight("embed_tokens")
    yield "output_norm", weight("norm")
    for index in range(config["num_hidden_layers"]):
        block, layer = f"blk.{index}", f"layers.{index}"
        gate, up = np.split(weight(f"{layer}.shared_mlp.input_linear"), 2)
        yield f"{block}.attn_norm", weight(f"{layer}.input_layernorm")
        yield f"{block}.attn_q", interleave(weight(f"{layer}.self_attn.q_proj"), config["num_attention_heads"])
        yield f"{block}.attn_k", interleave(weight(f"{layer}.self_attn.k_proj"), config["num_key_value_heads"])
        yield f"{block}.attn_v", weight(f"{layer}.self_attn.v_proj")
        yield f"{block}.attn_output", weight(f"{layer}.self_attn.o_proj")
        yield f"{block}.ffn_norm", weight(f"{layer}.post_attention_layernorm")
        yield f"{block}.ffn_gate", gate
        yield f"{block}.ffn_up", up
        yield f"{block}.ffn_down", weight(f"{layer}.shared_mlp.output_linear")


def main(model: str, output: str) -> None:
    def read(name: str) -> str:
        return Path(hf_hub_download(model, name)).read_text(encoding="utf-8")

    config = json.loads(read("config.json"))
    writer = gguf.GGUFWriter(output, "granite")
    writer.add_name(model)
    writer.add_chat_template(read("chat_template.jinja"))
    add_architecture(writer, config)
    add_tokenizer(writer, config, json.loads(read("tokenizer.json")))
    for name, tensor in tensors(config, load_file(hf_hub_download(model, "model.safetensors"))):
        if tensor.ndim == 1:
            writer.add_tensor(f"{name}.weight", tensor)
        else:
            writer.add_tensor(f"{name}.weight", gguf.quantize(tensor, Q8_0), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
