"""Uses the page in Chromium as a person would. Run the tests with `.ci/run page`.

crates/tokenweir/tests/it/page.rs gives them two models, and an engine that says each message back. After a message that
ends in " and hang" or " and fail", it says the rest and then does that.
"""

import atexit
import base64
import json
import os
import shutil
import subprocess
import tempfile
import time
import unittest
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from playwright.sync_api import Dialog, Locator, Page, expect, sync_playwright

PROGRAM, ENGINE, MODEL = (os.environ[f"PAGE_{name}"] for name in ("PROGRAM", "ENGINE", "MODEL"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TOKENWEIR_")}
ONE_MODEL = [MODEL, "--format", "qwen3", "--served-model-name", "tiny", "--engine", ENGINE]
# Each model's folder and format. No built-in format is like the last.
MODELS = {
    "tiny": (MODEL, "qwen3"),
    "thinker": (os.environ["PAGE_REASONING_MODEL"], "qwen3"),
    "team/own format": (MODEL, str(Path(__file__).with_name("own_format.toml"))),
}

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": \'Oslo\'}}\n</tool_call>'
IMAGE = Path(__file__).parents[2] / "crates/tokenweir/tests/images/river.png"
PASTE_IMAGE = """(editor, base64) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "image.png", { type: "image/png" }));
    editor.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""
KEEP_NOTHING = "() => { sessionStorage.clear(); Storage.prototype.setItem = () => {}; }"
# Without these, Chromium calls home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

UNTIL_EXIT = ExitStack()
atexit.register(UNTIL_EXIT.close)


@dataclass
class Server:
    url: str
    process: subprocess.Popen[str]


@contextmanager
def serve(*arguments: str, port: str = "0") -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "serve", *arguments, "--port", port, "--store", f"{folder}/store.db", "--log", "error"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
            try:
                assert process.stdout
                url = process.stdout.readline().split()[-1] + "/"
                wait_for(url + "health")
                yield Server(url, process)
            finally:
                process.kill()


def wait_for(url: str) -> None:
    for _ in range(600):
        with suppress(OSError), urllib.request.urlopen(url):
            return
        time.sleep(0.1)
    raise TimeoutError(f"{url} did not get ready")


@cache
def shared_server() -> Server:
    folder = Path(UNTIL_EXIT.enter_context(tempfile.TemporaryDirectory()))
    tables = [
        f"[[models]]\nnames = [{name!r}]\nmodel = {model!r}\nformat = {format!r}\nengines = [{ENGINE!r}]\n"
        for name, (model, format) in MODELS.items()
    ]
    (folder / "config.toml").write_text("".join(tables))
    server = UNTIL_EXIT.enter_context(serve("--config", f"{folder}/config.toml", "--record", f"{folder}/turns"))
    for name in MODELS:
        wait_for(f"{server.url}v1/models/{urllib.parse.quote(name)}")
    return server


@cache
def shared_tab() -> Page:
    """A new one for each test would take longer than the test."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on the PATH"
    expect.set_options(timeout=30_000)
    browser = UNTIL_EXIT.enter_context(sync_playwright()).chromium.launch(executable_path=chromium, args=QUIET)
    return browser.new_page(permissions=["clipboard-read", "clipboard-write"])


class PageTest(unittest.TestCase):
    """Each test starts with nothing kept, and fails if the page throws or asks another server for anything."""

    def setUp(self) -> None:
        self.page = shared_tab()
        self.page.set_viewport_size({"width": 1440, "height": 800})
        self.page.emulate_media(color_scheme="light")
        self.addCleanup(self.page.evaluate, KEEP_NOTHING)
        self.at, self.press = self.page.locator, self.page.keyboard.press
        self.alert, self.status = self.at("#error"), self.at("#status")
        self.faults: list[str] = []
        self.urls: list[str] = []
        self.own_urls: list[str] = []
        listeners: dict[Any, Callable[[Any], None]] = {
            "pageerror": lambda error: self.faults.append(error.message),
            "dialog": self.note_dialog,
            "console": lambda message: self.faults.append(message.text),
            "request": lambda request: self.urls.append(request.url),
        }
        for event, listener in listeners.items():
            self.page.on(event, listener)
            self.addCleanup(self.page.remove_listener, event, listener)
        self.start()

    def start(self) -> None:
        self.visit(shared_server())
        self.wait_until_connected()

    def tearDown(self) -> None:
        # The console tells of each request that fails too, and the tests look for those on the page.
        self.assertEqual([fault for fault in self.faults if not fault.startswith("Failed to load resource")], [])
        self.assertEqual([url for url in self.urls if not url.startswith(tuple(self.own_urls))], [])

    def note_dialog(self, dialog: Dialog) -> None:
        self.faults.append(dialog.type)
        dialog.accept()

    def visit(self, server: Server) -> None:
        self.own_urls.append(server.url)
        self.page.goto(server.url)

    def wait_until_connected(self) -> None:
        expect(self.at("#served-format")).to_contain_text("format")

    def reload(self) -> None:
        self.page.reload()
        self.wait_until_connected()

    def requests_sent(self) -> int:
        return sum(url.endswith("/explain/chat") for url in self.urls)

    def type(self, text: str) -> None:
        self.at("#message").fill(text)
        self.press("Enter")

    def say(self, text: str) -> None:
        """Sends a message, and waits for the end of its answer."""
        self.type(text)
        self.wait_for_answer()

    def wait_for_answer(self) -> None:
        expect(self.at("#send")).to_be_enabled()

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True).first

    def click(self, name: str) -> None:
        self.button(name).click()

    def setting(self, name: str, text: str) -> None:
        editor = self.page.get_by_label(name, exact=True)
        if not editor.is_visible():
            self.at("summary", has_text=name).click()
        editor.fill(text)

    def paste(self, format_name: str, text: str) -> None:
        self.page.get_by_text("Paste an output").click()
        self.at("#format").select_option(format_name)
        self.at("#output").fill(text)

    def paste_image(self, editor: Locator, file: bytes) -> None:
        count = self.at(".images img").count()
        editor.evaluate(PASTE_IMAGE, base64.b64encode(file).decode())
        expect(self.at(".images img")).to_have_count(count + 1)

    def became(self, fate: str) -> str:
        return "".join(self.at(f"#tokens .{fate}").all_text_contents())

    def expect_conversation(self, *texts: str) -> None:
        """The user's messages, the tools' results and the answers' content, in their order."""
        boxes = self.at("#turns :is(textarea, .content p)")
        expect(boxes).to_have_count(len(texts))
        self.assertEqual(boxes.evaluate_all("all => all.map((box) => box.value ?? box.textContent)"), list(texts))

    def save(self) -> tuple[dict[str, Any], str]:
        """Saves a case, and runs the command that the page gives in a shell. Gives the case and what that printed."""
        with self.page.expect_download() as download:
            self.click("Save as case")
        self.click("Copy")
        expect(self.button("Copied")).to_be_visible()
        command = self.page.evaluate("navigator.clipboard.readText()")
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        file = folder / download.value.suggested_filename
        download.value.save_as(file)
        environment = ENVIRONMENT | {"PATH": str(Path(PROGRAM).parent)}
        printed = subprocess.check_output(command, shell=True, cwd=folder, env=environment, text=True)
        return json.loads(file.read_text()), printed

    def save_and_parse(self) -> dict[str, Any]:
        case, _ = self.save()
        parse = [PROGRAM, "parse", "--jsonl"]
        result = json.loads(subprocess.check_output(parse, input=json.dumps(case).encode(), env=ENVIRONMENT))
        calls = [call["function"] for call in result["tool_calls"]]
        got = {
            "reasoning": result["reasoning_content"],
            "content": result["content"],
            "tool_calls": [{"name": call["name"], "arguments_text": call["arguments"]} for call in calls],
            "finish_reason": result["finish_reason"],
        }
        self.assertEqual(got, case["expect"])
        return case
