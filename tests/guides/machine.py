"""A reader's machine: an empty home, and the servers that were started in other terminals."""

import os
import re
import shlex
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mock_vllm import MockVllm

TIMEOUT_SECONDS = 300
LOG_TIMEOUT_SECONDS = 10
TOKENWEIR_PORT = "8000"
GUIDES_PORTS = [TOKENWEIR_PORT, "8001", "8002"]
# What downloads need. Anything else, such as a key or a TOKENWEIR_ setting, stays out.
KEPT_VARIABLES = re.compile(r"PATH|HF_.*|SSL_CERT_.*|(?i:(https?|no)_proxy)")


class Mismatch(Exception):
    """What happened is not what the guide says."""


@dataclass
class Server:
    command: str
    stop: Callable[[], None]


class Machine:
    """Takes and gives text with the guides' own ports, and uses free ones."""

    def __init__(self, home: Path, real_vllm: bool) -> None:
        self.home = home
        self.real_vllm = real_vllm
        self.servers: dict[str, Server] = {}
        self.exports: list[str] = []
        self.log_of_earlier_guides = ""
        # A socket that is bound and does not listen keeps its port from others, but lets a server have it.
        self.reservations = {port: reserve_port() for port in GUIDES_PORTS}
        self.ports = {port: str(held.getsockname()[1]) for port, held in self.reservations.items()}
        self.variables = {name: value for name, value in os.environ.items() if KEPT_VARIABLES.fullmatch(name)}
        self.variables.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
        self.variables |= {"HOME": str(home), "LANG": "C.UTF-8", "TOKENWEIR_PORT": self.ports[TOKENWEIR_PORT]}

    def close(self) -> None:
        for server in self.servers.values():
            server.stop()
        for held in self.reservations.values():
            held.close()

    def begin_guide(self) -> None:
        self.exports.clear()
        self.log_of_earlier_guides = self.log() if TOKENWEIR_PORT in self.servers else ""

    def to_local(self, text: str) -> str:
        return replace_ports(text.replace("0.0.0.0", "127.0.0.1"), self.ports)

    def from_local(self, text: str) -> str:
        return replace_ports(text, {local: shown for shown, local in self.ports.items()})

    def save(self, name: str, text: str, is_added: bool) -> None:
        path = self.home / name.removeprefix("~/")
        path.parent.mkdir(exist_ok=True)
        earlier = path.read_text() + "\n" if is_added else ""
        path.write_text(earlier + self.to_local(text))

    def run(self, command: str) -> tuple[int, str]:
        if command.startswith("export "):
            self.exports.append(command)
        self.wait_for_recorder()
        process = self.spawn("\n".join([*self.exports, command]), subprocess.PIPE)
        try:
            output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise Mismatch(f"it has not ended after {TIMEOUT_SECONDS} seconds") from None
        return process.returncode, self.from_local(output.decode())

    def start(self, command: str) -> None:
        """Starts a server in place of the one on its port, unless that is the same, and waits until it is ready."""
        named_port = re.search(r"--port (\d+)", command)
        port = named_port[1] if named_port else TOKENWEIR_PORT
        if earlier := self.servers.get(port):
            if earlier.command == command:
                return
            earlier.stop()
        program, _, model, *_ = [*shlex.split(command), ""]
        if program == "vllm" and not self.real_vllm:
            mock = MockVllm(model, int(self.ports[port]))
            threading.Thread(target=mock.serve_forever, args=[0.05], daemon=True).start()
            self.servers[port] = Server(command, mock.stop)
        else:
            self.start_process(command, port)

    def start_process(self, command: str, port: str) -> None:
        with (self.home / f"{port}.log").open("wb") as log:
            process = self.spawn(f"exec {command}", log.fileno())

        def stop() -> None:
            process.terminate()
            process.wait()

        self.servers[port] = Server(command, stop)
        wait_until(lambda: process.poll() is not None or self.answers(port, "/health"), TIMEOUT_SECONDS)
        if not self.answers(port, "/health"):
            raise Mismatch(f"the server did not get ready:\n{self.log(port)}")

    def spawn(self, script: str, output: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", self.to_local(script)],
            cwd=self.home,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def log(self, port: str = TOKENWEIR_PORT) -> str:
        return self.from_local((self.home / f"{port}.log").read_text(errors="replace"))

    def wait_for_log(self, is_there: Callable[[str], bool]) -> None:
        if not wait_until(lambda: is_there(self.log().removeprefix(self.log_of_earlier_guides)), LOG_TIMEOUT_SECONDS):
            raise Mismatch(f"tokenweir printed:\n{self.log()}")

    def wait_for_recorder(self) -> None:
        """Turns are written in the background. A reader is slower than that, and a test is not."""
        server = self.servers.get(TOKENWEIR_PORT)
        if server and "--record" in server.command:
            self.answers(TOKENWEIR_PORT, "/explain/requests/none")

    def answers(self, port: str, path: str) -> bool:
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.ports[port]}{path}", timeout=10):
            return True
        return False


def reserve_port() -> socket.socket:
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


def replace_ports(text: str, ports: dict[str, str]) -> str:
    return re.sub(r"(127\.0\.0\.1:|--port )(\d+)", lambda match: match[1] + ports.get(match[2], match[2]), text)


def wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
