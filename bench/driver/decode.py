"""Token ids to events. This writes the samples; the `decode` crate checks and times each subject on them."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from . import corpus
from .corpus import Json
from .report import Cell
from .setup import BENCH, TARGET, build, encode, model_folder

OURS = ["tokenweir", "floor"]
SUBJECTS = [*OURS, "smg", "smg-legacy", "dynamo", "llm-tokenizer"]
# Short and long samples add up to the same stretch of text, so that their costs a token compare.
TOKENS = 100_000


def _sample(text: str, **expected: object) -> Json:
    return {"text": text, "ids": encode(text), **expected}


def _prose(_syntax: str, tokens: int) -> Iterator[Json]:
    return (_sample(text, content=text) for text in corpus.prose(tokens))


def _reasoning(_syntax: str, tokens: int) -> Iterator[Json]:
    for text in corpus.prose(tokens):
        yield _sample(f"<think>\n{text}\n</think>\n\nDone.", reasoning=text, content="Done.")


def _long_calls(syntax: str, tokens: int) -> Iterator[Json]:
    return (_call(syntax, "write_file", {"path": "src/app.py", "content": text}) for text in corpus.code(tokens))


def _short_calls(syntax: str, _tokens: int) -> Iterator[Json]:
    for limit in range(200):
        module = corpus.MODULES[limit % len(corpus.MODULES)]
        yield _call(syntax, "read_file", {"path": f"lib/{module}.py", "limit": limit})


def _call(syntax: str, name: str, arguments: Json) -> Json:
    if syntax == "json":
        body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    else:
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
        body = f"<function={name}>\n{parameters}</function>"
    return _sample(f"<tool_call>\n{body}\n</tool_call>", name=name, arguments=arguments)


@dataclass(frozen=True)
class Workload:
    samples: Callable[[str, int], Iterator[Json]]
    syntax: str = "json"
    tokens: int = 1_000
    stops: int = 0
    tools: int = 3

    def write(self, name: str) -> Path:
        """Writes the workload's file, unless it is newer than the code that makes it."""
        file = TARGET / "workloads" / f"{name}.json"
        if file.exists() and all(file.stat().st_mtime > code.stat().st_mtime for code in BENCH.glob("driver/*.py")):
            return file
        workload = {
            "name": name,
            "syntax": self.syntax,
            "per_request": self.samples is _short_calls,
            "stop": corpus.stops(self.stops),
            "tools": corpus.tools(self.tools),
            "samples": list(islice(self.samples(self.syntax, self.tokens), max(1, TOKENS // self.tokens))),
        }
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(workload))
        return file


WORKLOADS = {
    "prose": Workload(_prose),
    "prose-10k": Workload(_prose, tokens=10_000),
    "prose-4-stops": Workload(_prose, stops=4),
    "prose-40-stops": Workload(_prose, stops=40),
    "reasoning": Workload(_reasoning),
    "reasoning-4-stops": Workload(_reasoning, stops=4),
    **{
        f"{syntax}-{tokens // 1_000}k{suffix}": Workload(_long_calls, syntax, tokens, stops)
        for syntax in ["json", "xml"]
        for suffix, stops in [("", 0), ("-4-stops", 4)]
        for tokens in [1_000, 100_000]
    },
    "short-call": Workload(_short_calls),
    "short-call-4-stops": Workload(_short_calls, stops=4),
    "short-call-xml": Workload(_short_calls, "xml"),
    "short-call-xml-30-tools": Workload(_short_calls, "xml", tools=30),
}


def run(workloads: list[str], subjects: list[str], _rounds: int | None) -> Iterator[Cell]:
    binary = build("decode", *(f"--features={subject}" for subject in subjects if subject not in OURS))
    files = [WORKLOADS[name].write(name) for name in workloads]
    command: list[str | Path] = [binary, model_folder() / "tokenizer.json", ",".join(subjects), *files]
    for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines():
        yield Cell(**json.loads(line))
