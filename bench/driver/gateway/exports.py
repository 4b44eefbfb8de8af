"""What tokenweir can export about each answer: a recorded turn, or spans."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ..loopback import read_request, serve

# An attribute that each answer's span has once.
ANSWER_ATTRIBUTE = b"gen_ai.usage.output_tokens"


@dataclass(frozen=True)
class Export:
    """The variables that turn it on, and how to count the answers that have arrived."""

    variables: dict[str, str]
    count_answers: Callable[[], int]

    async def check(self, answers: int) -> None:
        for _ in range(10):
            if self.count_answers() == answers:
                return
            await asyncio.sleep(1)
        raise RuntimeError(f"{self.count_answers()} of {answers} answers were exported")


@asynccontextmanager
async def recording(folder: Path) -> AsyncIterator[Export]:
    turns = folder / "turns"

    def count_lines() -> int:
        return sum(file.read_bytes().count(b"\n") for file in turns.glob("*.jsonl"))

    yield Export({"TOKENWEIR_RECORD": str(turns)}, count_lines)


@asynccontextmanager
async def tracing(_folder: Path) -> AsyncIterator[Export]:
    """Runs a collector for OTLP over HTTP."""
    answers = 0

    async def collect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal answers
        while True:
            _, spans = await read_request(reader)
            answers += spans.count(ANSWER_ATTRIBUTE)
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/x-protobuf\r\ncontent-length: 0\r\n\r\n")

    async with serve(collect) as address:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
            # A request's two spans leave at once. By default they would leave seconds after their measurement.
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4096",
        }
        yield Export(variables, lambda: answers)
