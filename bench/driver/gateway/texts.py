"""What the client asks, and what the worker answers."""

import json
from functools import cache
from itertools import count, islice

from .. import corpus
from ..corpus import Json
from ..setup import encode, model_folder
from .worker import Script

# A call with its result, in a conversation.
STEP_TOKENS = 1_000
# They make each conversation new to every cache.
serials = count()


def prepare() -> None:
    """Reads the corpus, which would later keep the workers from answering health checks."""
    _steps(1)


def in_ascii(text: str) -> str:
    """Then no token is part of a character, which llama.cpp and the relay's worker would have to hold."""
    return text.encode("ascii", errors="ignore").decode()


@cache
def script(tokens: int, is_flood: bool = True) -> Script:
    text = in_ascii(next(corpus.prose(tokens + 100)))
    return Script(tuple(encode(text[text.index("\n") :].lstrip())[:tokens]), is_flood)


@cache
def greeting() -> bytes:
    return request([{"role": "user", "content": "Explain Python's assert statement."}], tool_count=2)


def request(messages: list[Json], tool_count: int) -> bytes:
    fields = {"model": str(model_folder()), "stream": True, "max_tokens": 100_000, "tools": tools(tool_count)}
    return json.dumps({**fields, "messages": messages}, ensure_ascii=False).encode()


@cache
def tools(tool_count: int) -> list[Json]:
    return [{"type": "function", "function": function} for function in corpus.tools(tool_count)]


def conversation(tokens: int) -> list[Json]:
    """An agent's history, with a call and its result for each thousand tokens. No message has been sent before."""
    serial = next(serials)
    messages: list[Json] = [
        {"role": "system", "content": f"You are coding agent {serial}."},
        {"role": "user", "content": f"Review the library for task {serial}."},
    ]
    for step, (remark, source) in enumerate(_steps(tokens // STEP_TOKENS)):
        arguments = json.dumps({"path": f"lib/part_{step}.py", "limit": 100})
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "read_file", "arguments": arguments}}
        messages.append({"role": "assistant", "content": f"Step {serial}.{step}: {remark}", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"# {serial}.{step}\n{source}"})
    return messages


@cache
def _steps(steps: int) -> list[tuple[str, str]]:
    return list(islice(zip(corpus.prose(150), corpus.code(800), strict=False), steps))
