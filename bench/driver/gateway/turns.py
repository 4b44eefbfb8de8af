"""Workloads of long requests, which the template renders, and answers of one token."""

import asyncio
import json
from itertools import pairwise
from statistics import mean

from ..corpus import Json
from ..report import Figures
from ..setup import encode, tokenizer
from . import texts
from .gateway import Gateway, flood
from .http_worker import Exchange
from .images import data_url, screenshot
from .worker import Call

# By then a gateway has given back the memory of earlier requests.
FREEING_SECONDS = 4


async def cold_turn(gateway: Gateway, tokens: int = 100_000, tools: int = 30) -> Figures:
    """A long conversation that the gateway has not seen."""
    return await _turns(gateway, [texts.conversation(tokens)], tools)


async def next_turn(gateway: Gateway, tokens: int = 100_000, tools: int = 30, turns: int = 9) -> Figures:
    """Turns around that length, in each of which the gateway has seen all but the last call and its result."""
    messages = texts.conversation(tokens + turns // 2 * texts.STEP_TOKENS)
    first, *later = (messages[: len(messages) - 2 * steps_left] for steps_left in range(turns, -1, -1))
    await flood([await gateway.open(texts.request(first, tools))], texts.script(1))
    return await _turns(gateway, later, tools)


async def screenshots(gateway: Gateway, images: int = 20) -> Figures:
    """A history with a screenshot of 1 MB in each result. Its memory is the peak's growth, in sizes of the files."""
    files = [screenshot(next(texts.serials)) for _ in range(images)]
    messages: list[Json] = [{"role": "user", "content": "Fill in the form."}]
    for step, file in enumerate(files):
        call = {"id": f"call_{step}", "type": "function", "function": {"name": "screenshot", "arguments": "{}"}}
        result = [{"type": "image_url", "image_url": {"url": data_url(file)}}]
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    request = texts.request(messages, tool_count=2)
    await asyncio.sleep(FREEING_SECONDS)
    gateway.process.reset_peak()
    at_rest, start = gateway.process.resident_bytes(), await gateway.cpu_seconds()
    stream = await gateway.open(request)
    await flood([stream], texts.script(1))
    cpu, growth = await gateway.cpu_seconds() - start, gateway.process.peak_bytes() - at_rest
    assert isinstance(stream.call, Exchange)
    if [part["url"] for part in json.loads(stream.call.request)["content_parts"]] != list(map(data_url, files)):
        raise RuntimeError("the worker did not get the images")
    return {("", "ms"): cpu * 1e3, ("-memory", "times"): growth / sum(map(len, files))}


async def _turns(gateway: Gateway, histories: list[list[Json]], tools: int) -> Figures:
    costs, calls = [], []
    for messages in histories:
        request, start = texts.request(messages, tools), await gateway.cpu_seconds()
        stream = await gateway.open(request)
        await flood([stream], texts.script(1))
        costs.append(await gateway.cpu_seconds() - start)
        calls.append(stream.call)
    if not gateway.is_relay:
        await asyncio.to_thread(_check_prompts, calls, histories[-1], tools)
    return {("", "ms"): mean(costs) * 1e3}


def _check_prompts(calls: list[Call], messages: list[Json], tools: int) -> None:
    """The last prompt is held to the reference tokenizer, and each other to the one after it."""
    prompts = [call.prompt() for call in calls]
    text = tokenizer().decode(prompts[-1], skip_special_tokens=False)
    position = text.index(texts.tools(tools)[-1]["function"]["name"])
    for message in messages[1:]:
        position = text.index(message["content"], position)
    if encode(text) != prompts[-1]:
        raise RuntimeError("the prompt's ids are not those of the reference tokenizer")
    role_end = tokenizer().token_to_id("<|end_of_role|>")
    for earlier, later in pairwise(prompts):
        if later[: len(earlier)] != earlier or earlier[-1] != role_end or later[len(earlier) :].count(role_end) != 2:
            raise RuntimeError("a prompt is not the one before it with two more messages")
