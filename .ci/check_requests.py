"""Sends each request of a file to the program, and checks what reaches the engine.

usage: check_requests.py REQUESTS.jsonl TEMPLATES_FOLDER

A line has `route`, `template`, `body`, the texts that the prompt must have (`prompt_has`), and perhaps its end
(`prompt_ends`). TOKENWEIR_PROGRAM names the program, and PYTHONPATH has `tests/sdks`.
"""

import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from rig import Engine, serve


def fault(case: dict[str, Any], url: str, engine: Engine) -> str | None:
    body = json.dumps(case["body"]).encode()
    request = urllib.request.Request(url + case["route"], body, {"Content-Type": "application/json"})
    try:
        urllib.request.urlopen(request).close()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode()}"
    prompt = engine.prompts[-1]
    if missing := [text for text in case["prompt_has"] if text not in prompt]:
        return f"the prompt lacks {missing}"
    return None if prompt.endswith(case.get("prompt_ends", "")) else f"the prompt ends {prompt[-80:]!r}"


def main() -> None:
    requests, templates = map(Path, sys.argv[1:])
    cases = [json.loads(line) for line in requests.read_text(encoding="utf-8").splitlines()]
    failed = 0
    for template in sorted({case["template"] for case in cases}):
        with serve(None, "--chat-template", str(templates / template)) as (url, engine):
            engine.play("Done.")
            for case in cases:
                if case["template"] == template and (why := fault(case, url, engine)):
                    failed += 1
                    print(f"FAIL {case['id']}: {why}")
    print(f"{len(cases) - failed} passed, {failed} failed")
    sys.exit(1 if failed or not cases else 0)


if __name__ == "__main__":
    main()
