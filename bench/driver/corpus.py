"""Real text for the workloads, from the Python installation: its language reference and its source code."""

import re
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from .setup import encode, tokenizer

Json = dict[str, Any]

MODULES = ["argparse", "difflib", "configparser", "pathlib", "shutil", "subprocess", "logging", "zipfile"]
# Like the stop strings of agent frameworks. None is in the text, but their first characters often are.
STOPS = ["\nObservation:", "\n\nHuman:", "<|user|>", "END_OF_ANSWER"]


def prose(tokens: int) -> Iterator[str]:
    """Endless passages of Markdown, each of about this many tokens."""
    return _passages(_prose_ids(), tokens)


def code(tokens: int) -> Iterator[str]:
    """Endless passages of Python, each of about this many tokens."""
    return _passages(_code_ids(), tokens)


def stops(count: int) -> list[str]:
    return [f"{stop}{index // len(STOPS) or ''}" for index, stop in enumerate(islice(cycle(STOPS), count))]


def tools(count: int) -> list[Json]:
    """`write_file` and `read_file`, and others of their size."""
    names = ["write_file", "read_file", *(f"tool_{index}" for index in range(2, count))]
    return [_tool(name, description) for name, description in zip(names, prose(60), strict=False)]


def _tool(name: str, description: str) -> Json:
    properties = {
        "path": {"type": "string", "description": "The file's path, from the root of the repository."},
        "content": {"type": "string", "description": "The whole text of the file."},
        "limit": {"type": "integer", "description": "The most lines to return."},
        "mode": {"type": "string", "enum": ["create", "append", "replace"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": name, "description": description, "parameters": parameters}


def _passages(ids: list[int], tokens: int) -> Iterator[str]:
    endless = cycle(ids)
    while True:
        yield tokenizer().decode(list(islice(endless, tokens))).strip("\ufffd \n")


@cache
def _prose_ids() -> list[int]:
    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.strip().split("\n\n"))
    return encode("\n\n".join(map(_markdown, dict.fromkeys(paragraphs))))


def _markdown(paragraph: str) -> str:
    if heading := re.fullmatch(r"(.+)\n[-=*~]+", paragraph.strip()):
        return f"## {heading[1]}"
    if re.match(r"\s*(>>>|def |class |\+--)", paragraph) or "::=" in paragraph:
        return f"```\n{textwrap.dedent(paragraph)}\n```"
    return re.sub(r'"([^"]+)"', r"`\1`", " ".join(paragraph.split()))


@cache
def _code_ids() -> list[int]:
    library = Path(sysconfig.get_path("stdlib"))
    files = (file for module in MODULES for file in [*library.glob(f"{module}.py"), *library.glob(f"{module}/*.py")])
    return encode("\n".join(file.read_text(encoding="utf-8") for file in sorted(files)))
