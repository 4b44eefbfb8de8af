"""Stand-ins for the engines that send server-sent events. Each event has an HTTP chunk of its own."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import lru_cache

from ..corpus import Json
from ..loopback import read_request, serve
from ..setup import encode, tokenizer
from .worker import CONTEXT_LENGTH, KEPT_SCRIPTS, REQUEST_ID, Script, Worker

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Dialect:
    route: str
    prompt_field: str
    events: Callable[[Ids], Iterator[Json]]


def _vllm(ids: Ids) -> Iterator[Json]:
    def event(tokens: list[int], reason: str | None) -> Json:
        choice = {"index": 0, "logprobs": None, "finish_reason": reason, "stop_reason": None, "token_ids": tokens}
        return {"request_id": f"generate-tokens-{REQUEST_ID}", "choices": [choice], "usage": None}

    yield from (event([token], None) for token in ids)
    yield event([], "stop")


def _sglang(ids: Ids) -> Iterator[Json]:
    def event(tokens: list[int], count: int, reason: Json | None) -> Json:
        counts = {"prompt_tokens": 100, "completion_tokens": count, "cached_tokens": 0}
        meta = {"id": REQUEST_ID, "finish_reason": reason, "weight_version": "default", **counts}
        return {"text": tokenizer().decode(tokens), "output_ids": tokens, "meta_info": meta}

    yield from (event([token], count, None) for count, token in enumerate(ids, 1))
    yield event([], len(ids), {"type": "stop"})


def _llama_cpp(ids: Ids) -> Iterator[Json]:
    def event(tokens: list[int], count: int, **end: object) -> Json:
        rates = {"n": count, "ms": 20.125 * count, "per_token_ms": 20.125, "per_second": 49.689440993788814}
        timings = {f"{phase}_{name}": value for phase in ["prompt", "predicted"] for name, value in rates.items()}
        counts = {"tokens_predicted": count, "tokens_evaluated": 100, "timings": {"cache_n": 0, **timings}}
        return {"index": 0, "content": tokenizer().decode(tokens), "tokens": tokens, "stop": False, **counts, **end}

    yield from (event([token], count) for count, token in enumerate(ids, 1))
    yield event([], len(ids), stop=True, stop_type="eos")


def _chat(ids: Ids) -> Iterator[Json]:
    def event(delta: Json, reason: str | None) -> Json:
        head = {"id": f"chatcmpl-{REQUEST_ID}", "object": "chat.completion.chunk", "created": 1 << 30, "model": "bench"}
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    opener = tokenizer().token_to_id("<tool_call>")
    call_start = ids.index(opener) if opener in ids else len(ids)
    yield from (event({"content": tokenizer().decode([token])}, None) for token in ids[:call_start])
    yield from (event({"tool_calls": [delta]}, None) for delta in _call_deltas(ids[call_start:]))
    yield event({}, "tool_calls" if opener in ids else "stop")


def _call_deltas(ids: Ids) -> Iterator[Json]:
    if not ids:
        return
    text = tokenizer().decode(list(ids))
    call = json.loads(text[text.index("{") : text.rindex("}") + 1])
    yield {"index": 0, "id": f"call_{REQUEST_ID[:24]}", "type": "function", "function": {"name": call["name"]}}
    for token in encode(json.dumps(call["arguments"])):
        yield {"index": 0, "function": {"arguments": tokenizer().decode([token])}}


DIALECTS = {
    "vllm": Dialect("/inference/v1/generate", "token_ids", _vllm),
    "sglang": Dialect("/generate", "input_ids", _sglang),
    "llama.cpp": Dialect("/completion", "prompt", _llama_cpp),
}
# What a client expects in the end, for the relay to pass on.
CHAT = Dialect("/v1/chat/completions", "messages", _chat)

FACTS = {
    "/health": {},
    "/v1/models": {"data": [{"id": "bench", "max_model_len": CONTEXT_LENGTH}]},
    "/props": {"default_generation_settings": {"n_ctx": CONTEXT_LENGTH}},
}


class HttpWorker(Worker):
    def __init__(self, dialect: Dialect) -> None:
        super().__init__()
        self.dialect = dialect

    def running(self) -> AbstractAsyncContextManager[str]:
        return serve(self._converse)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while True:
            path, body = await read_request(reader)
            if path == self.dialect.route and body == b"{}":
                # A gateway may send this, to learn that the route is there.
                writer.write(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
            elif path == self.dialect.route:
                self.calls.put_nowait(Exchange(self.dialect, body, writer))
            else:
                status, fact = "200 OK" if path in FACTS else "404 Not Found", json.dumps(FACTS.get(path))
                writer.write(f"HTTP/1.1 {status}\r\ncontent-length: {len(fact)}\r\n\r\n{fact}".encode())


@dataclass
class Exchange:
    dialect: Dialect
    request: bytes
    writer: asyncio.StreamWriter

    def prompt(self) -> list[int]:
        ids: list[int] = json.loads(self.request)[self.dialect.prompt_field]
        return ids

    async def play(self, script: Script) -> AsyncIterator[None]:
        self.writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        for write in _writes(self.dialect, script):
            self.writer.write(write)
            await self.writer.drain()
            yield


@lru_cache(KEPT_SCRIPTS)
def _writes(dialect: Dialect, script: Script) -> list[bytes]:
    events = (f"data: {json.dumps(event, separators=(',', ':'))}\n\n" for event in dialect.events(script.ids))
    chunks = [f"{len(event):x}\r\n{event}\r\n".encode() for event in events]
    chunks[-1] += b"0\r\n\r\n"
    return [b"".join(write) for write in script.writes(chunks)]
