"""What the checks share: texts, conversations, a server to ask for ids, and the tally."""

import json
import os
import random
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Tokenize = Callable[[Json], list[int]]

ROOT = Path(__file__).parents[2]
PIECES = [
    *["the", " the", " The", "THE", " Hello", "world", "'s", "'LL", " don't", "camelCase", "snake_case", "a", "aaaaa"],
    *["1", "12", "2024", "1234567", " 3.14", "½", ".", "...", "====", "-----", "()", " {", '":', "/", "</", "_", "\\"],
    *["\n", "\n\n", "\r\n", "\t", " ", "  ", "   ", "\u00a0", "\u3000", "\x1b"],
    *["é", "e\u0301", " Zürich", "привет", "中文", "龘", "こんにちは", "한국어", "مرحبا", "हिन्दी", "𓀀"],
    *["🦀", " 😀", "👩\u200d👩\u200d👧", "🇳🇴", "❤\ufe0f", "▁", "<0x41>", "[REF]"],
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": "Today's weather, in °C.",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        },
    },
    {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}},
]
ARGUMENTS = ['{"city":"Tromsø"}', "{}", '{"city": "a\\nb", "days": 3, "at": [1.5, null], "more": {"x": true}}']
ARGUMENTS += [json.dumps({"wei": 25 * 10**18 + 1, "at most": [2**256 - 1]})]
RESULTS = ["Sunny, 21°C", '{"degrees":21,"sky":"klår"}', "42", "[1, 2]", "", 'two\n"lines" ']
SAYINGS = ["Hi", "What is the weather in Tromsø?", " spaced  out ", "def f():\n    return 1\n", "🦀 中文"]


def texts() -> list[str]:
    """Prose, code, runs of spaces of every length up to 70, and random mixtures with emoji and other scripts."""
    chance = random.Random(1)
    mixtures = ["".join(chance.choices(PIECES, k=chance.randint(1, 24))) for _ in range(300)]
    runs = [pattern.format(" " * length) for length in range(1, 71) for pattern in ("a{}b", "{}", "x\n{}y")]
    files = [(ROOT / name).read_text(encoding="utf-8") for name in ("LICENSE", "crates/tokenweir-core/src/tape.rs")]
    return [*files, *mixtures, *runs]


def conversations(count: int, *, calls: int, text_with_calls: bool, reasoning: bool) -> Iterator[Json]:
    """Requests of up to three turns of the user, each answered after up to two rounds of up to `calls` calls."""
    chance = random.Random(1)

    def say(role: str) -> Json:
        parts = [{"type": "text", "text": text} for text in chance.sample(SAYINGS, 2)]
        return {"role": role, "content": parts if chance.random() < 0.2 else chance.choice(SAYINGS)}

    def thought() -> Json:
        return {"reasoning_content": chance.choice(SAYINGS)} if reasoning else {}

    def round_of_calls() -> list[Json]:
        ids = [f"{chance.randrange(16**9):09x}" for _ in range(chance.randint(1, calls))]
        functions = [{"name": "get_weather", "arguments": chance.choice(ARGUMENTS)} for _ in ids]
        made = [{"id": id, "type": "function", "function": f} for id, f in zip(ids, functions, strict=True)]
        text = chance.choice([None, "One moment. "]) if text_with_calls else None
        results = [
            {"role": "tool", "tool_call_id": id, "name": "get_weather", "content": chance.choice(RESULTS)} for id in ids
        ]
        return [{"role": "assistant", "content": text, "tool_calls": made, **thought()}, *results]

    for _ in range(count):
        has_tools = calls > 0 and chance.random() < 0.7
        messages = [say("system")] if chance.random() < 0.5 else []
        for turns_left in reversed(range(chance.randint(1, 3))):
            messages += [say("user") for _ in range(chance.choice([1, 1, 1, 2]))]
            for _ in range(chance.randint(0, 2) if has_tools else 0):
                messages += round_of_calls()
            if turns_left:
                messages.append(say("assistant") | thought())
        yield {"messages": messages} | ({"tools": TOOLS} if has_tools else {})


def with_late_system(request: Json) -> Json:
    """The request with a system message and a user's message after its first one of the user."""
    messages = request["messages"]
    place = [message["role"] for message in messages].index("user") + 1
    late = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go on."}]
    return request | {"messages": messages[:place] + late + messages[place:]}


def post(url: str, body: Json) -> Json:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


@contextmanager
def tokenweir(model: Path) -> Iterator[Tokenize]:
    """The /tokenize of a server of this model, which has no workers."""
    with tempfile.NamedTemporaryFile() as no_workers:
        flags = ["--port", "0", "--store", "none", "--log", "error", "--engines-file", no_workers.name]
        command = [os.environ["TOKENWEIR_PROGRAM"], "serve", str(model), "--served-model-name", "m", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                yield lambda body: post(f"{url}/tokenize", {"model": "m"} | body)["tokens"]
            finally:
                server.kill()


def plain(text: str) -> Json:
    return {"prompt": text, "add_special_tokens": False}


class Tally:
    def __init__(self) -> None:
        self.failures = 0

    def compare(self, name: str, cases: Iterable[tuple[Any, list[int], list[int]]]) -> None:
        """Each case is an input, our ids and the reference's."""
        cases = list(cases)
        differing = [case for case in cases if case[1] != case[2]]
        print(f"{name}: {len(cases) - len(differing)} of {len(cases)} equal", flush=True)
        if differing:
            shortest, ours, theirs = min(differing, key=lambda case: len(case[2]))
            print(f"  {shortest!r}\n  ours:   {ours}\n  theirs: {theirs}")
        self.failures += len(differing) + (not cases)

    def exit(self) -> None:
        sys.exit(1 if self.failures else 0)
