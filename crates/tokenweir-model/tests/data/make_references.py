"""Writes what transformers makes of the tests' inputs. Run it, with transformers installed, after changing them.

- jinja.jsonl: each snippet's `expect`, rendered with the variables on the file's first line.
- prompt_ids.jsonl: each request's `ids` on its `model`.
"""

import copy
import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

HERE = Path(__file__).parent
Case = dict[str, Any]


def read(name: str) -> list[Case]:
    with (HERE / name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write(name: str, cases: list[Case]) -> None:
    lines = (json.dumps(case, ensure_ascii=False, separators=(",", ":")) + "\n" for case in cases)
    (HERE / name).write_text("".join(lines), encoding="utf-8")


def render(source: str, variables: Case) -> str:
    rendered, _ = render_jinja_template([[]], chat_template=source, **variables)
    return rendered[0]


def prompt_ids(model: str, request: Case) -> Any:
    messages = copy.deepcopy(request["messages"])
    for message in messages:
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    continued = request.get("continue_final_message", False)
    return AutoTokenizer.from_pretrained(model).apply_chat_template(
        messages,
        tools=request.get("tools"),
        add_generation_prompt=not continued,
        continue_final_message=continued,
        return_dict=False,
    )


def main() -> None:
    variables, *snippets = read("jinja.jsonl")
    write("jinja.jsonl", [variables, *({**case, "expect": render(case["source"], variables)} for case in snippets)])
    requests = read("prompt_ids.jsonl")
    write("prompt_ids.jsonl", [{**case, "ids": prompt_ids(case["model"], case["request"])} for case in requests])


if __name__ == "__main__":
    main()
