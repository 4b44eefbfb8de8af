"""A client that only notes what comes and when. It reads the reply after the measurement."""

import asyncio
import json
import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate

from ..corpus import Json
from ..loopback import LOOPBACK

LAST_CHUNK = b"\r\n0\r\n\r\n"
CHAT_ROUTE = "/v1/chat/completions"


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

    def events(self) -> Iterator[tuple[float, Json]]:
        """Each event, with the time at which it came. No subject splits an event between HTTP chunks."""
        ends = list(accumulate(map(len, self.reads)))
        for event in re.finditer(rb"^data: (\{.*)$", b"".join(self.reads), re.MULTILINE):
            yield self.times[bisect_left(ends, event.end())], json.loads(event[1])

    def deltas(self) -> Iterator[tuple[float, str]]:
        """Each piece of content, with the time at which it came."""
        for arrival, event in self.events():
            for choice in event["choices"]:
                yield arrival, choice["delta"].get("content") or ""

    def message(self) -> Json:
        """The answer, with its one call, as a client sends it back."""
        deltas = [choice["delta"] for _, event in self.events() for choice in event["choices"]]
        pieces = [piece for delta in deltas for piece in delta.get("tool_calls") or []]
        if not pieces:
            raise RuntimeError(f"no call in the reply: {self}")
        arguments = "".join(piece["function"].get("arguments") or "" for piece in pieces)
        function = {"name": pieces[0]["function"]["name"], "arguments": arguments}
        call = {"id": pieces[0]["id"], "type": "function", "function": function}
        content = "".join(delta.get("content") or "" for delta in deltas)
        return {"role": "assistant", "content": content, "tool_calls": [call]}

    def check(self, text: str) -> None:
        content = "".join(delta for _, delta in self.deltas())
        if content.strip() != text.strip() or b'"finish_reason":"stop"' not in b"".join(self.reads):
            raise RuntimeError(f"wrong reply: {self}")

    def __str__(self) -> str:
        return b"".join(self.reads)[-2000:].decode(errors="replace")


async def post(port: int, route: str, headers: Mapping[str, str], body: bytes) -> tuple[asyncio.Transport, Reply]:
    """Sends a request on a new connection."""
    transport, reply = await asyncio.get_running_loop().create_connection(Reply, LOOPBACK, port)
    fields = {"host": f"{LOOPBACK}:{port}", "content-type": "application/json", "content-length": len(body), **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    transport.write(f"POST {route} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return transport, reply
