"""Whole gateways, between one stand-in worker and one client. Linux only."""

import asyncio
import resource
from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from ..report import Cell, Figures, Tally
from . import texts
from .agents import chain, chain_websocket, next_turn_exact
from .gateway import Gateway
from .streams import flooded, memory, paced, warm_up
from .subjects import SUBJECTS, start
from .turns import cold_turn, next_turn, screenshots

__all__ = ["SUBJECTS", "WORKLOADS", "run"]

PATIENCE_SECONDS = 300
OURS = {"tokenweir", "recording", "tracing"}
RIVALS = {*OURS, "baseline", "smg", "vllm-rust", "vllm-python"}
# vLLM's Python front end falls far behind with 320 streams.
FAST_RIVALS = RIVALS - {"vllm-python"}
OVER_HTTP = {"tokenweir-vllm", "tokenweir-sglang", "tokenweir-llama.cpp"}


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Gateway], Awaitable[Figures]]
    subjects: Collection[str]
    rounds: int = 3


WORKLOADS = {
    # First, while the gateways are fresh.
    "memory": Workload(memory, RIVALS | OVER_HTTP, rounds=1),
    "flooded": Workload(flooded, {*RIVALS, *OVER_HTTP, "relay"}),
    "flooded-20k-tokens": Workload(partial(flooded, tokens=20_000), RIVALS, rounds=1),
    "flooded-320-streams": Workload(partial(flooded, streams=320), FAST_RIVALS, rounds=1),
    "paced": Workload(paced, {*RIVALS, *OVER_HTTP, "relay"}),
    "paced-in-step": Workload(partial(paced, batch=32), {*RIVALS, "relay"}),
    "paced-320-streams": Workload(partial(paced, streams=320), {*FAST_RIVALS, "relay"}, rounds=1),
    "cold-turn": Workload(cold_turn, {*RIVALS, "smg-uncached"}, rounds=5),
    "next-turn": Workload(next_turn, {*RIVALS, "smg-uncached", "tokenweir-vllm", "relay"}, rounds=5),
    "next-turn-300-tools": Workload(partial(next_turn, tools=300), RIVALS),
    "next-turn-1m-tokens": Workload(partial(next_turn, tokens=1_000_000, turns=3), RIVALS, rounds=1),
    "next-turn-exact": Workload(next_turn_exact, {*OURS, "tokenweir-vllm", "relay"}),
    "chain": Workload(chain, {*OURS, "tokenweir-vllm"}),
    "chain-websocket": Workload(chain_websocket, {*OURS, "tokenweir-vllm"}),
    "screenshots": Workload(screenshots, {"seeing-vllm", "seeing-recording", "seeing-tracing"}, rounds=5),
}


def run(workloads: list[str], subjects: list[str], rounds: int | None) -> list[Cell]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    texts.prepare()
    return asyncio.run(_run(workloads, subjects, rounds))


async def _run(workloads: list[str], subjects: list[str], rounds: int | None) -> list[Cell]:
    gateways: dict[str, Gateway] = {}
    tally = Tally()
    async with AsyncExitStack() as running:
        for name in workloads:
            workload = WORKLOADS[name]
            chosen = [subject for subject in subjects if subject in workload.subjects]
            # The subjects take turns, so that a change in the machine's load meets them all.
            for subject in chosen * (rounds or workload.rounds):
                if subject not in gateways:
                    gateways[subject] = await running.enter_async_context(start(subject))
                await asyncio.wait_for(warm_up(gateways[subject]), PATIENCE_SECONDS)
                figures = await asyncio.wait_for(workload.measure(gateways[subject]), PATIENCE_SECONDS)
                tally.add(name, subject, figures)
    return tally.medians()
