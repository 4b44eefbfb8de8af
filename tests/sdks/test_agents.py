"""Claude Code and Codex against the program, on a scripted engine.

CLAUDE_PROGRAM and CODEX_PROGRAM name them, and TOKENWEIR_PROGRAM ours. Each runs in an empty home, with a dummy key.
"""

import base64
import json
import os
import struct
import subprocess
import sys
import tempfile
import unittest
import urllib.request
import zlib
from itertools import pairwise
from pathlib import Path

from rig import serve

BOOK = "mcp__calendar__book_room"


def call(name: str, **arguments: str) -> str:
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def screenshot() -> bytes:
    """A black PNG of 32 by 32 pixels."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 32, 32, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(33 * 32))) + chunk(b"IEND", b"")


class AgentCase(unittest.TestCase):
    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.url, self.engine = self.enterContext(serve("qwen3", *self.server_flags()))

    def server_flags(self) -> list[str]:
        return []

    def say(self, *turns: str) -> None:
        """Has the model take these turns, one for each prompt."""
        self.engine.script = lambda prompt: [turns[prompt.count("<|im_start|>assistant") - 1]]

    def run_agent(self, command: list[str], variables: dict[str, str], stdin: str = "") -> str:
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), **variables}
        done = subprocess.run(
            command,
            input=stdin,
            env=environment,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def claude(self, *flags: str, stdin: str) -> str:
        variables = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_AUTH_TOKEN": "unused",
            "ANTHROPIC_MODEL": "tiny",
            **{f"ANTHROPIC_DEFAULT_{size}_MODEL": "tiny" for size in ("HAIKU", "SONNET", "OPUS")},
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "ENABLE_TOOL_SEARCH": "true",
        }
        return self.run_agent([os.environ["CLAUDE_PROGRAM"], "--print", *flags], variables, stdin)

    def codex(self, *arguments: str) -> str:
        settings = f"""
            model = "tiny"
            model_provider = "tokenweir"
            web_search = "disabled"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            features.apps = false
            model_providers.tokenweir = {{ name = "tokenweir", base_url = "{self.url}/v1", wire_api = "responses" }}
        """
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text(settings)
        return self.run_agent([os.environ["CODEX_PROGRAM"], "exec", "--skip-git-repo-check", *arguments], {})


class Agents(AgentCase):
    def check_prompts(self, count: int) -> list[str]:
        """There were so many prompts, and each extends the one before."""
        self.assertEqual(len(self.engine.prompts), count)
        for earlier, later in pairwise(self.engine.prompts):
            shared = len(os.path.commonprefix([earlier, later]))
            self.assertEqual(earlier[shared:][:200], "", f"it became {later[shared:][:200]!r}")
        return self.engine.prompts

    def test_claude_code_finds_an_mcp_tool_and_calls_it(self) -> None:
        self.say(call("ToolSearch", query="room"), call(BOOK, day="Friday"), "It is booked.")
        server = {"command": sys.executable, "args": [str(Path(__file__).resolve().with_name("calendar_server.py"))]}
        servers = json.dumps({"mcpServers": {"calendar": server}})
        answer = self.claude("--mcp-config", servers, "--allowedTools", BOOK, stdin="Book a room.")
        self.assertIn("It is booked.", answer)
        first, second, third = self.check_prompts(3)
        self.assertNotIn("The day of the booking.", first)
        self.assertIn("The day of the booking.", second)
        self.assertIn("Room 7 on Friday.", third)

    def test_claude_code_is_told_that_its_web_search_failed(self) -> None:
        self.say(call("WebSearch", query="tides in Oslo"), "I could not search.")
        self.assertIn("I could not search.", self.claude("--allowedTools", "WebSearch", stdin="When is high tide?"))
        self.assertIn("which this server cannot run", self.engine.prompts[-1])
        self.check_prompts(2)

    def test_claude_code_goes_on_after_a_screenshot(self) -> None:
        self.say("I cannot see it.", "Hello again.")
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(screenshot()).decode()}
        content = [{"type": "image", "source": source}, {"type": "text", "text": "What is this?"}]
        pasted = json.dumps({"type": "user", "message": {"role": "user", "content": content}})
        flags = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        self.assertIn("I cannot see it.", self.claude(*flags, stdin=pasted + "\n"))
        self.assertIn("Hello again.", self.claude("--continue", stdin="Say hello."))
        self.assertIn("[image omitted]", self.check_prompts(2)[1])

    def test_codex_finishes_a_tool_loop_on_a_websocket(self) -> None:
        commands = [call("exec_command", cmd=f"echo $((6 * {number}))th") for number in (7, 8)]
        self.say(*(f"<think>\nHm.\n</think>\n\n{command}" for command in commands), "All done.")
        on_a_socket = ["--config", "model_providers.tokenweir.supports_websockets=true"]
        self.assertIn("All done.", self.codex(*on_a_socket, "Multiply."))
        self.assertRegex(self.check_prompts(3)[2], r"(?s)42th.*48th")
        with urllib.request.urlopen(f"{self.url}/metrics") as metrics:
            counts = [line for line in metrics.read().decode().splitlines() if 'route="/v1/responses"' in line]
        # One handshake, and no refusal that could have made it fall back to HTTP.
        self.assertEqual(len(counts), 2, counts)
        self.assertIn('tokenweir_requests_total{route="/v1/responses",status="101"} 1', counts)

    def test_codex_goes_on_after_a_screenshot(self) -> None:
        self.say("I cannot see it.", "Hello again.")
        (self.home / "screen.png").write_bytes(screenshot())
        self.assertIn("I cannot see it.", self.codex("What is this?", "--image", "screen.png"))
        self.assertIn("Hello again.", self.codex("resume", "--last", "Say hello."))
        self.assertIn("[image omitted]", self.check_prompts(2)[1])


if __name__ == "__main__":
    unittest.main()
