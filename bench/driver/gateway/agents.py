"""Workloads in exact history: an agent gets a call, and sends its result, from the first turn on."""

import asyncio
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from statistics import mean
from typing import Protocol

from websockets.asyncio.client import ClientConnection, connect

from .. import corpus
from ..corpus import Json
from ..loopback import LOOPBACK
from ..report import Figures
from ..setup import encode, model_folder
from . import texts
from .gateway import Gateway
from .worker import Call, Script

EXACT = {"x-tokenweir-history": "exact"}
RESPONSES_ROUTE = "/v1/responses"
TOOL_COUNT = 30
# What the model's template writes between an answer's end token and the next answer.
AROUND_RESULT = (
    "\n<|start_of_role|>user<|end_of_role|>\n<tool_response>\n{}\n</tool_response><|end_of_text|>"
    "\n<|start_of_role|>assistant<|end_of_role|>"
)


@dataclass(frozen=True)
class Step:
    """What the model says, the call that it makes, and the call's result."""

    remark: str
    arguments: Json
    result: str

    @cached_property
    def script(self) -> Script:
        call = json.dumps({"name": "read_file", "arguments": self.arguments})
        text = f"{self.remark}\n<tool_call>\n{call}\n</tool_call><|end_of_text|>".lstrip()
        # The tokenizer would not split this word, so a prompt that was rendered again fails its check.
        before, _, after = text.rpartition("lib")
        return Script((*encode(before), *encode("l"), *encode("ib"), *encode(after)), is_flood=True)

    def check(self, text: str, function: Json) -> None:
        is_the_call = function["name"] == "read_file" and json.loads(function["arguments"]) == self.arguments
        if text.strip() != self.remark or not is_the_call:
            raise RuntimeError(f"wrong answer: {text!r}, {function}")


class Agent(Protocol):
    async def take_turn(self, step: Step) -> Call:
        """Sends a request, has the worker answer with the step's call, and keeps the result for the next request."""


async def next_turn_exact(gateway: Gateway) -> Figures:
    """The turns at about 100,000 tokens, of an agent that sends its whole history each time."""
    measured = range(81, 90)
    costs = await _work(gateway, ChatAgent(gateway), _steps(remark_tokens=40, result_tokens=1_000), measured)
    return {("", "ms"): mean(costs.values()) * 1e3}


async def chain(gateway: Gateway) -> Figures:
    """Each request names the stored response before it."""
    return await _chain(gateway, ResponsesAgent(gateway))


async def chain_websocket(gateway: Gateway) -> Figures:
    """The same on one WebSocket, with nothing stored."""
    url = f"ws://{LOOPBACK}:{gateway.port}{RESPONSES_ROUTE}"
    async with connect(url, additional_headers=EXACT, compression=None, proxy=None, max_queue=None) as socket:
        return await _chain(gateway, SocketAgent(gateway, socket))


async def _chain(gateway: Gateway, agent: Agent) -> Figures:
    windows = {"-turn-10": range(5, 16), "-turn-600": range(595, 606)}
    measured = [turn for window in windows.values() for turn in window]
    costs = await _work(gateway, agent, _steps(remark_tokens=0, result_tokens=110), measured)
    return {(suffix, "ms"): mean(costs[turn] for turn in window) * 1e3 for suffix, window in windows.items()}


async def _work(gateway: Gateway, agent: Agent, steps: Iterator[Step], measured: Collection[int]) -> dict[int, float]:
    """Takes turns up to the last that is measured, and gives the CPU time of each of those."""
    costs: dict[int, float] = {}
    history: list[tuple[Step, Call | None]] = []
    for turn, step in zip(range(1, max(measured) + 1), steps, strict=False):
        if turn in measured:
            start = await gateway.cpu_seconds()
            history.append((step, await agent.take_turn(step)))
            costs[turn] = await gateway.cpu_seconds() - start
        else:
            call = await agent.take_turn(step)
            history.append((step, call if turn == 1 else None))
    if not gateway.is_relay:
        await asyncio.to_thread(_check_prompts, history)
    return costs


def _check_prompts(history: list[tuple[Step, Call | None]]) -> None:
    """Each prompt that was kept must be the first one, and then every sampled id and every result."""
    expected: list[int] = []
    for turn, (step, call) in enumerate(history, 1):
        if call and turn == 1:
            expected = call.prompt()
        elif call and call.prompt() != expected:
            raise RuntimeError(f"the prompt of turn {turn} does not extend the ids before it")
        expected += [*step.script.ids, *encode(AROUND_RESULT.format(step.result))]


def _steps(remark_tokens: int, result_tokens: int) -> Iterator[Step]:
    serial = next(texts.serials)
    passages = zip(corpus.prose(remark_tokens), corpus.code(result_tokens), strict=True)
    for index, (remark, source) in enumerate(passages):
        arguments = {"path": f"task_{serial}/lib/part_{index}.py", "limit": 100}
        # A call in a code block that was left open would be text.
        remark = texts.in_ascii(remark).replace("`", "").strip()
        yield Step(remark, arguments, f"# {serial}.{index}\n{source}")


@dataclass
class ChatAgent:
    gateway: Gateway
    messages: list[Json] = field(default_factory=lambda: texts.conversation(0))

    async def take_turn(self, step: Step) -> Call:
        stream = await self.gateway.open(texts.request(self.messages, TOOL_COUNT), headers=EXACT)
        await stream.play_out(stream.call.play(step.script))
        answer = stream.reply.message()
        [call] = answer["tool_calls"]
        step.check(answer["content"], call["function"])
        self.messages += [answer, {"role": "tool", "tool_call_id": call["id"], "content": step.result}]
        return stream.call


class Chain:
    """The next request of a conversation that the server keeps."""

    def __init__(self) -> None:
        system, task = texts.conversation(0)
        self.request: Json = {
            "model": str(model_folder()),
            "instructions": system["content"],
            "tools": [{"type": "function", **tool["function"]} for tool in texts.tools(TOOL_COUNT)],
            "input": [task],
        }

    def advance(self, step: Step, last_event: Json) -> None:
        if last_event["type"] != "response.completed":
            raise RuntimeError(f"wrong answer: {last_event}")
        [call] = last_event["response"]["output"]
        step.check("", call)
        self.request["previous_response_id"] = last_event["response"]["id"]
        self.request["input"] = [{"type": "function_call_output", "call_id": call["call_id"], "output": step.result}]


@dataclass
class ResponsesAgent:
    gateway: Gateway
    chain: Chain = field(default_factory=Chain)

    async def take_turn(self, step: Step) -> Call:
        request = json.dumps({**self.chain.request, "stream": True}, ensure_ascii=False)
        stream = await self.gateway.open(request.encode(), RESPONSES_ROUTE, EXACT)
        await stream.play_out(stream.call.play(step.script))
        *_, (_, last_event) = stream.reply.events()
        self.chain.advance(step, last_event)
        return stream.call


@dataclass
class SocketAgent:
    gateway: Gateway
    socket: ClientConnection
    chain: Chain = field(default_factory=Chain)

    async def take_turn(self, step: Step) -> Call:
        request = {**self.chain.request, "type": "response.create", "store": False}
        await self.socket.send(json.dumps(request, ensure_ascii=False))
        last_event = asyncio.create_task(self._last_event())
        call = await self.gateway.next_call(unless=last_event)
        if call is None:
            raise ConnectionError(f"the request was refused: {last_event.result()}")
        async for _ in call.play(step.script):
            pass
        self.chain.advance(step, await last_event)
        return call

    async def _last_event(self) -> Json:
        while True:
            event: Json = json.loads(await self.socket.recv())
            if event["type"] in ("response.completed", "response.incomplete", "response.failed", "error"):
                return event
