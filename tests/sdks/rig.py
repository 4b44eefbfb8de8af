"""The tokenweir program in front of a scripted engine, which speaks vLLM's token route for a model without weights."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SPECIAL = ["<|im_end|>", "<|im_start|>", "<|pad|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"]
SPECIAL += ["<|end|>", "<|call|>", "<|return|>"]
TOKENS = [bytes([byte]) for byte in range(256)] + [token.encode() for token in SPECIAL]

TEMPLATE = """
{%- if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content or "" }}
    {%- for call in message.tool_calls or [] -%}
        <tool_call>{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}</tool_call>
    {%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

# Text to generate, seconds to stay silent, or an error to report.
Step = str | float | Exception


def encode(text: str) -> list[int]:
    pieces = re.split("(" + "|".join(map(re.escape, SPECIAL)) + ")", text)
    return [id for piece in pieces for id in ([256 + SPECIAL.index(piece)] if piece in SPECIAL else piece.encode())]


def write_model(folder: Path) -> None:
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in visible]
    ids = {chr(byte): byte for byte in visible} | {chr(256 + index): byte for index, byte in enumerate(hidden)}
    flags = {"special": True, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}
    added = [{"id": id, "content": token, **flags} for id, token in enumerate(SPECIAL, 256)]
    by_byte = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    model = {"type": "BPE", "vocab": ids | {token: id for id, token in enumerate(SPECIAL, 256)}, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": added, "pre_tokenizer": by_byte, "decoder": by_byte, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": SPECIAL[0], "chat_template": TEMPLATE}))


class Engine(ThreadingHTTPServer):
    """Answers each prompt with the steps that `script` gives for its text."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.script: Callable[[str], list[Step]] = lambda _: []
        self.prompts: list[str] = []

    def play(self, *steps: Step) -> None:
        self.script = lambda _: list(steps)


class Exchange(BaseHTTPRequestHandler):
    server: Engine

    def do_GET(self) -> None:
        self.start(200 if self.path == "/health" else 404, "application/json")

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/inference/v1/generate":
            return self.start(404, "application/json")
        if "token_ids" not in request:
            return self.start(400, "application/json")
        prompt = b"".join(TOKENS[id] for id in request["token_ids"]).decode()
        self.server.prompts.append(prompt)
        wants_logprobs = request["sampling_params"].get("logprobs") is not None
        self.start(200, "text/event-stream")
        for step in self.server.script(prompt):
            if isinstance(step, Exception):
                return self.send({"error": {"message": str(step), "type": "InternalServerError", "code": 500}})
            if isinstance(step, str):
                for id in encode(step):
                    score = {"token_id": id, "logprob": -0.5}
                    logprobs = {"content": [score | {"top_logprobs": [score]}]} if wants_logprobs else None
                    choice = {"index": 0, "token_ids": [id], "logprobs": logprobs, "finish_reason": None}
                    self.send({"choices": [choice]})
            else:
                time.sleep(step)
        self.send({"choices": [{"index": 0, "token_ids": [], "finish_reason": "stop"}]})
        self.wfile.write(b"data: [DONE]\n\n")

    def start(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def send(self, event: dict[str, Any]) -> None:
        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            pass  # tokenweir hangs up at an end token.

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serve(format: str | None, *flags: str) -> Iterator[tuple[str, Engine]]:
    """Runs the program that TOKENWEIR_PROGRAM names, for the model `tiny`. Gives its URL and its engine."""
    with tempfile.TemporaryDirectory() as folder, Engine() as engine:
        write_model(Path(folder))
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        command = [os.environ["TOKENWEIR_PROGRAM"], "serve", folder, "--port", "0", *flags]
        command += ["--format", format] if format else []
        command += ["--engine", f"vllm=http://127.0.0.1:{engine.server_port}", "--served-model-name", "tiny"]
        command += [] if "--store" in flags else ["--store", f"{folder}/store.db"]
        command += ["--context-length", "1000000", "--log", "error"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                wait_until_ready(url)
                yield url, engine
            finally:
                server.terminate()
                engine.shutdown()


def wait_until_ready(url: str) -> None:
    for _ in range(600):
        try:
            urllib.request.urlopen(f"{url}/health").close()
            return
        except OSError:
            time.sleep(0.1)
    raise TimeoutError("tokenweir did not get ready")
