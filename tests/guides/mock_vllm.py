"""`vllm serve MODEL` without the weights: the model's real tokenizer, and replies from replies.toml."""

import json
import re
import tomllib
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPLIES = tomllib.loads(Path(__file__).with_name("replies.toml").read_text())["reply"]
END_TOKEN = "<|end_of_text|>"


@cache
def tokenizer_of(model: str) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


class MockVllm(ThreadingHTTPServer):
    def __init__(self, model: str, port: int) -> None:
        self.model = model
        self.tokenizer = tokenizer_of(model)
        super().__init__(("127.0.0.1", port), Exchange)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def reply_to(self, prompt_ids: list[int], has_grammar: bool) -> list[int] | None:
        prompt = self.decode(prompt_ids)
        for reply in REPLIES:
            if re.search(reply["prompt"], prompt) and (has_grammar or not reply.get("needs_grammar")):
                return self.tokenizer.encode(reply["text"] + END_TOKEN, add_special_tokens=False).ids
        return None


class Exchange(BaseHTTPRequestHandler):
    server: MockVllm

    def do_GET(self) -> None:
        model = {"id": self.server.model, "root": self.server.model, "max_model_len": 32768}
        bodies = {"/health": {}, "/version": {"version": "0.32.0"}, "/v1/models": {"data": [model]}}
        self.answer(200 if self.path in bodies else 404, bodies.get(self.path, {}))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/detokenize":
            self.answer(200, {"prompt": self.server.decode(request["tokens"])})
        elif self.path != "/inference/v1/generate":
            self.answer(404, {})
        elif "token_ids" not in request:
            self.answer(400, {})
        elif reply := self.server.reply_to(request["token_ids"], "structured_outputs" in request["sampling_params"]):
            self.generate(reply, request["sampling_params"])
        else:
            self.answer(400, {"error": {"message": "replies.toml has no reply to this prompt"}})

    def generate(self, reply: list[int], sampling: dict[str, Any]) -> None:
        ids = reply[: sampling["max_tokens"]]
        scores = [{"token_id": id, "logprob": -0.5} for id in ids]
        logprobs = {"content": [score | {"top_logprobs": [score]} for score in scores]}
        choice = {"index": 0, "token_ids": ids, "finish_reason": "stop" if ids == reply else "length"}
        if sampling.get("logprobs") is not None:
            choice["logprobs"] = logprobs
        self.send(200, "text/event-stream", f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n")

    def answer(self, status: int, body: object) -> None:
        self.send(status, "application/json", json.dumps(body))

    def send(self, status: int, content_type: str, text: str) -> None:
        with suppress(ConnectionError):  # tokenweir hangs up at an end token.
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
