"""The gateways: how each is started, and what it has used."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ..setup import BENCH, TARGET, build, model_folder
from . import client
from .grpc_worker import GrpcWorker
from .http_worker import CHAT, DIALECTS, HttpWorker
from .images import seeing_model_folder
from .worker import CONTEXT_LENGTH, LOOPBACK, Call, Worker

Command = list[str | int | Path]


@cache
def _binary() -> Path:
    if given := os.environ.get("TOKENWEIR_BINARY"):
        return Path(given)
    return build("tokenweir", "--no-default-features", workspace=BENCH.parent)


def _tokenweir(engine: str, port: int, worker: str, folder: Callable[[], Path] = model_folder) -> Command:
    options = ["--format=qwen3", f"--context-length={CONTEXT_LENGTH}", f"--engine={engine}=http://{worker}"]
    options.append(f"--served-model-name={model_folder()}")
    return [_binary(), "serve", folder(), "--host", LOOPBACK, "--port", port, *options]


def _smg(flags: list[str], port: int, worker: str) -> Command:
    return [
        Path(sys.executable).with_name("smg"),
        *["launch", "--host", LOOPBACK, "--port", str(port)],
        *["--prometheus-host", LOOPBACK, "--prometheus-port", str(_free_port())],
        *["--worker-urls", f"grpc://{worker}", "--model-path", str(model_folder())],
        *["--parser", "symphony", "--tool-call-parser", "qwen3", "--reasoning-parser", "qwen3"],
        # With one worker, the default policy would index every prompt for nothing.
        *["--policy", "round_robin", "--log-level", "warn", "--disable-load-monitoring", *flags],
    ]


def _relay(port: int, worker: str) -> Command:
    return [build("relay"), f"{LOOPBACK}:{port}", worker]


SUBJECTS: dict[str, tuple[Callable[[], Worker], Callable[[int, str], Command]]] = {
    "tokenweir": (GrpcWorker, partial(_tokenweir, "trtllm")),
    "smg": (GrpcWorker, partial(_smg, ["--tokenizer-cache-enable-l1"])),
    "smg-uncached": (GrpcWorker, partial(_smg, [])),
    "relay": (partial(HttpWorker, CHAT), _relay),
    **{
        f"tokenweir-{engine}": (partial(HttpWorker, dialect), partial(_tokenweir, engine))
        for engine, dialect in DIALECTS.items()
    },
    "seeing-vllm": (partial(HttpWorker, DIALECTS["vllm"]), partial(_tokenweir, "vllm", folder=seeing_model_folder)),
}


@dataclass
class Stream:
    """One request, at both of its ends."""

    connection: asyncio.Transport
    reply: client.Reply
    call: Call


@dataclass
class Gateway:
    process: "subprocess.Popen[bytes]"
    port: int
    worker: Worker

    async def open(self, request: bytes) -> Stream:
        """Sends a request, and waits for it to reach the worker."""
        connection, reply = await client.post(self.port, request)
        call, refusal = asyncio.create_task(self.worker.calls.get()), asyncio.create_task(reply.ended.wait())
        await asyncio.wait([call, refusal], return_when=asyncio.FIRST_COMPLETED)
        refusal.cancel()
        if call.cancel():
            connection.close()
            raise ConnectionError(f"the request was refused: {reply}")
        return Stream(connection, reply, call.result())

    async def open_first(self, request: bytes) -> Stream:
        """Sends a request again and again, until the gateway has started."""
        for _ in range(600):
            if self.process.poll() is not None:
                break
            with suppress(ConnectionError):
                return await self.open(request)
            await asyncio.sleep(0.2)
        return await self.open(request)

    async def cpu_seconds(self) -> float:
        """User and system time of all threads. That of a running thread lags, so this first lets them come to rest."""
        await asyncio.sleep(0.02)
        # The clock that clock_getcpuclockid(3) gives on Linux.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def peak_bytes(self) -> int:
        """The most resident memory since `reset_peak`."""
        return self._status_bytes("VmHWM")

    def reset_peak(self) -> None:
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def _status_bytes(self, name: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{name}:\s*(\d+) kB", status)[0]) * 1024


@asynccontextmanager
async def start(name: str) -> AsyncIterator[Gateway]:
    """Runs a gateway with a worker of its own. Its output goes to a log in the target folder."""
    make_worker, command = SUBJECTS[name]
    worker, port = make_worker(), _free_port()
    async with await worker.start():
        process = _spawn(command(port, worker.address), TARGET / f"{name}.log")
        try:
            yield Gateway(process, port, worker)
        finally:
            process.kill()
            process.wait()


def _spawn(command: Command, log: Path) -> "subprocess.Popen[bytes]":
    with log.open("wb") as output:
        return subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])
