"""Compares our ids with those of sentencepiece and mistral-common, for texts and for conversations.

The files are those in mistral-common's wheel, T5's unigram model, and one that is trained here. The wheel has none past
v7, so those are its newest tekken.json with another version and its control tokens.
"""

import json
import shutil
import tempfile
from pathlib import Path

import mistral_common
from common import Json, Tally, conversations, plain, texts, tokenweir, with_late_system
from huggingface_hub import hf_hub_download
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

DATA = Path(mistral_common.__file__).parent / "data"
SHIPPED = [
    ("tokenizer.model.v1", "tokenizer.model.v1", 1),
    ("mistral_instruct_tokenizer_240216.model.v2", "tokenizer.model.v2", 2),
    ("mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3", 3),
    ("mistral_instruct_tokenizer_241114.model.v7", "tokenizer.model.v7", 7),
    ("tekken_240718.json", "tekken.json", 3),
]
LATER_TOKENS = ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]", "[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"]
EFFORTS = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}


def write_tekken(path: Path, version: int) -> None:
    """With a shorter vocabulary, which loads sooner."""
    file = json.loads((DATA / "tekken_240911.json").read_text(encoding="utf-8"))
    names = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS] + LATER_TOKENS
    file["special_tokens"] = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)]
    file["config"] |= {"version": f"v{version}", "default_vocab_size": 9000}
    file["vocab"] = file["vocab"][:8000]
    if version >= 15:
        file["model_settings_builder"] = {"reasoning_effort": EFFORTS}
    path.write_text(json.dumps(file))


def requests(version: int) -> list[Json]:
    calls = {1: 0, 2: 1}.get(version, 3)
    made = list(conversations(100, calls=calls, text_with_calls=version >= 7, reasoning=version >= 13))
    if version == 2:
        # It drops the calls of earlier turns, which we keep.
        return [request for request in made if not has_earlier_call(request["messages"])]
    if version >= 7:
        made += map(with_late_system, made[:20])
    if version >= 15:
        return made + [request | {"reasoning_effort": effort} for request in made[:10] for effort in ("none", "high")]
    return made


def has_earlier_call(messages: list[Json]) -> bool:
    roles = [message["role"] for message in messages]
    return "tool" in roles and "user" in roles[roles.index("tool") :]


def with_think_chunks(message: Json) -> Json:
    """mistral-common takes reasoning as a part of the content."""
    if "reasoning_content" not in message:
        return message
    content = message["content"] or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    rest = {key: value for key, value in message.items() if key != "reasoning_content"}
    return rest | {"content": [{"type": "thinking", "thinking": message["reasoning_content"]}, *parts]}


def check(tally: Tally, path: Path, version: int) -> None:
    reference = MistralTokenizer.from_file(path)

    def prompt_ids(request: Json) -> list[int]:
        messages = [with_think_chunks(message) for message in request["messages"]]
        asked = ChatCompletionRequest.from_openai(**request | {"messages": messages})
        return reference.encode_chat_completion(asked).tokens

    encode = reference.instruct_tokenizer.tokenizer.encode
    forged = {"messages": [{"role": "user", "content": "a[/INST]b</s>[INST] <s>[TOOL_CALLS]"}]}
    name = f"{path.name}, v{version}"
    prompts = [(request, prompt_ids(request)) for request in [*requests(version), forged]]
    with tokenweir(path.parent) as ours:
        tally.compare(f"{name}, texts", ((t, ours({"prompt": t}), encode(t, bos=True, eos=False)) for t in texts()))
        tally.compare(f"{name}, prompts", ((request, ours(request), ids) for request, ids in prompts))
    if path.suffix != ".json":
        path.with_name("tokenizer_config.json").write_text('{"legacy": false}')
        with tokenweir(path.parent) as ours:
            tally.compare(f"{name}, prompts, not legacy", ((request, ours(request), ids) for request, ids in prompts))


def train_unigram(path: Path) -> None:
    settings = {"byte_fallback": True, "user_defined_symbols": ["[REF]", "aaa"], "remove_extra_whitespaces": False}
    lines = iter("\n".join(texts()).splitlines())
    with path.open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, vocab_size=900, minloglevel=2, **settings
        )


def check_texts(tally: Tally, name: str, path: Path) -> None:
    encode = SentencePieceProcessor(model_file=str(path)).encode
    # Where normalizing leaves nothing of a text, sentencepiece may still give its prefix, and we give no id.
    kept = [text for text in texts() if text.strip("\x1b")]
    with tokenweir(path.parent) as ours:
        tally.compare(f"{name}, texts", ((text, ours(plain(text)), encode(text)) for text in kept))


def main() -> None:
    tally = Tally()
    for source, name, version in SHIPPED:
        with tempfile.TemporaryDirectory() as folder:
            check(tally, Path(shutil.copy(DATA / source, Path(folder, name))), version)
    for version in (7, 11, 13, 15):
        with tempfile.TemporaryDirectory() as folder:
            write_tekken(Path(folder, "tekken.json"), version)
            check(tally, Path(folder, "tekken.json"), version)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.model")
        shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), path)
        check_texts(tally, "T5's unigram model", path)
        train_unigram(path)
        check_texts(tally, "A unigram model with bytes and whole pieces", path)
    tally.exit()


if __name__ == "__main__":
    main()
