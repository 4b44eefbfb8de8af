"""What a gateway is put through. Each workload checks the replies, and returns its figures by name and unit."""

import asyncio
import json
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator
from functools import cache
from itertools import accumulate, count, islice
from statistics import median

from .. import corpus
from ..corpus import Json
from ..setup import encode, model_folder, tokenizer
from .http_worker import Exchange
from .images import data_url, screenshot
from .subjects import Gateway, Stream
from .worker import Call, Script

# By the suffix that is added to the workload's name, and the unit.
Figures = dict[tuple[str, str], float]

TOKEN_INTERVAL = 0.02
# By then a gateway has given back the memory of earlier requests.
FREEING_SECONDS = 4
# Makes each conversation new to every cache.
_serial = count()


def prepare() -> None:
    """Reads the corpus, which would later keep the workers from answering health checks."""
    _steps(1)


async def warm_up(gateway: Gateway) -> None:
    """Waits until the gateway answers."""
    await _flood([await gateway.open_first(_greeting())], _script(100))


async def flooded(gateway: Gateway, streams: int = 32, tokens: int = 2_000) -> Figures:
    """The worker writes as fast as the gateway reads."""
    script, start = _script(tokens), await gateway.cpu_seconds()
    await _flood([await gateway.open(_greeting()) for _ in range(streams)], script)
    return {("", "µs/token"): (await gateway.cpu_seconds() - start) * 1e6 / streams / len(script.ids)}


async def paced(gateway: Gateway, streams: int = 32, tokens: int = 100, batch: int = 1) -> Figures:
    """Each stream gets a token every 20 ms, in step with the rest of its batch. The requests' set-up is not counted."""
    script = _script(tokens, is_flood=False)
    opened = [await gateway.open(_greeting()) for _ in range(streams)]
    playbacks = [await _begin(stream, script) for stream in opened]
    start, zero = await gateway.cpu_seconds(), time.monotonic()
    sent: list[list[float]] = [[] for _ in opened]
    for turn in range(streams * (len(script.ids) - 1)):
        await asyncio.sleep(zero + (turn - turn % batch) * TOKEN_INTERVAL / streams - time.monotonic())
        sent[turn % streams].append(time.monotonic())
        await anext(playbacks[turn % streams])
    cpu = await gateway.cpu_seconds() - start
    await _finish(opened, playbacks, script)
    delays = (delay for stream, times in zip(opened, sent, strict=True) for delay in _delays(stream, script, times))
    return {("", "µs/token"): cpu * 1e6 / sum(map(len, sent)), ("-delay", "µs"): median(delays) * 1e6}


async def cold_turn(gateway: Gateway, tokens: int = 100_000, tools: int = 30) -> Figures:
    """A long conversation that the gateway has not seen, with an answer of one token."""
    return await _turn(gateway, _conversation(tokens), tools)


async def next_turn(gateway: Gateway, tokens: int = 100_000, tools: int = 30) -> Figures:
    """The same, when the gateway has seen all but the last call and its result."""
    messages = _conversation(tokens)
    await _flood([await gateway.open(_request(messages[:-2], tools))], _script(1))
    return await _turn(gateway, messages, tools)


async def screenshots(gateway: Gateway, images: int = 20) -> Figures:
    """A history with a screenshot of 1 MB in each result. Its memory is the peak's growth, in sizes of the files."""
    files = [screenshot(next(_serial)) for _ in range(images)]
    messages: list[Json] = [{"role": "user", "content": "Fill in the form."}]
    for step, file in enumerate(files):
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "screenshot", "arguments": "{}"}}
        result = [{"type": "image_url", "image_url": {"url": data_url(file)}}]
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    request = _request(messages, tools=2)
    await asyncio.sleep(FREEING_SECONDS)
    gateway.reset_peak()
    at_rest, start = gateway.resident_bytes(), await gateway.cpu_seconds()
    stream = await gateway.open(request)
    await _flood([stream], _script(1))
    cpu, growth = await gateway.cpu_seconds() - start, gateway.peak_bytes() - at_rest
    assert isinstance(stream.call, Exchange)
    if [part["url"] for part in json.loads(stream.call.request)["content_parts"]] != list(map(data_url, files)):
        raise RuntimeError("the worker did not get the images")
    return {("", "ms"): cpu * 1e3, ("-memory", "times"): growth / sum(map(len, files))}


async def memory(gateway: Gateway, streams: int = 1_000) -> Figures:
    """Resident memory after one request, and its growth for each stream that is open and has had a token."""
    script, at_rest = _script(4, is_flood=False), gateway.resident_bytes()
    opened, playbacks = [], []
    for _ in range(streams):
        opened.append(await gateway.open(_greeting()))
        playbacks.append(await _begin(opened[-1], script))
    await asyncio.sleep(0.5)
    growth = gateway.resident_bytes() - at_rest
    await _finish(opened, playbacks, script)
    return {("", "MB"): at_rest / 1e6, ("-per-stream", "KB"): growth / streams / 1e3}


async def _turn(gateway: Gateway, messages: list[Json], tools: int) -> Figures:
    request, start = _request(messages, tools), await gateway.cpu_seconds()
    stream = await gateway.open(request)
    await _flood([stream], _script(1))
    cpu = await gateway.cpu_seconds() - start
    was_relayed = isinstance(stream.call, Exchange) and stream.call.request == request
    if not was_relayed:
        await asyncio.to_thread(_check_prompt, stream.call, messages, tools)
    return {("", "ms"): cpu * 1e3}


def _check_prompt(call: Call, messages: list[Json], tools: int) -> None:
    ids = call.prompt()
    text = tokenizer().decode(ids, skip_special_tokens=False)
    position = text.index(_tools(tools)[-1]["function"]["name"])
    for message in messages[1:]:
        position = text.index(message["content"], position)
    if encode(text) != ids:
        raise RuntimeError("the prompt's ids are not those of the reference tokenizer")


async def _begin(stream: Stream, script: Script) -> AsyncIterator[None]:
    playback = stream.call.play(script)
    await anext(playback)
    return playback


async def _flood(streams: list[Stream], script: Script) -> None:
    await _finish(streams, [stream.call.play(script) for stream in streams], script)


async def _finish(streams: list[Stream], playbacks: list[AsyncIterator[None]], script: Script) -> None:
    async def finish(stream: Stream, playback: AsyncIterator[None]) -> None:
        async for _ in playback:
            await asyncio.sleep(0)
        await stream.reply.ended.wait()
        stream.connection.close()

    await asyncio.gather(*map(finish, streams, playbacks))
    text = script.text
    for stream in streams:
        await asyncio.to_thread(stream.reply.check, text)


def _delays(stream: Stream, script: Script, sent: list[float]) -> Iterator[float]:
    """From the worker's write of each token but the first, until the client has its text."""
    times, deltas = zip(*stream.reply.deltas(), strict=True)
    # A parser may hold whitespace back, so it is left out.
    received = list(accumulate(len("".join(delta.split())) for delta in deltas))
    lengths = [len("".join(tokenizer().decode([token]).split())) for token in script.ids]
    for length, end, time_sent in zip(lengths[1:], islice(accumulate(lengths), 1, None), sent, strict=True):
        if length:
            yield times[bisect_left(received, end)] - time_sent


@cache
def _script(tokens: int, is_flood: bool = True) -> Script:
    # In ASCII, so that no token is part of a character, which llama.cpp and the relay's worker would have to hold.
    text = next(corpus.prose(tokens + 100)).encode("ascii", errors="ignore").decode()
    return Script(tuple(encode(text[text.index("\n") :].lstrip())[:tokens]), is_flood)


@cache
def _greeting() -> bytes:
    return _request([{"role": "user", "content": "Explain Python's assert statement."}], tools=2)


def _request(messages: list[Json], tools: int) -> bytes:
    request = {"model": str(model_folder()), "stream": True, "max_tokens": 100_000, "tools": _tools(tools)}
    return json.dumps({**request, "messages": messages}, ensure_ascii=False).encode()


@cache
def _tools(tools: int) -> list[Json]:
    return [{"type": "function", "function": function} for function in corpus.tools(tools)]


def _conversation(tokens: int) -> list[Json]:
    """An agent's history, with a call and its result for each thousand tokens. No message has been sent before."""
    serial = next(_serial)
    messages: list[Json] = [
        {"role": "system", "content": f"You are coding agent {serial}."},
        {"role": "user", "content": f"Review the library for task {serial}."},
    ]
    for step, (remark, source) in enumerate(_steps(tokens // 1_000)):
        arguments = json.dumps({"path": f"lib/part_{step}.py", "limit": 100})
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "read_file", "arguments": arguments}}
        messages.append({"role": "assistant", "content": f"Step {serial}.{step}: {remark}", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"# {serial}.{step}\n{source}"})
    return messages


@cache
def _steps(steps: int) -> list[tuple[str, str]]:
    return list(islice(zip(corpus.prose(150), corpus.code(800), strict=False), steps))
