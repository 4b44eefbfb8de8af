"""Compares the ids from a GGUF's header with those of llama-server's /tokenize.

Usage: GRANITE_GGUF=FILE check_gguf.py [PRE_TOKENIZER...]

Beside that file it writes others, each a real vocabulary with a tiny model of zeros: SmolLM2's, Mistral's SentencePiece
one, and Granite's under each pre-tokenizer that is named. Older builds of llama.cpp, such as 9222, cut `pixtral` into
the words of Llama 3, and so differ from us and from Pixtral's tekken.json.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import mistral_common
import numpy as np
from common import Json, Tally, plain, post, texts, tokenweir
from huggingface_hub import hf_hub_download
from sentencepiece import sentencepiece_model_pb2

WIDTH = 32
MARKED = "<s>[INST] a [/INST]b</s> <|im_start|>user\nHi<|im_end|>\n<|start_of_role|> x<tool_call>\n<|end_of_text|>"
# Markers that llama.cpp knows by their text, whatever their type.
MISTYPED = ["<end_of_turn>", "<|im_end|>", "<|eot_id|>", "<|fim_prefix|>", "<|channel|>"]
# Where a token takes the whitespace after it, we take all of Unicode's, as transformers does, and llama.cpp only ASCII's.
WIDE_SPACE_AFTER_TOKEN = re.compile(r"\[REF\]\s*[\u00a0\u3000]")


def add_byte_level(model: str, pre_tokenizer: str, writer: gguf.GGUFWriter) -> int:
    file = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_text(encoding="utf-8"))
    tokens = {id: (text, gguf.TokenType.NORMAL) for text, id in file["model"]["vocab"].items()}
    for added in file["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([tokens[id][0] for id in range(len(tokens))])
    writer.add_token_types([tokens[id][1] for id in range(len(tokens))])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in file["model"]["merges"]])
    writer.add_bos_token_id(file["added_tokens"][1]["id"])
    writer.add_eos_token_id(file["added_tokens"][1]["id"])
    return len(tokens)


def mistral_pieces() -> Any:
    path = Path(mistral_common.__file__).parent / "data/mistral_instruct_tokenizer_241114.model.v7"
    return sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes()).pieces


def add_sentencepiece(has_prefix: bool, writer: gguf.GGUFWriter, last_token: str = "<|end|>") -> int:
    pieces = mistral_pieces()
    for marker in MISTYPED:
        pieces.add(piece=marker, type=gguf.TokenType.NORMAL)
    pieces.add(piece=last_token, type=gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([piece.piece for piece in pieces])
    writer.add_token_scores([piece.score for piece in pieces])
    writer.add_token_types([piece.type for piece in pieces])
    writer.add_add_space_prefix(has_prefix)
    # The BOS and the EOS are left to llama.cpp's defaults.
    return len(pieces)


def add_listed_merges(writer: gguf.GGUFWriter) -> int:
    """Gemma 4's kind of tokenizer, with the merges that the SentencePiece vocabulary implies."""
    pieces = mistral_pieces()
    scores = {piece.piece: piece.score for piece in pieces if piece.type == gguf.TokenType.NORMAL}
    cuts = [(text[:at], text[at:]) for text in sorted(scores, key=lambda t: -scores[t]) for at in range(1, len(text))]
    writer.add_tokenizer_model("gemma4")
    writer.add_token_list([piece.piece for piece in pieces])
    writer.add_token_types([piece.type for piece in pieces])
    writer.add_token_merges([f"{left} {right}" for left, right in cuts if left in scores and right in scores])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    return len(pieces)


def add_like_phi3(writer: gguf.GGUFWriter) -> int:
    """llama.cpp has the tokens of a model of this name take the whitespace after them, and insists on one of them."""
    writer.add_name("Phi3")
    return add_sentencepiece(True, writer, last_token="<|endoftext|>")


def write(path: Path, add_tokenizer: Callable[[gguf.GGUFWriter], int]) -> Path:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (add_tokenizer(writer), WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.0.{name}_norm": (WIDTH,) for name in ("attn", "ffn")}
    shapes |= {f"blk.0.attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.zeros(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def llama_server_ids(path: Path, bodies: list[Json]) -> list[list[int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--port", str(port), "--ctx-size", "256", "--threads", "1", "--no-warmup"]
    with subprocess.Popen(["llama-server", "--model", str(path), *flags], stderr=subprocess.DEVNULL) as server:

        def tokenize(body: Json) -> list[int]:
            while True:
                try:
                    asked = {"content": body["prompt"], "add_special": body.get("add_special_tokens", True)}
                    return post(f"http://127.0.0.1:{port}/tokenize", asked)["tokens"]
                except OSError:
                    assert server.poll() is None, f"llama-server does not load {path.name}"
                    time.sleep(0.1)

        try:
            return [tokenize(body) for body in bodies]
        finally:
            server.kill()


def main(*pre_tokenizers: str) -> None:
    tally = Tally()
    bodies = [
        *map(plain, texts()),
        plain(MARKED),
        plain("a".join(MISTYPED)),
        {"prompt": "With what the tokenizer adds"},
    ]
    writers: dict[str, Callable[[gguf.GGUFWriter], int]] = {
        "SmolLM2": partial(add_byte_level, "HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"),
        "SentencePiece": partial(add_sentencepiece, True),
        "SentencePiece without a prefix": partial(add_sentencepiece, False),
        "SentencePiece as Phi-3 has it": add_like_phi3,
        "SentencePiece with listed merges": add_listed_merges,
    }
    writers |= {name: partial(add_byte_level, "ibm-granite/granite-4.0-350m", name) for name in pre_tokenizers}

    def check(name: str, path: Path) -> None:
        asked = [body for body in bodies if "Phi-3" not in name or not WIDE_SPACE_AFTER_TOKEN.search(body["prompt"])]
        with tokenweir(path) as tokenize:
            tally.compare(name, zip(asked, map(tokenize, asked), llama_server_ids(path, asked), strict=True))

    check("Granite", Path(os.environ["GRANITE_GGUF"]))
    with tempfile.TemporaryDirectory() as folder:
        for name, add_tokenizer in writers.items():
            check(name, write(Path(folder, "model.gguf"), add_tokenizer))
    tally.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
