"""The embedded engine beside llama-server, each with 8-bit weights and all the cores that this process may use."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from urllib.request import ProxyHandler, Request, build_opener

from . import corpus
from .corpus import Json
from .loopback import LOOPBACK, free_port
from .process import Command, Process, spawn
from .report import Cell, Figures, Tally
from .setup import BASELINE, BENCH, MODEL, encode, tokenweir_binary

ROUNDS = 7
PROMPT_TOKENS, OUTPUT_TOKENS = 512, 128
# A first start downloads the weights.
START_SECONDS = 1_200
# A prompt that begins with an id of its own is in no cache.
_first_ids = count(1_000)


@dataclass(frozen=True)
class Server:
    process: Process
    port: int

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.process.check_alive()
            with suppress(OSError):
                self._complete([next(_first_ids)], 8)
                return
            time.sleep(0.5)
        raise RuntimeError(f"the server did not start; see {self.process.log}")

    def measure(self, prompt: list[int], output_tokens: int) -> Figures:
        """The last output token is only drawn, and all the other tokens pass through the model."""
        tokens = len(prompt) + output_tokens - 1
        start, cpu_start = time.monotonic(), self.process.cpu_seconds()
        usage = self._complete(prompt, output_tokens)["usage"]
        seconds, cpu = time.monotonic() - start, self.process.cpu_seconds() - cpu_start
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), output_tokens):
            raise RuntimeError(f"wrong token counts: {usage}")
        return {("", "tokens/s"): tokens / seconds, ("-cpu", "ms/token"): cpu * 1e3 / tokens}

    def _complete(self, prompt: list[int], max_tokens: int) -> Json:
        body = {"model": MODEL, "prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0}
        url = f"http://{LOOPBACK}:{self.port}/v1/completions"
        request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
        with build_opener(ProxyHandler({})).open(request) as reply:
            return json.load(reply)


def _prompt(server: Server) -> Figures:
    ids = [next(_first_ids), *encode(next(corpus.prose(2 * PROMPT_TOKENS)))]
    return server.measure(ids[:PROMPT_TOKENS], output_tokens=1)


def _output(server: Server) -> Figures:
    return server.measure([next(_first_ids)], OUTPUT_TOKENS)


def _tokenweir(port: int, binary: str = "") -> Command:
    return [binary or tokenweir_binary(), "serve", MODEL, f"--host={LOOPBACK}", f"--port={port}", "--store=none"]


def _llama_server(port: int) -> Command:
    script = BENCH.parent / ".ci/llama-server"
    subprocess.run([script, "--prepare"], check=True)
    return [script, port, "--threads", len(os.sched_getaffinity(0))]


WORKLOADS = {"prompt": _prompt, "output": _output}
SUBJECTS: dict[str, Callable[[int], Command]] = {"tokenweir": _tokenweir, "llama-server": _llama_server}
if BASELINE:
    SUBJECTS["baseline"] = partial(_tokenweir, binary=BASELINE)


def run(workloads: list[str], subjects: list[str], rounds: int | None) -> list[Cell]:
    tally = Tally()
    with ExitStack() as running:
        servers = {subject: running.enter_context(_start(subject)) for subject in subjects}
        for workload in workloads:
            for subject in subjects * (rounds or ROUNDS):
                tally.add(workload, subject, WORKLOADS[workload](servers[subject]))
    return tally.medians()


@contextmanager
def _start(subject: str) -> Iterator[Server]:
    port = free_port()
    with spawn(f"embedded-{subject}", SUBJECTS[subject](port), {}) as process:
        server = Server(process, port)
        server.wait_until_ready()
        yield server
