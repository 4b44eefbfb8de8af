"""A server under measurement, and what it has used. Linux only."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .setup import TARGET

Command = list[str | int | Path]

# Such variables would point a subject at the user's own store, recordings or collector.
SETTINGS = re.compile("TOKENWEIR_(?!CI_)|OTEL_|LLAMA_ARG_|VLLM_")


@dataclass(frozen=True)
class Process:
    child: "subprocess.Popen[bytes]"
    log: Path

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise RuntimeError(f"the server has ended; see {self.log}")

    def cpu_seconds(self) -> float:
        """User and system time of all threads."""
        # The clock that clock_getcpuclockid(3) gives on Linux.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def peak_bytes(self) -> int:
        """The most resident memory since `reset_peak`."""
        return self._status_bytes("VmHWM")

    def reset_peak(self) -> None:
        Path(f"/proc/{self.child.pid}/clear_refs").write_text("5")

    def _status_bytes(self, name: str) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(re.findall(rf"{name}:\s*(\d+) kB", status)[0]) * 1024


@contextmanager
def spawn(name: str, command: Command, variables: Mapping[str, str]) -> Iterator[Process]:
    """Its output goes to a log of that name in the target folder."""
    log = TARGET / f"{name}.log"
    inherited = {key: value for key, value in os.environ.items() if not SETTINGS.match(key)}
    with log.open("wb") as output:
        child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env={**inherited, **variables})
    try:
        yield Process(child, log)
    finally:
        child.kill()
        child.wait()
