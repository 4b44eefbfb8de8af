"""Reads the steps of a guide from its Markdown.

| Block | Step |
| --- | --- |
| `console` | Commands after `$ `, each with its output. A command goes on for as many lines as bash needs. |
| `sh` | Commands whose output is not shown |
| `log` | Lines that tokenweir must have logged |
| Any other, after a sentence that ends "as `FILE`:" | A file to save, or with "to `FILE`:" to add to |

In output, `…` stands for the rest of a line or, alone, for any lines. These comments may stand above a block:
`<!-- not run: REASON -->`, `<!-- needs an agent -->` and `<!-- numbers vary -->`.
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BLOCK = re.compile(
    r"^(?P<comments>(?:<!-- [^\n]* -->\n)*)```(?P<language>\w*)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL
)
FILE = re.compile(r"\b(?P<how>as|to)\s`(?P<name>[^`]+)`:\s*\Z")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    comments: list[str]
    prose_before: str

    def why_not_run(self, with_agents: bool) -> str | None:
        for comment in self.comments:
            if comment.startswith("not run: "):
                return comment.removeprefix("not run: ")
        if "needs an agent" in self.comments and not with_agents:
            return "it needs a coding agent, and so --agents"
        return None


@dataclass(frozen=True)
class Command:
    line: str
    output: str | None


@dataclass(frozen=True)
class Log:
    lines: str


@dataclass(frozen=True)
class File:
    name: str
    text: str
    is_added: bool


def blocks(page: Path) -> list[Block]:
    markdown = page.read_text()
    found = []
    for match in BLOCK.finditer(markdown):
        before = markdown[: match.start()]
        line = before.count("\n") + 1
        comments = re.findall(r"<!-- (.*) -->", match["comments"])
        found.append(Block(f"{page}:{line}", match["language"], match["text"], comments, before))
    if markdown.count("```") != 2 * len(found):
        raise ValueError(f"{page} has a code block that is indented or not closed")
    return found


def steps(block: Block) -> Iterator[Command | Log | File]:
    if block.language == "console":
        for entry in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            yield Command(*split_off_command(entry))
    elif block.language == "sh":
        rest = block.text
        while rest:
            line, rest = split_off_command(rest)
            yield Command(line, None)
    elif block.language == "log":
        yield Log(block.text)
    elif file := FILE.search(block.prose_before):
        yield File(file["name"], block.text, is_added=file["how"] == "to")
    else:
        raise ValueError("this block is no command, log or file: say why it is not run")


def split_off_command(text: str) -> tuple[str, str]:
    lines = text.splitlines(keepends=True)
    for count in range(1, len(lines) + 1):
        command = "".join(lines[:count]).rstrip()
        if not command.endswith("\\") and is_whole(command):
            return command, "".join(lines[count:])
    raise ValueError(f"this command does not end: {text}")


def is_whole(command: str) -> bool:
    return subprocess.run(["bash", "-n", "-c", command], capture_output=True, check=False).returncode == 0


def is_all_of(shown: str, output: str, numbers_vary: bool) -> bool:
    lines = (r"(?:.*\n)*" if line == "…" else pattern(line, numbers_vary) + "\n" for line in shown.splitlines())
    return re.fullmatch("".join(lines), tidy(output)) is not None


def is_part_of(shown: str, output: str, numbers_vary: bool) -> bool:
    """Whether each line is within a line of the output, in this order."""
    remaining = iter(tidy(output).splitlines())
    patterns = (pattern(line, numbers_vary) for line in shown.splitlines())
    return all(any(re.search(wanted, line) for line in remaining) for wanted in patterns)


def pattern(line: str, numbers_vary: bool) -> str:
    escaped = re.escape(line.rstrip()).replace(r"\ …\ ", r"\ (?:.*\ )?").replace("…", ".*")
    return with_any_numbers(escaped) if numbers_vary else escaped


def with_any_numbers(pattern: str) -> str:
    """Numbers that are shown as equal must still be equal."""
    seen = set()

    def group(number: re.Match[str]) -> str:
        name = f"number{number[0]}"
        if name in seen:
            return rf"(?P={name})(?!\d)"
        seen.add(name)
        return rf"(?P<{name}>\d+)"

    return re.sub(r"\d+", group, pattern)


def tidy(output: str) -> str:
    """The output as a reader sees it, without colours or spaces at the ends of lines."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", output)
    return "".join(line.rstrip() + "\n" for line in plain.splitlines())
