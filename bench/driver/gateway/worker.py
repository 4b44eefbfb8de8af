"""What the stand-in workers have in common.

They write replies that were encoded beforehand. A stand-in that encodes each token as it goes, as those of the tests
do, is slower than the gateway that it should flood.
"""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from ..setup import tokenizer

LOOPBACK = "127.0.0.1"
CONTEXT_LENGTH = 2_000_000
REQUEST_ID = "0123456789abcdef0123456789abcdef"
FLOOD_WRITE_BYTES = 16_000


@dataclass(frozen=True)
class Script:
    """An output. Each token is a message of its own, but a flood puts many messages into one write."""

    ids: tuple[int, ...]
    is_flood: bool

    @property
    def text(self) -> str:
        text: str = tokenizer().decode(list(self.ids))
        return text

    def writes(self, messages: list[bytes]) -> Iterator[list[bytes]]:
        write: list[bytes] = []
        size = 0
        for message in messages:
            if write and (not self.is_flood or size + len(message) > FLOOD_WRITE_BYTES):
                yield write
                write, size = [], 0
            write.append(message)
            size += len(message)
        yield write


class Call(Protocol):
    """A generation that a gateway has asked for."""

    def prompt(self) -> list[int]: ...

    def play(self, script: Script) -> AsyncIterator[None]:
        """Makes one write at each step. Unless in a flood, that is one token, and last the end."""


class Worker(ABC):
    """A server on loopback that queues its calls for the workload to answer."""

    def __init__(self) -> None:
        self.calls: asyncio.Queue[Call] = asyncio.Queue()
        self.address = ""

    async def start(self) -> asyncio.Server:
        server = await asyncio.start_server(self._connect, LOOPBACK, 0, backlog=4096, limit=1 << 20)
        # Where the system's default is BBR, it would space out the small writes of a busy connection.
        server.sockets[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        self.address = f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        return server

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            await self.converse(reader, writer)
        writer.close()

    @abstractmethod
    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None: ...
