"""What the stand-in workers have in common.

They write replies that were encoded beforehand. A stand-in that encodes each token as it goes, as those of the tests
do, is slower than the gateway that it should flood.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from ..setup import tokenizer

CONTEXT_LENGTH = 2_000_000
REQUEST_ID = "0123456789abcdef0123456789abcdef"
FLOOD_WRITE_BYTES = 16_000
# How many outputs are kept encoded.
KEPT_SCRIPTS = 32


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
    """An engine that queues its calls for the workload to answer."""

    def __init__(self) -> None:
        self.calls: asyncio.Queue[Call] = asyncio.Queue()

    @abstractmethod
    def running(self) -> AbstractAsyncContextManager[str]:
        """Gives the address to tell the gateway."""
