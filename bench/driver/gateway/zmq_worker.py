"""A stand-in for vLLM's engine core. It joins a front end as `vllm serve --headless` does, over ZeroMQ and MessagePack.

As in vLLM, one message holds a step: the next token of every stream that has one.
"""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import zmq
from msgspec import Raw, msgpack
from zmq.asyncio import Context, Socket

from ..loopback import LOOPBACK, free_port
from .worker import CONTEXT_LENGTH, Script, Worker

ADD, UTILITY = b"\x00", b"\x03"
ENGINE_INDEX, FINISHED_BY_STOP = 0, 0
BLOCK_TOKENS = 16
# EngineCoreReadyResponse. With no prefix cache, the front end has no blocks to hash.
DESCRIPTION = {
    "max_model_len": CONTEXT_LENGTH,
    "num_gpu_blocks": CONTEXT_LENGTH // BLOCK_TOKENS,
    "block_size": BLOCK_TOKENS,
    "dp_stats_address": None,
    "dtype": "bfloat16",
    "vllm_version": "0.35.0",
    "world_size": 1,
    "data_parallel_size": 1,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "data_parallel_rank": 0,
    "max_num_seqs": 1_024,
    "max_num_batched_tokens": 8_192,
    "instance_id": "bench",
    "supports_lora": False,
    "max_loras": 0,
}
# Other methods return nothing.
UTILITY_RESULTS = {"get_supported_tasks": ["generate"]}


class ZmqWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._context = Context()
        self._context.setsockopt(zmq.IDENTITY, ENGINE_INDEX.to_bytes(2, "little"))
        self._context.setsockopt(zmq.SNDHWM, 0)
        self._outputs = self._context.socket(zmq.PUSH)
        self._unsent: list[list[Raw]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """The address is one for the front end to listen on."""
        address = f"{LOOPBACK}:{free_port()}"
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(self._serve(address))
            yield address
            serving.cancel()

    def queue(self, outputs: list[Raw]) -> None:
        """A stream's outputs leave a step at a time, with those that others queue in this turn of the event loop."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._send_steps)
        self._unsent.append(outputs)

    async def _serve(self, address: str) -> None:
        try:
            requests = await self._join(address)
            while True:
                self._receive(*await requests.recv_multipart())
        finally:
            self._context.destroy(linger=0)

    async def _join(self, address: str) -> Socket:
        handshake, requests = self._context.socket(zmq.DEALER), self._context.socket(zmq.DEALER)
        handshake.connect(f"tcp://{address}")
        await handshake.send(msgpack.encode({"status": "HELLO", "local": False, "headless": True}))
        addresses = msgpack.decode(await handshake.recv())["addresses"]
        requests.connect(addresses["inputs"][0])
        self._outputs.connect(addresses["outputs"][0])
        await requests.send(msgpack.encode(DESCRIPTION))
        await handshake.send(msgpack.encode({"status": "READY", "local": False, "headless": True}))
        return requests

    def _receive(self, kind: bytes, *frames: bytes) -> None:
        if kind == ADD:
            request_id, prompt, *_ = msgpack.decode(frames[0])
            self.calls.put_nowait(Generation(self, request_id, prompt, frames))
        elif kind == UTILITY:
            _client, call_id, method, _arguments = msgpack.decode(frames[0])
            self._outputs.send(_engine_outputs([], utility=[call_id, None, [None, UTILITY_RESULTS.get(method)]]))

    def _send_steps(self) -> None:
        steps = [_engine_outputs([output for output in step if output]) for step in zip_longest(*self._unsent)]
        self._unsent.clear()
        for step in steps:
            self._outputs.send(step)


@dataclass
class Generation:
    worker: ZmqWorker
    request_id: str
    # A NumPy array: its type, its shape, and its bytes or the index of their frame.
    prompt_array: list[Any]
    frames: tuple[bytes, ...]

    def prompt(self) -> list[int]:
        _, _, data = self.prompt_array
        return array("I", self.frames[data] if isinstance(data, int) else bytes(data.data)).tolist()

    async def play(self, script: Script) -> AsyncIterator[None]:
        outputs = [Raw(msgpack.encode(output)) for output in self._outputs(script)]
        for write in [outputs] if script.is_flood else [[output] for output in outputs]:
            self.worker.queue(write)
            yield

    def _outputs(self, script: Script) -> Iterator[Sequence[object]]:
        """Each is an EngineCoreOutput."""
        yield from ([self.request_id, [token]] for token in script.ids)
        yield [self.request_id, [], None, None, None, FINISHED_BY_STOP]


def _engine_outputs(outputs: list[Raw], utility: list[object] | None = None) -> bytes:
    """An EngineCoreOutputs, without the scheduler's statistics."""
    return msgpack.encode([ENGINE_INDEX, outputs, None, time.monotonic(), utility])
