"""Workloads of short requests and long answers."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator
from itertools import accumulate, islice
from statistics import median

from ..report import Figures
from ..setup import tokenizer
from . import texts
from .gateway import Gateway, Stream, finish, flood
from .worker import Script

TOKEN_INTERVAL = 0.02


async def warm_up(gateway: Gateway) -> None:
    """Waits until the gateway answers."""
    await flood([await gateway.open_first(texts.greeting())], texts.script(100))


async def flooded(gateway: Gateway, streams: int = 32, tokens: int = 2_000) -> Figures:
    """The worker writes as fast as the gateway reads."""
    script, start = texts.script(tokens), await gateway.cpu_seconds()
    await flood([await gateway.open(texts.greeting()) for _ in range(streams)], script)
    return {("", "µs/token"): (await gateway.cpu_seconds() - start) * 1e6 / streams / len(script.ids)}


async def paced(gateway: Gateway, streams: int = 32, tokens: int = 100, batch: int = 1) -> Figures:
    """Each stream gets a token every 20 ms, in step with the rest of its batch. The requests' set-up is not counted."""
    script = texts.script(tokens, is_flood=False)
    opened = [await gateway.open(texts.greeting()) for _ in range(streams)]
    playbacks = [await _begin(stream, script) for stream in opened]
    start, zero = await gateway.cpu_seconds(), time.monotonic()
    sent: list[list[float]] = [[] for _ in opened]
    for turn in range(streams * (len(script.ids) - 1)):
        if turn % batch == 0:
            await asyncio.sleep(zero + turn * TOKEN_INTERVAL / streams - time.monotonic())
        sent[turn % streams].append(time.monotonic())
        await anext(playbacks[turn % streams])
    cpu = await gateway.cpu_seconds() - start
    await finish(opened, playbacks, script)
    delays = (delay for stream, times in zip(opened, sent, strict=True) for delay in _delays(stream, script, times))
    return {("", "µs/token"): cpu * 1e6 / sum(map(len, sent)), ("-delay", "µs"): median(delays) * 1e6}


async def memory(gateway: Gateway, streams: int = 1_000) -> Figures:
    """Resident memory after one request, and its growth for each stream that is open and has had a token."""
    script, at_rest = texts.script(4, is_flood=False), gateway.process.resident_bytes()
    opened, playbacks = [], []
    for _ in range(streams):
        opened.append(await gateway.open(texts.greeting()))
        playbacks.append(await _begin(opened[-1], script))
    await asyncio.sleep(0.5)
    growth = gateway.process.resident_bytes() - at_rest
    await finish(opened, playbacks, script)
    return {("", "MB"): at_rest / 1e6, ("-per-stream", "KB"): growth / streams / 1e3}


async def _begin(stream: Stream, script: Script) -> AsyncIterator[None]:
    playback = stream.call.play(script)
    await anext(playback)
    return playback


def _delays(stream: Stream, script: Script, sent: list[float]) -> Iterator[float]:
    """From the worker's write of each token but the first, until the client has its text."""
    times, deltas = zip(*stream.reply.deltas(), strict=True)
    # A parser may hold whitespace back, so it is left out.
    received = list(accumulate(len("".join(delta.split())) for delta in deltas))
    lengths = [len("".join(tokenizer().decode([token]).split())) for token in script.ids]
    for length, end, time_sent in zip(lengths[1:], islice(accumulate(lengths), 1, None), sent, strict=True):
        if length:
            yield times[bisect_left(received, end)] - time_sent
