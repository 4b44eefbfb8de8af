"""A client that only notes what comes and when. It reads the reply after the measurement."""

import asyncio
import json
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from .worker import LOOPBACK

LAST_CHUNK = b"\r\n0\r\n\r\n"


class Reply(asyncio.Protocol):
    def __init__(self) -> None:
        self.reads: list[bytes] = []
        self.times: list[float] = []
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.reads.append(data)
        self.times.append(time.monotonic())
        is_refusal = not self.reads[0].startswith(b"HTTP/1.1 200")
        if is_refusal or b"".join(read[-len(LAST_CHUNK) :] for read in self.reads[-2:]).endswith(LAST_CHUNK):
            self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def deltas(self) -> Iterator[tuple[float, str]]:
        """Each piece of content, with the time at which it came. No subject splits an event between HTTP chunks."""
        ends = list(accumulate(map(len, self.reads)))
        for event in re.finditer(rb"^data: (\{.*)$", b"".join(self.reads), re.MULTILINE):
            for choice in json.loads(event[1])["choices"]:
                yield self.times[bisect_left(ends, event.end())], choice["delta"].get("content") or ""

    def check(self, text: str) -> None:
        content = "".join(delta for _, delta in self.deltas())
        if content.strip() != text.strip() or b'"finish_reason":"stop"' not in b"".join(self.reads):
            raise RuntimeError(f"wrong reply: {self}")

    def __str__(self) -> str:
        return b"".join(self.reads)[-2000:].decode(errors="replace")


async def post(port: int, body: bytes) -> tuple[asyncio.Transport, Reply]:
    """Sends a request for a chat completion on a new connection."""
    transport, reply = await asyncio.get_running_loop().create_connection(Reply, LOOPBACK, port)
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: {LOOPBACK}:{port}\r\ncontent-type: application/json\r\n"
    transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
    return transport, reply
