#!/usr/bin/env python3
"""Measure inference: rename every marker in some chat templates, so that no built-in format fits, and parse cases.

Each case is a line of JSON with `id`, `template` (a path from the case file), `text`, `expect`, and whatever else
`tokenweir parse --jsonl` takes. A template's markers are taken from its source and from its cases.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

Case = dict[str, Any]

# What a whole marker becomes, given made-up words. `same` keeps its punctuation.
LOOKS = {
    "same": "",
    "pipes": "<|{}|>",
    "square": "[{}]",
    "unicode": "⟦{}⟧",
    "signs": "@@{}@@",
}
WHOLE = r"\]<\]minimax\[>\[|\[e~\[|\]~!?b[\[\]]|>>>|<\|\"\|>|〈\|\w+\|〉|<[^<>\s\"=]+>|\[/?[A-Z_]{3,}\]"
TAG_START = r"<[^<>\s\"=\[]+(?=[ =])"
JSON_KEY = r"\"(?:name|arguments|parameters|args|tool_name)\":"
MARKER = re.compile(f"(?P<whole>{WHOLE})|{TAG_START}|{JSON_KEY}")
WORD = re.compile(r"[^\W\d_]+")


class Renaming:
    """New spellings for the markers of one template."""

    def __init__(self, source: str, cases: list[Case], look: str, seed: str) -> None:
        rng = random.Random(seed)
        self.words: dict[str, str] = defaultdict(
            lambda: "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3))
        )
        said = json.dumps([list(case["expect"].values()) for case in cases], ensure_ascii=False)
        texts = [case.get("prompt", "") + case["text"] for case in cases]
        texts += [token for case in cases for token in case.get("special_tokens", {}).values()]
        texts += [match[0] for match in re.finditer(WHOLE, source) if not re.search(r"[{}'+~%\\]", match[0])]
        found = {match[0]: bool(match["whole"]) for text in texts for match in MARKER.finditer(text)}
        self.markers = {}
        for marker, is_whole in sorted(found.items(), key=lambda item: (-len(item[0]), item[0])):
            name = marker.strip("</>")
            is_data = marker[0] == "<" and (marker in said or f'"{name}":' in said and name != "name")
            if not is_data:
                closes_tag = f"<{name}" in found
                self.markers[marker] = self.respell(marker, LOOKS[look] if is_whole and not closes_tag else "")
        self.pattern = re.compile("|".join(map(re.escape, self.markers)) or "(?!)")

    def respell(self, marker: str, look: str) -> str:
        if not WORD.search(marker):
            return (look or "<{}>").format(self.words[marker])
        if not look:
            return WORD.sub(lambda word: self.words[word[0]], marker)
        slash = "/" if "/" in marker else ""
        return look.format(slash + self.words[marker.replace("/", "")])

    def text(self, text: str) -> str:
        return self.pattern.sub(lambda marker: self.markers[marker[0]], text)

    def template(self, source: str) -> str:
        """Markers that the template puts together from pieces, and JSON keys, are renamed in what it renders."""
        source = self.pattern.sub(lambda m: m[0] if m[0][0] == '"' else self.markers[m[0]], source.removesuffix("\n"))
        # An old marker is spelled in two halves, or the source would still give it away.
        filters = "".join(f" | replace('{old[:2]}' ~ '{old[2:]}', '{new}')" for old, new in self.markers.items())
        return "{% set rendered %}" + source + "{{ '' }}{% endset %}{{ rendered" + filters + " }}"

    def case(self, case: Case, template: Path) -> Case:
        return {
            **case,
            "template": str(template),
            "special_tokens": {name: self.text(token) for name, token in case.get("special_tokens", {}).items()},
            "prompt": self.text(case.get("prompt", "")),
            "text": self.text(case["text"]),
        }


def renamed(cases: dict[Path, list[Case]], look: str, seed: int, folder: Path) -> list[Case]:
    result = []
    for number, (path, own) in enumerate(cases.items()):
        source = path.read_text(encoding="utf-8-sig")
        renaming = Renaming(source, own, look, f"{seed}/{look}/{path.name}")
        template = folder / f"{look}-{number}-{path.name}"
        template.write_text(renaming.template(source), encoding="utf-8")
        result += [renaming.case(case, template) for case in own]
    return result


def passes(case: Case, result: Case) -> bool:
    def text(value: str | None) -> str:
        return value or "" if case.get("exact") else "".join((value or "").split())

    def canonical(value: Any) -> str:
        return json.dumps(value, sort_keys=True)

    want = case["expect"]
    try:
        functions = [call["function"] for call in result.get("tool_calls") or []]
        calls = [(function["name"], canonical(json.loads(function["arguments"]))) for function in functions]
    except ValueError:
        return False
    return (
        "error" not in result
        and text(result.get("reasoning_content")) == text(want.get("reasoning"))
        and text(result.get("content")) == text(want.get("content"))
        and calls == [(call["name"], canonical(call.get("arguments", {}))) for call in want.get("tool_calls", [])]
        and want.get("finish_reason") in (None, result.get("finish_reason"))
    )


def failures(binary: str, cases: list[Case]) -> list[str]:
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    done = subprocess.run([binary, "parse", "--jsonl"], input=lines.encode(), stdout=subprocess.PIPE, check=False)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    return [case["id"] for case, result in zip(cases, results, strict=True) if not passes(case, result)]


def load(path: Path, templates: Path | None) -> dict[Path, list[Case]]:
    cases: dict[Path, list[Case]] = defaultdict(list)
    for line in path.read_text(encoding="utf-8-sig").split("\n"):
        if line.strip() and "template" in (case := json.loads(line)):
            template = templates / Path(case["template"]).name if templates else path.parent / case["template"]
            cases[template].append(case)
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", help="the tokenweir binary")
    parser.add_argument("cases", type=Path, help="a file of cases, one a line")
    parser.add_argument("--templates", type=Path, help="the folder of the templates, if not where the cases say")
    parser.add_argument("--look", choices=LOOKS, action="append", help="how the new markers look [default: each way]")
    parser.add_argument("--seed", type=int, default=0, help="picks the made-up words")
    parser.add_argument("--bar", type=float, default=90, help="the percentage under which a look fails the run")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the renamed templates and cases")
    args = parser.parse_args()
    cases = load(args.cases, args.templates)
    if not cases:
        sys.exit(f"{args.cases} has no case with a template")
    rates = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        for look in args.look or LOOKS:
            tried = renamed(cases, look, args.seed, folder)
            (folder / f"{look}.jsonl").write_text("".join(json.dumps(case) + "\n" for case in tried))
            failed = failures(args.binary, tried)
            rates.append(100 * (1 - len(failed) / len(tried)))
            print(f"{look}: {len(tried) - len(failed)} of {len(tried)} cases pass ({rates[-1]:.1f}%)")
            for name in failed:
                print(f"  FAIL {name}")
    return 0 if min(rates) >= args.bar else 1


if __name__ == "__main__":
    sys.exit(main())
