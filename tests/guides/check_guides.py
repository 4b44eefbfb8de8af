"""Follows the guides as a reader would, and loads the TOML of the manual's other pages. pages.py has the conventions.

Run it from the repository's root, with tokenweir and all else that the guides use on the PATH: .ci/steps/guides does.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pages
from machine import Machine, Mismatch
from pages import Block, Command, File, Log

GUIDES = Path("docs/guides")


@dataclass
class Report:
    passed: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def follow(guides: list[Path], options: argparse.Namespace, report: Report) -> None:
    with tempfile.TemporaryDirectory() as home, closing(Machine(Path(home), options.real_vllm)) as machine:
        for path in options.have:
            (machine.home / path.name).symlink_to(path.absolute())
        for guide in guides:
            machine.begin_guide()
            follow_guide(guide, machine, options.agents, report)


def follow_guide(guide: Path, machine: Machine, with_agents: bool, report: Report) -> None:
    for block in pages.blocks(guide):
        if reason := block.why_not_run(with_agents):
            report.not_run.append(f"{block.place}: {reason}")
            continue
        try:
            for step in pages.steps(block):
                take(step, machine, numbers_vary="numbers vary" in block.comments)
        except (Mismatch, ValueError) as error:
            report.failed.append(f"{block.place}: the guide has\n{block.text}but {error}")
            return
        report.passed.append(block.place)


def take(step: Command | Log | File, machine: Machine, numbers_vary: bool) -> None:
    match step:
        case File(name, text, is_added):
            parse_settings(name, text)
            machine.save(name, text, is_added)
        case Log(lines):
            machine.wait_for_log(lambda log: pages.is_part_of(lines, log, numbers_vary))
        case Command(line, shown) if re.match(r"(vllm|tokenweir) serve\b", line) and not is_error(shown):
            machine.start(line)
            if shown:
                take(Log(shown), machine, numbers_vary)
        case Command(line, shown):
            status, output = machine.run(line)
            if (status != 0) != is_error(shown):
                raise Mismatch(f"`{line}` ended with status {status}:\n{output}")
            if shown is not None and not pages.is_all_of(shown, output, numbers_vary):
                raise Mismatch(f"`{line}` printed:\n{output}")


def is_error(shown: str | None) -> bool:
    return shown is not None and shown.startswith("error:")


def parse_settings(name: str, text: str) -> None:
    """An agent's settings are checked this far even where the agent is not run."""
    if name.endswith(".toml"):
        tomllib.loads(text)
    elif name.endswith(".json"):
        json.loads(text)


def load_toml(block: Block, report: Report) -> None:
    if "[[models]]" in block.text or "[[keys]]" in block.text:
        command = ["tokenweir", "check"]
    elif block.text.startswith("name ="):
        command = ["tokenweir", "inspect", "--format"]
    else:
        report.not_run.append(f"{block.place}: it is no whole configuration or format")
        return
    variables = {"PATH": os.environ["PATH"]} | dict.fromkeys(re.findall(r"\$\{(\w+)\}", block.text), "secret")
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(block.text)
        file.flush()
        done = subprocess.run([*command, file.name], env=variables, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        report.passed.append(block.place)
    else:
        report.failed.append(f"{block.place}: {done.stderr}")


def by_first_block(guides: list[Path]) -> list[list[Path]]:
    """Guides that begin by starting the same servers share them, since each start takes seconds."""
    groups = defaultdict(list)
    for guide in guides:
        groups[pages.blocks(guide)[0].text].append(guide)
    return sorted(groups.values(), key=len, reverse=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guides", nargs="*", type=Path, default=sorted(GUIDES.glob("*.md")))
    parser.add_argument("--have", type=Path, action="append", default=[], help="a file that the reader has at hand")
    parser.add_argument("--agents", action="store_true", help="run claude, codex and opencode too")
    parser.add_argument("--real-vllm", action="store_true", help="run the vllm on the PATH, and not a mock")
    options = parser.parse_args()

    report = Report()
    with ThreadPoolExecutor(1 if options.real_vllm else 2) as pool:
        list(pool.map(lambda guides: follow(guides, options, report), by_first_block(options.guides)))
    for page in [Path("README.md"), *sorted(Path("docs").rglob("*.md"))]:
        if page.parent != GUIDES:
            for block in pages.blocks(page):
                if block.language == "toml":
                    load_toml(block, report)

    for line in sorted(report.not_run):
        print("not run:", line)
    for failure in report.failed:
        print("\nFAILED:", failure)
    print(f"{len(report.passed)} blocks passed, {len(report.failed)} failed, and {len(report.not_run)} were not run")
    return 1 if report.failed or not report.passed else 0


if __name__ == "__main__":
    sys.exit(main())
