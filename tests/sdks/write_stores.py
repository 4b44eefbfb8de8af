"""Has a release fill an SQLite and a PostgreSQL store, and saves both with its answers, for the tests of upgrades.

TOKENWEIR_PROGRAM=RELEASED_PROGRAM .ci/postgres python tests/sdks/write_stores.py FOLDER
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import openai
from clients import FUNCTION, QUESTION
from rig import Engine, Step, serve

KEY = "first-release"
END = "<|im_end|>"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
ODD_TEXT = "nul \0 marks \1\2\20 é 🦭 '); --"


def fill(sdk: openai.OpenAI, engine: Engine) -> list[str]:
    """Makes responses of every kind, and gives the paths that can be read."""
    create: Any = sdk.responses.create
    settings = {"model": "tiny", "instructions": "Be brief. " * 60, "tools": [{"type": "function", **FUNCTION}]}
    odd = ODD_TEXT + " data:image/png;base64," + "A" * 1100
    engine.play(ODD_TEXT + END)
    made = [create(**settings, input=odd, metadata={"k": ODD_TEXT}, temperature=0.5)]

    engine.play(f"<think>\nHm.\n</think>\n\n{CALL}{END}")
    deleted = create(**settings, input=QUESTION)
    engine.play(f"It is sunny.{END}")
    result = {"type": "function_call_output", "call_id": deleted.output[-1].call_id, "output": "Sunny."}
    made.append(create(**settings, input=[result], previous_response_id=deleted.id))
    sdk.responses.delete(deleted.id)
    made.append(create(model="tiny", input="Cut this off.", max_output_tokens=3))

    streams = []
    scripts: list[list[Step]] = [[f"Hi{END}"], ["H", 0.1, RuntimeError("out of memory")], ["H", 60.0]]
    for script in scripts:
        engine.play(*script)
        events = create(model="tiny", input="Stream this.", background=True, stream=True)
        streams.append(next(events).response)
        if script[-1] == 60.0:
            next(event for event in events if event.type.endswith(".delta"))
            sdk.responses.cancel(streams[-1].id)
        else:
            list(events)
    paths = [f"/responses/{response.id}{rest}" for response in made + streams for rest in ("", "/input_items")]
    return paths + [f"/responses/{response.id}?stream=true" for response in streams]


def write_answers(store: str, file: Path) -> None:
    with serve("qwen3", "--store", store, "--store-ttl", "1000000000", "--api-key", KEY) as (url, engine):
        sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
        answers = {f"/v1{path}": sdk.get(path, cast_to=bytes).decode() for path in fill(sdk, engine)}
    file.write_text(json.dumps(answers, indent=1) + "\n")


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_answers(f"{scratch}/store.db", folder / "sqlite.json")
        with closing(sqlite3.connect(f"{scratch}/store.db")) as database:
            database.execute("PRAGMA page_size = 512")
            database.execute("VACUUM INTO ?", [str(folder / "store.sqlite")])

    url = os.environ["TOKENWEIR_TEST_POSTGRES"]
    write_answers(url, folder / "postgres.json")
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    # What is left runs on any connection, and changes none of its settings.
    statements = [line for line in dump.splitlines() if not re.match(r"$|--|\\|SET |SELECT pg_catalog", line)]
    (folder / "postgres.sql").write_text("\n".join(statements) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
