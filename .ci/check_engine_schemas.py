"""Judges our requests, and the mocks' messages, by the engines' own classes.

The engines are too heavy for CI. With a Python that can import `vllm`, `sglang` and `smg_grpc_proto`, run:

    ENGINE_SCHEMAS_PYTHON=python cargo test -p tokenweir-engine --test it_engine schemas -- --ignored --nocapture

That test records the exchanges, and gives their file to this script.
"""

import json
import sys
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

# What the test's "full" request asks for, under the names that the engines give the fields.
SETTINGS = {"temperature": 0.7, "top_p": 0.9, "top_k": 40, "min_p": 0.05}
PENALTIES = {"presence_penalty": 0.1, "frequency_penalty": -0.2, "repetition_penalty": 1.3}


def assert_kept(sent: Any, kept: Any, path: str = "") -> None:
    """A class ignores a key that it does not know, so look for each value in what it has kept."""
    if isinstance(sent, dict):
        for key, value in sent.items():
            if isinstance(kept, dict):
                assert_kept(value, kept[key if key in kept else int(key)], f"{path}.{key}")
            else:
                assert key not in (getattr(kept, "model_extra", None) or {}), f"{path}.{key} is unknown"
                assert_kept(value, getattr(kept, key), f"{path}.{key}")
    elif isinstance(sent, list):
        for index, (value, other) in enumerate(zip(sent, kept, strict=True)):
            assert_kept(value, other, f"{path}[{index}]")
    else:
        assert sent == kept or abs(sent - kept) < 1e-6, f"{path}: sent {sent!r}, kept {kept!r}"


def check_vllm(request_class: Any, event_class: Any, body: bytes, messages: list[bytes]) -> None:
    for cls, data in [(request_class, body), *((event_class, message) for message in messages)]:
        assert_kept(json.loads(data), cls.model_validate(json.loads(data)))


def sglang_types() -> ModuleType:
    """The one file is loaded by itself, since importing the package needs a GPU's libraries."""
    package = util.find_spec("sglang")
    assert package and package.origin
    spec = util.spec_from_file_location("api_types", Path(package.origin).parent / "api/v1/api_types.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def check_sglang(body: bytes, messages: list[bytes]) -> None:
    types = sglang_types()
    for cls, data in [(types.GenerateRequest, body), *((types.GenerateResponse, message) for message in messages)]:
        assert_kept(json.loads(data), cls.from_json_value(json.loads(data)).to_json_value())


def check_trtllm(body: bytes, messages: list[bytes], is_full: bool) -> None:
    proto = import_module("smg_grpc_proto").trtllm_service_pb2

    def parse(cls: Any, data: bytes) -> Any:
        message = cls.FromString(data)
        size = message.ByteSize()
        message.DiscardUnknownFields()
        assert message.ByteSize() == size, f"{cls.__name__} has a field of an unknown number or type"
        return message

    request = parse(proto.GenerateRequest, body)
    responses = [parse(proto.GenerateResponse, message) for message in messages]
    first = {"token_ids": [104], "prompt_tokens": 14, "completion_tokens": 1, "cached_tokens": 3}
    assert_kept({"request_id": request.request_id, "chunk": first}, responses[0])
    assert_kept({"output_token_ids": list(b"hi."), "completion_tokens": 3, "cached_tokens": 3}, responses[-1].complete)
    assert_kept({"tokenized": {"input_token_ids": list(b"Say something:")}, "streaming": True}, request)
    if is_full:
        assert_kept(SETTINGS | PENALTIES | {"seed": 42, "min_tokens": 1}, request.sampling_config)
        assert_kept({"max_tokens": 9, "stop_token_ids": [257, 258, 46], "output_config": {"logprobs": 2}}, request)
        assert request.include_stop_token_in_output and request.embedding_bias[97] == 1.5
        assert_kept({"finish_reason": "stop", "matched_token_id": 46}, responses[-1].complete)
        assert_kept({"token_id": 65, "logprob": -0.25}, responses[0].chunk.logprobs[0].top_logprobs[0])


def main(exchanges: str) -> None:
    generate = import_module("vllm.entrypoints.scale_out.token_in_token_out.protocol")
    completion = import_module("vllm.entrypoints.openai.completion.protocol")
    for exchange in json.loads(Path(exchanges).read_text()):
        body, messages = bytes(exchange["body"]), [bytes(message) for message in exchange["messages"]]
        match exchange["dialect"]:
            case "Vllm":
                check_vllm(generate.GenerateRequest, generate.GenerateTokensStreamResponse, body, messages)
            case "VllmStock":
                check_vllm(completion.CompletionRequest, completion.CompletionStreamResponse, body, messages)
            case "Sglang" | "SglangCumulative":
                check_sglang(body, messages)
            case "Trtllm":
                check_trtllm(body, messages, exchange["case"] == "full")
            case other:
                sys.exit(f"no schema for {other}")
        print(f"{exchange['dialect']}, {exchange['case']}: the request and {len(messages)} messages fit")


if __name__ == "__main__":
    main(sys.argv[1])
