"""A running gateway, with the client at one end and the worker at the other."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ..process import Process
from . import client
from .http_worker import CHAT, HttpWorker
from .worker import Call, Script, Worker


@dataclass
class Stream:
    """One request, at both of its ends."""

    connection: asyncio.Transport
    reply: client.Reply
    call: Call

    async def play_out(self, playback: AsyncIterator[None]) -> None:
        async for _ in playback:
            await asyncio.sleep(0)
        await self.reply.ended.wait()
        self.connection.close()


@dataclass
class Gateway:
    process: Process
    port: int
    worker: Worker
    calls_made: int = 0

    @property
    def is_relay(self) -> bool:
        """Then the worker gets the client's request, and no ids."""
        return isinstance(self.worker, HttpWorker) and self.worker.dialect is CHAT

    async def open(self, request: bytes, route: str = client.CHAT_ROUTE, headers: Mapping[str, str] = {}) -> Stream:
        """Sends a request, and waits for it to reach the worker."""
        connection, reply = await client.post(self.port, route, headers, request)
        refusal = asyncio.create_task(reply.ended.wait())
        call = await self.next_call(unless=refusal)
        refusal.cancel()
        if call is None:
            connection.close()
            raise ConnectionError(f"the request was refused: {reply}")
        return Stream(connection, reply, call)

    async def open_first(self, request: bytes) -> Stream:
        """Sends a request again and again, until the gateway has started."""
        for _ in range(1_000):
            self.process.check_alive()
            with suppress(ConnectionError):
                return await self.open(request)
            await asyncio.sleep(0.2)
        return await self.open(request)

    async def next_call(self, unless: asyncio.Task[object]) -> Call | None:
        """The worker's next call, or `None` if the task ends first."""
        call = asyncio.create_task(self.worker.calls.get())
        await asyncio.wait([call, unless], return_when=asyncio.FIRST_COMPLETED)
        if call.cancel():
            return None
        self.calls_made += 1
        return call.result()

    async def cpu_seconds(self) -> float:
        """The time of a running thread lags, so this first lets them come to rest."""
        await asyncio.sleep(0.02)
        return self.process.cpu_seconds()


async def flood(streams: list[Stream], script: Script) -> None:
    """Plays the script to each stream, and checks the replies."""
    await finish(streams, [stream.call.play(script) for stream in streams], script)


async def finish(streams: list[Stream], playbacks: list[AsyncIterator[None]], script: Script) -> None:
    """The same, for playbacks that have begun."""
    await asyncio.gather(*map(Stream.play_out, streams, playbacks))
    text = script.text
    for stream in streams:
        await asyncio.to_thread(stream.reply.check, text)
