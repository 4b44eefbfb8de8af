"""Claude Code, Codex and LangChain, unmodified, each give one trajectory for a loop of five calls.

The programs are named as for test_agents.py. This Python needs langchain and langchain-openai.
"""

import json
import os
import subprocess
import unittest
import urllib.error
import urllib.request
from contextlib import suppress

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import SecretStr
from rig import TOKENS
from test_agents import AgentCase, call

NUMBERS = range(1, 6)


class Trajectories(AgentCase):
    def server_flags(self) -> list[str]:
        return ["--history", "exact", "--record", str(self.home / "turns")]

    def call_five_times(self, tool: str, arguments: str) -> None:
        """Has the model reason and call in a spelling that no template writes. `arguments` have `#` for a number."""
        odd_call = f'<tool_call>\n{{"name":  "{tool}", "arguments": {arguments}}}\n</tool_call>'
        turn = f"<think>\nStep #.\n</think>\n\nOn it. \n{odd_call}"
        self.turns = [*(turn.replace("#", str(number)) for number in NUMBERS), "All done."]
        self.say(*self.turns)

    def check_one_trajectory(self, result: str) -> None:
        # This waits until the turns are in their file.
        with suppress(urllib.error.HTTPError):
            urllib.request.urlopen(f"{self.url}/explain/requests/none")
        command = [os.environ["TOKENWEIR_PROGRAM"], "trajectories", str(self.home / "turns")]
        [trajectory] = map(json.loads, subprocess.check_output(command).splitlines())
        self.assertEqual((len(trajectory["turns"]), trajectory["fallback"]), (6, None))
        tokens = [TOKENS[id].decode("latin-1") for id in trajectory["ids"]]
        whole = "".join(tokens).encode("latin-1").decode()
        self.assertEqual(whole, self.engine.prompts[-1] + "All done.<|im_end|>")
        sampled = "".join(token for token, mask in zip(tokens, trajectory["mask"], strict=True) if mask)
        self.assertEqual(sampled, "".join(self.turns))
        for number in NUMBERS:
            self.assertIn(result.replace("#", str(number)), whole)

    def test_claude_code(self) -> None:
        for number in NUMBERS:
            (self.home / f"{number}.txt").write_text(f"Note {number} is here.")
        self.call_five_times("Read", f'{{ "limit":5.0,  "file_path":"{self.home}/#\\u002etxt", }}')
        self.assertIn("All done.", self.claude("--allowedTools", "Read", stdin="Read the notes."))
        self.check_one_trajectory("Note # is here.")

    def test_claude_code_when_it_tidies_arguments(self) -> None:
        path = str(self.home / "notes.py")
        self.turns = [
            call("Bash", command=f"cd {self.home} && echo note $((1)) is here"),
            call("Write", file_path=path, content="a = 1  \nb = 2\n"),
            call("Read", file_path=path),
            call("Edit", file_path=path, old_string="b = 2", new_string="b = 3  "),
            call("Bash", command="for n in 2 3 4 5; do echo note $n is here; done", timeout="5000"),
            "All done.",
        ]
        self.say(*self.turns)
        self.assertIn("All done.", self.claude("--allowedTools", "Bash", "Write", "Edit", "Read", stdin="Take notes."))
        self.check_one_trajectory("note # is here")

    def run_codex(self, *flags: str) -> None:
        self.call_five_times("exec_command", """{ "login":False,  'cmd':"echo note $((#)) is here" }""")
        self.assertIn("All done.", self.codex(*flags, "Print the notes."))
        self.check_one_trajectory("note # is here")

    def test_codex(self) -> None:
        self.run_codex()

    def test_codex_on_a_websocket(self) -> None:
        self.run_codex("--config", "model_providers.tokenweir.supports_websockets=true")

    def test_langchain(self) -> None:
        def read_note(title: str, number: int) -> str:
            """Reads a note."""
            return f"{title} {number} is here."

        self.call_five_times("read_note", '{ "number":#,  "title":"N\\u00f6te" }')
        model = ChatOpenAI(model="tiny", base_url=f"{self.url}/v1", api_key=SecretStr("unused"))
        state = create_agent(model, [read_note]).invoke({"messages": [{"role": "user", "content": "Read the notes."}]})
        self.assertEqual(state["messages"][-1].content, "All done.")
        self.check_one_trajectory("Nöte # is here.")


if __name__ == "__main__":
    unittest.main()
