"""The gateways, and how each is started."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..loopback import LOOPBACK, free_port
from ..process import Command, spawn
from ..setup import BASELINE, BENCH, build, model_folder, tokenweir_binary
from .exports import Export, recording, tracing
from .gateway import Gateway
from .grpc_worker import GrpcWorker
from .http_worker import CHAT, DIALECTS, HttpWorker
from .images import seeing_model_folder
from .worker import CONTEXT_LENGTH, Worker
from .zmq_worker import ZmqWorker

# A Python environment with vLLM in it, which is too large to install unasked.
VLLM_ENV = os.environ.get("VLLM_ENV", "")
VLLM_VARIABLES = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
}


@dataclass(frozen=True)
class Site:
    """Where a gateway listens, finds its worker and may write."""

    port: int
    worker: str
    folder: Path


@dataclass(frozen=True)
class Subject:
    worker: Callable[[], Worker]
    command: Callable[[Site], Command]
    variables: dict[str, str] = field(default_factory=dict)
    export: Callable[[Path], AbstractAsyncContextManager[Export]] | None = None


def _tokenweir(engine: str, site: Site, model: Callable[[], Path] = model_folder, binary: str = "") -> Command:
    return [
        binary or tokenweir_binary("--no-default-features"),
        *["serve", str(model()), f"--served-model-name={model_folder()}"],
        *[f"--host={LOOPBACK}", f"--port={site.port}", f"--engine={engine}=http://{site.worker}"],
        *["--format=qwen3", f"--context-length={CONTEXT_LENGTH}", f"--store=sqlite:{site.folder}/responses.db"],
    ]


def _smg(flags: list[str], site: Site) -> Command:
    return [
        Path(sys.executable).with_name("smg"),
        *["launch", "--host", LOOPBACK, "--port", str(site.port)],
        *["--prometheus-host", LOOPBACK, "--prometheus-port", str(free_port())],
        *["--worker-urls", f"grpc://{site.worker}", "--model-path", str(model_folder())],
        *["--parser", "symphony", "--tool-call-parser", "qwen3", "--reasoning-parser", "qwen3"],
        # With one worker, the default policy would index every prompt for nothing.
        *["--policy", "round_robin", "--log-level", "warn", "--disable-load-monitoring", *flags],
    ]


def _vllm_python(site: Site) -> Command:
    return [Path(VLLM_ENV, "bin/python"), BENCH / "vllm_front_end.py", *_vllm_serve(site), "--enable-auto-tool-choice"]


def _vllm_rust(site: Site) -> Command:
    [binary] = {path.resolve() for path in Path(VLLM_ENV).glob("lib/python*/site-packages/vllm/vllm-rs")}
    return [binary, *_vllm_serve(site)]


def _vllm_serve(site: Site) -> Command:
    """With no local engine, a front end waits for one to join it."""
    host, port = site.worker.split(":")
    return [
        *["serve", str(model_folder()), f"--host={LOOPBACK}", f"--port={site.port}"],
        *["--data-parallel-size-local=0", f"--data-parallel-address={host}", f"--data-parallel-rpc-port={port}"],
        *["--tool-call-parser=hermes", f"--max-model-len={CONTEXT_LENGTH}"],
        *["--disable-log-stats", "--disable-uvicorn-access-log"],
    ]


def _relay(site: Site) -> Command:
    return [build("relay"), f"{LOOPBACK}:{site.port}", site.worker]


_OURS = Subject(GrpcWorker, partial(_tokenweir, "trtllm"))
_SEEING = Subject(partial(HttpWorker, DIALECTS["vllm"]), partial(_tokenweir, "vllm", model=seeing_model_folder))

SUBJECTS = {
    "tokenweir": _OURS,
    "smg": Subject(GrpcWorker, partial(_smg, ["--tokenizer-cache-enable-l1"])),
    "smg-uncached": Subject(GrpcWorker, partial(_smg, [])),
    "relay": Subject(partial(HttpWorker, CHAT), _relay),
    **{
        f"tokenweir-{engine}": Subject(partial(HttpWorker, dialect), partial(_tokenweir, engine))
        for engine, dialect in DIALECTS.items()
    },
    "recording": replace(_OURS, export=recording),
    "tracing": replace(_OURS, export=tracing),
    "seeing-vllm": _SEEING,
    "seeing-recording": replace(_SEEING, export=recording),
    "seeing-tracing": replace(_SEEING, export=tracing),
}
if VLLM_ENV:
    SUBJECTS["vllm-python"] = Subject(ZmqWorker, _vllm_python, VLLM_VARIABLES)
    SUBJECTS["vllm-rust"] = Subject(ZmqWorker, _vllm_rust, VLLM_VARIABLES)
if BASELINE:
    SUBJECTS["baseline"] = Subject(GrpcWorker, partial(_tokenweir, "trtllm", binary=BASELINE))


@asynccontextmanager
async def start(name: str) -> AsyncIterator[Gateway]:
    """Runs a gateway with a worker and a temporary folder of its own."""
    subject = SUBJECTS[name]
    async with AsyncExitStack() as running:
        folder = Path(running.enter_context(TemporaryDirectory(prefix="tokenweir-bench-")))
        worker = subject.worker()
        address = await running.enter_async_context(worker.running())
        export = await running.enter_async_context(subject.export(folder)) if subject.export else None
        site = Site(free_port(), address, folder)
        variables = subject.variables | (export.variables if export else {})
        process = running.enter_context(spawn(name, subject.command(site), variables))
        gateway = Gateway(process, site.port, worker)
        yield gateway
        if export:
            await export.check(gateway.calls_made)
