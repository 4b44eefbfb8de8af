#!/usr/bin/env python3
"""Writes seeds to corpus/TARGET and a dictionary to corpus/TARGET.dict, from the project's own formats and tests."""

import hashlib
import json
import random
import re
import struct
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CRATES = HERE.parent / "crates"
FORMAT_FILES = [path.read_text() for path in sorted(CRATES.glob("tokenweir-core/formats/*.toml"))]
FORMATS = [tomllib.loads(source) for source in FORMAT_FILES]
CASES = [
    case
    for path in sorted(CRATES.glob("tokenweir-core/tests/cases/*"))
    for case in tomllib.loads(path.read_text())["case"]
]


def texts(*patterns: str) -> list[str]:
    return [path.read_text() for pattern in patterns for path in sorted(CRATES.glob(pattern))]


def words(*patterns: str) -> set[str]:
    """The short string literals and the field names in Rust files."""
    found = (re.findall(r'"([\w$#/.-]{2,32})"|^ +(\w+): ', text, re.MULTILINE) for text in texts(*patterns))
    return {literal or field for matches in found for literal, field in matches}


def markers() -> set[str]:
    return {marker for source in FORMAT_FILES for marker in re.findall(r"<[^<>\n]+>|\[/?[A-Z_]+\]|\{\w+\}", source)}


def outputs() -> Iterator[bytes]:
    for case in CASES:
        index = next(i for i, file in enumerate(FORMATS) if case["format"] in [file["name"], *file.get("aliases", [])])
        switches = case.get("no_tools", 0) | case.get("json_answer", 0) << 1
        for specials in 0, 1:
            head = bytes([index, switches, case.get("cut_off", 0) | specials << 6, 0, 0, 2, 4])
            yield head + f"{case['text']}\0{case.get('prompt', '')}".encode()


def format_files() -> Iterator[str]:
    examples = {case["format"]: case["text"] for case in reversed(CASES)}
    for file in FORMATS:
        yield json.dumps([file | {"aliases": []}, examples.get(file["name"], "")], ensure_ascii=False)
    yield from FORMAT_FILES[::10]


def turns() -> Iterator[str]:
    """For each way to write calls, an assistant's turn in the shorthand of the detection tests."""

    def first(table: dict[str, Any], key: str, default: str) -> str:
        patterns = table.get(key, default)
        return patterns if isinstance(patterns, str) else patterns[0]

    for file in FORMATS:
        for calls in file.get("calls", []):
            arguments = f"EACH{first(calls, 'argument', '')}DONE" if "argument" in calls else "JSON"
            call = first(calls, "wrapper", "{call}").replace("{call}", first(calls, "call", ""))
            call = first(calls, "message", "{call}").replace("{call}", call).replace("{arguments}", arguments)
            section = first(calls, "section", "{calls}").replace("{calls}", f"LOOP{call}DONE")
            reasoning = first(file, "reasoning", "").replace("{text}", "{{ m.reasoning_content }}")
            turn = f"#{reasoning}{first(file, 'content', '{text}')}SOME{section}END"
            for hole, word in {"text": "TEXT", "name": "NAME", "key": "KEY", "value": "RAW", "suffix": ""}.items():
                turn = turn.replace(f"{{{hole}}}", word)
            yield turn


def test_objects(*patterns: str) -> Iterator[dict[str, Any]]:
    """The objects in the `json!` literals of tests, with a schema in the place of each variable."""
    for text in texts(*patterns):
        text = re.sub(r",(\s*[\]}])", r"\1", re.sub(r'(?<=": )(?!true|false|null)[a-z_]+(\(\))?(?=[,}])', "{}", text))
        for start in re.finditer(r"json!\((?=\{)", text):
            try:
                yield json.JSONDecoder().raw_decode(text, start.end())[0]
            except json.JSONDecodeError:
                continue


def requests(least: dict[str, Any], tool: dict[str, Any], force: Any) -> Iterator[str]:
    """Each request of the API tests, and each schema of the grammar tests as that of a forced tool."""
    for number, fields in enumerate(test_objects("tokenweir-api/tests/it/*.rs")):
        yield json.dumps(least | {"tools": [tool], "stream": number % 2 == 0} | fields)
    for schema in test_objects("tokenweir-grammar/tests/it/*.rs"):
        body = json.dumps(least | {"tools": [tool], "tool_choice": force})
        yield body.replace(json.dumps(SCHEMA), json.dumps({"type": "object", "properties": {"a": schema}}))


def socket_sessions() -> Iterator[str]:
    first = {"type": "response.create", "input": "Hi", "store": False, "tools": [{"type": "function", "name": "f"}]}
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Sunny"}
    second = first | {"previous_response_id": "last", "stream_id": "a"}
    text = json.dumps(first)
    yield json.dumps([first, second, second | {"input": [result]}, second])
    yield json.dumps([first | {"generate": False}, second | {"generate": False}, {"type": "response.steer"}, second])
    yield json.dumps([[0x01, text[:9]], [0x89, "ping"], [0x00, text[9:20]], [0x8A, ""], [0x80, text[20:]]])
    yield json.dumps([[0x82, first], [0x01, "\xc3"], [0x80, "\xa9"], [0x88, "\x03\xe8bye"]])
    for fields in test_objects("tokenweir-api/tests/it/responses*.rs", "tokenweir/tests/it/websocket.rs"):
        yield json.dumps([first | fields, second])


def replies() -> Iterator[bytes]:
    def events(engine: int, *messages: Any) -> bytes:
        return json.dumps([[engine, 8, 5], messages]).encode()

    def field(number: int, body: bytes) -> bytes:
        return bytes([number << 3 | 2, len(body)]) + body

    by_id = {"content": [{"logprob": -1, "top_logprobs": [{"token_id": 4, "logprob": -0.5}]}]}
    by_name = {"token_logprobs": [-1], "top_logprobs": [{"token_id:4": -0.5, "token_id:5": None}]}
    last = {"choices": [{"token_ids": [6, 7], "finish_reason": "stop", "stop_reason": 7}]}
    for logprobs in by_id, by_name:
        usage = {"usage": {"prompt_tokens_details": {"cached_tokens": 2}}}
        yield events(0, {"choices": [{"token_ids": [5], "logprobs": logprobs}]}, last, usage)

    meta = {"output_token_logprobs": [[-1, 5, None]], "output_top_logprobs": [[[-0.5, 4, None]]], "cached_tokens": 2}
    for reason in {"type": "stop", "matched": 9}, {"type": "abort", "message": "No", "status_code": 400}:
        end = {"output_ids": [5, 6], "meta_info": {"completion_tokens": 3, "finish_reason": reason}}
        yield events(1, {"output_ids": [5], "meta_info": meta | {"completion_tokens": 1}}, end)

    yield b'\0\x08\5: ping\r\nevent: x\ndata: {"choices": [{"token_ids": [5]}]}\r\n\r\ndata: [DONE]\n\n'

    logprob = b"\x15\0\0\x80\xbf"
    chunk = field(2, field(1, b"\5") + b"\x28\2" + field(6, logprob + field(3, b"\x08\4" + logprob)))
    complete = field(3, field(1, b"\5\6") + field(3, b"stop") + b"\x68\x09")
    yield bytes([2, 8, 5, len(chunk), *chunk, len(complete), *complete])

    token = {"tokens": [5], "content": "é", "tokens_predicted": 2, "timings": {"cache_n": 2}}
    position = {"logprob": -1, "top_logprobs": [{"id": 4, "logprob": -0.5}]}
    yield events(3, token | {"completion_probabilities": [position]}, {"stop": True, "stop_type": "eos"})
    for engine in 0, 1, 3:
        yield events(engine, {"error": {"code": 500, "message": "Failed to parse input", "type": "server_error"}})


def write(target: str, seeds: Iterable[str | bytes], dictionary: Iterable[str]) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        data = seed.encode() if isinstance(seed, str) else seed
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()[:64]) for word in sorted(dictionary))
    folder.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in escaped))


SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


def gguf_value(value: Any) -> tuple[int, bytes]:
    """The number of a value's type, and its bytes."""
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    return (6, struct.pack("<f", value)) if isinstance(value, float) else (4, struct.pack("<I", value))


def gguf_files() -> Iterator[bytes]:
    for model, pre, space in [("llama", "default", "▁"), ("gemma4", "gemma4", "▁"), ("gpt2", "qwen2", "Ġ")]:
        tokenizer = {"model": model, "pre": pre, "bos_token_id": 1, "eos_token_id": 2, "merges": ["a b", f"{space} a"]}
        tokenizer["tokens"] = ["<unk>", "<s>", "</s>", "<x>", "<0x0A>", space, "a", "b", "ab", f"{space}a"]
        tokenizer |= {"token_type": [2, 3, 3, 4, 6, 1, 1, 1, 1, 1], "scores": [-float(id) for id in range(10)]}
        keys = {f"tokenizer.ggml.{name}": value for name, value in tokenizer.items()}
        keys |= {"general.architecture": "a", "a.context_length": 64, "tokenizer.chat_template": "{{ messages }}"}
        file = b"GGUF" + struct.pack("<IQQ", 3, 1, len(keys))
        for key, value in keys.items():
            kind, data = gguf_value(value)
            file += gguf_value(key)[1] + struct.pack("<I", kind) + data
        yield file + gguf_value("weights")[1] + struct.pack("<IQIQ", 1, 4, 0, 0) + bytes(48)


def main() -> None:
    write("decoder", outputs(), ["<![CDATA[", "]]>", "\\ud83e", "\\udda9", "'''", "\\x41", "1e9", "None", "stay"])
    write("format", format_files(), markers() | words("tokenweir-core/src/format/spec/mod.rs"))
    shorthand = words("tokenweir-model/tests/it/shorthand.rs")
    write("inference", [*turns(), *texts("tokenweir-model/tests/data/templates/*")], markers() | shorthand)

    fields = words("tokenweir-api/src/**/*.rs", "tokenweir-grammar/src/schema/*.rs")
    said = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
    function = {"name": "f", "parameters": SCHEMA, "strict": True}
    write("chat", requests(said, {"type": "function", "function": function}, "required"), fields)
    write("responses", requests({"input": "Hi"}, {"type": "function"} | function, "required"), fields)
    write("messages", requests(said, {"name": "f", "input_schema": SCHEMA, "strict": True}, {"type": "any"}), fields)
    write("websocket", socket_sessions(), fields | words("tokenweir/src/server/routes/responses/socket.rs") | {"last"})

    draw = random.Random(0)
    write(
        "histories", (draw.randbytes(size) for size in range(10, 600, 5)), ["\ufdd0", "\ufdd1", "\\u003c", "{{", "call"]
    )

    fields = words("tokenweir-engine/src/protocol/**/*.rs", "tokenweir-engine/src/transport/errors.rs")
    write("engine", replies(), fields | {"data: ", "\r\n", "[DONE]", "null", "4294967295", "1e38", str(2**64 - 1)})

    write("gguf", gguf_files(), words("tokenweir-model/src/*/gguf/*.rs"))

    keys = ['names = ["a", "${B}"]\npriority = -1', "port = 0x50\nenforce-calls = true", "format = '$${json}'"]
    keys.append("default_chat_template_kwargs = { a = [1.5, '${C}'], b.c = 2020-01-01 }")
    write("config", [f"model = 'm'\n{more}\n" for more in keys], words("../fuzz/fuzz_targets/config.rs") | {"${"})


if __name__ == "__main__":
    main()
