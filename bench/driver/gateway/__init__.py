"""Whole gateways, between one stand-in worker and one client. Linux only."""

import asyncio
import resource
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median

from ..report import Cell
from ..setup import Selection
from .subjects import SUBJECTS, Gateway, start
from .workloads import Figures, cold_turn, flooded, memory, next_turn, paced, prepare, screenshots, warm_up

__all__ = ["SUBJECTS", "WORKLOADS", "run"]

PATIENCE_SECONDS = 300
RIVALS = "tokenweir,smg"


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Gateway], Awaitable[Figures]]
    subjects: str = RIVALS
    rounds: int = 3


WORKLOADS = {
    # First, while the gateways are fresh.
    "memory": Workload(memory, "tokenweir*,smg", rounds=1),
    "flooded": Workload(flooded, "tokenweir*,smg,relay"),
    "flooded-20k-tokens": Workload(partial(flooded, tokens=20_000), rounds=1),
    "flooded-320-streams": Workload(partial(flooded, streams=320), rounds=1),
    "paced": Workload(paced, "tokenweir*,smg,relay"),
    "paced-in-step": Workload(partial(paced, batch=32), "tokenweir,smg,relay"),
    "paced-320-streams": Workload(partial(paced, streams=320), "tokenweir,smg,relay", rounds=1),
    "cold-turn": Workload(cold_turn, "tokenweir,smg*", rounds=5),
    "next-turn": Workload(next_turn, "tokenweir,smg*,tokenweir-vllm,relay", rounds=5),
    "next-turn-300-tools": Workload(partial(next_turn, tools=300)),
    "next-turn-1m-tokens": Workload(partial(next_turn, tokens=1_000_000), rounds=1),
    "screenshots": Workload(screenshots, "seeing-vllm", rounds=5),
}


def run(workloads: list[str], subjects: list[str]) -> list[Cell]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    prepare()
    return asyncio.run(_run(workloads, subjects))


async def _run(workloads: list[str], subjects: list[str]) -> list[Cell]:
    gateways: dict[str, Gateway] = {}
    rounds: dict[tuple[str, str, str], list[float]] = {}
    async with AsyncExitStack() as running:
        for name in workloads:
            workload = WORKLOADS[name]
            chosen = [subject for subject in Selection(workload.subjects).of(SUBJECTS) if subject in subjects]
            # The subjects take turns, so that a change in the machine's load meets them all.
            for subject in chosen * workload.rounds:
                if subject not in gateways:
                    gateways[subject] = await running.enter_async_context(start(subject))
                await asyncio.wait_for(warm_up(gateways[subject]), PATIENCE_SECONDS)
                figures = await asyncio.wait_for(workload.measure(gateways[subject]), PATIENCE_SECONDS)
                for (suffix, unit), value in figures.items():
                    rounds.setdefault((name + suffix, subject, unit), []).append(value)
    return [Cell(name, subject, median(values), unit) for (name, subject, unit), values in rounds.items()]
