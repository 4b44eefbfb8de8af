"""Uses the page in Chromium as a person would. Run it with `.ci/run page`.

crates/tokenweir/tests/it/page.rs starts the servers, on an engine that says each message back.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import unittest
from functools import partial
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, expect, sync_playwright

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": \'Oslo\'}}\n</tool_call>'
TURN = f"<think>Hm.</think>Hello world\n{CALL}"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script></textarea><a href=javascript:alert(3)>&amp;"
HOSTILE = (
    f"<think>{MARKUP}</think>{MARKUP}\x1b[2J\u202e\n\nevent: explanation\ndata: {{}}\n\n"
    f'<tool_call>{{"name": "<img src=x>", "arguments": {{"a": "{MARKUP}"}}}}</tool_call>'
)
IMAGE = Path(__file__).parent.parent / "crates/tokenweir/tests/images/river.png"
PASTE_IMAGE = """(editor, base64) => {
    const clipboardData = new DataTransfer();
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    clipboardData.items.add(new File([bytes], "image.png", { type: "image/png" }));
    editor.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
}"""
# Without these, Chromium calls home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class PageTest(unittest.TestCase):
    browser: Browser

    @classmethod
    def setUpClass(cls) -> None:
        chromium = shutil.which("chromium")
        assert chromium, "chromium is not on the PATH"
        cls.browser = cls.enterClassContext(sync_playwright()).chromium.launch(executable_path=chromium, args=QUIET)
        expect.set_options(timeout=30_000)

    def setUp(self) -> None:
        self.page = self.enterContext(self.browser.new_page(viewport={"width": 1440, "height": 800}))
        self.at, self.press = self.page.locator, self.page.keyboard.press
        self.faults: list[str] = []
        self.urls: list[str] = []
        self.page.on("pageerror", lambda error: self.faults.append(error.message))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        self.page.on("console", lambda message: self.faults.append(message.text))
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.goto(os.environ["PAGE_URL"])
        expect(self.at("#served")).to_contain_text("tiny")

    def tearDown(self) -> None:
        # The console tells of each refusal too, and the tests look for those on the page.
        self.assertEqual([fault for fault in self.faults if "responded with a status of 4" not in fault], [])
        own = (os.environ["PAGE_URL"], os.environ["LOCKED_PAGE_URL"])
        self.assertEqual([url for url in self.urls if not url.startswith(own)], [])

    def say(self, text: str) -> None:
        self.at("#message").fill(text)
        self.press("Enter")

    def click(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def paste(self, format_name: str, text: str) -> None:
        self.page.get_by_text("Paste an output").click()
        self.at("#format").select_option(format_name)
        self.at("#output").fill(text)

    def became(self, fate: str) -> str:
        return "".join(self.at(f"#tokens .{fate}").all_text_contents())

    def save_and_parse(self) -> dict[str, Any]:
        with self.page.expect_download() as download:
            self.click("Save as case")
        line = Path(download.value.path()).read_bytes()
        parsed = subprocess.run(
            [os.environ["PROGRAM"], "parse", "--jsonl"], input=line, capture_output=True, check=True
        )
        case, result = json.loads(line), json.loads(parsed.stdout)
        calls = [call["function"] for call in result["tool_calls"]]
        got = {
            "reasoning": result["reasoning_content"],
            "content": result["content"],
            "tool_calls": [{"name": call["name"], "arguments_text": call["arguments"]} for call in calls],
            "finish_reason": result["finish_reason"],
        }
        self.assertEqual(got, case["expect"])
        return case

    def test_a_turn_shows_its_prompt_tokens_and_events(self) -> None:
        self.say(TURN)
        expect(self.at(".turn.assistant")).to_contain_text("mended single_quotes")
        expect(self.at(".status")).to_have_text("complete")
        expect(self.at("#prompt")).to_contain_text("The weather in a city")
        expect(self.at("#prompt .control").first).to_have_text("<|im_start|>")
        fates = [self.became(fate) for fate in ("reasoning", "content", "name")]
        self.assertEqual(fates, ["Hm.", "Hello world", '"get_weather"'])
        expect(self.at("#events summary").last).to_contain_text("[DONE]")
        self.at("#events summary", has_text="get_weather").click()
        expect(self.at("#events pre")).to_contain_text('"object": "chat.completion.chunk"')

        self.at(".token", has_text="</think>").hover()
        expect(self.at("#inspector")).to_contain_text("marker: a marker")
        expect(self.at("#inspector .drawn")).to_contain_text("-96.250")
        self.assertEqual("".join(self.save_and_parse()["chunks"]), TURN)

    def test_tools_and_their_results_can_be_edited(self) -> None:
        self.page.get_by_text("Tools", exact=True).click()
        self.at("#tools").fill('[{"type": "function", "function": {"name": "get_tide"}}]')
        self.say(CALL)
        result = self.page.get_by_label("result of get_weather")
        result.fill("rain")
        self.click("Send results")
        expect(self.at(".turn .content")).to_contain_text("rain")
        expect(self.at("#prompt")).to_contain_text(re.compile(r'get_tide.*"city": "Oslo".*tool\nrain', re.DOTALL))

        result.fill("sun")
        self.press("Enter")
        expect(self.at(".turn .content p")).to_have_text(["sun"])
        self.click("Inspect")
        expect(self.at("#prompt")).not_to_contain_text("sun")
        self.assertEqual(self.became("name"), '"get_weather"')

    def test_a_pasted_image_goes_with_its_message(self) -> None:
        for file in [IMAGE.read_bytes(), IMAGE.read_bytes()[:-20]]:
            count = self.at("#images img").count()
            self.at("#message").evaluate(PASTE_IMAGE, base64.b64encode(file).decode())
            expect(self.at("#images img")).to_have_count(count + 1)
        self.say("Hello")
        expect(self.page.get_by_role("alert")).to_contain_text("image 2 of the last user message")

        self.say("Hello again")
        expect(self.at("#status")).to_contain_text("Left out of the prompt: image: its file is cut off")
        expect(self.at("#prompt .control", has_text="<|image|>")).to_have_count(1)
        expect(self.at(".turn img").first).not_to_have_js_property("naturalWidth", 0)
        self.click("Remove this image")
        expect(self.at(".turn img")).to_have_count(1)

    def test_the_keyboard_is_enough(self) -> None:
        expect(self.at("#message")).to_be_focused()
        self.press("Control+a")
        self.page.keyboard.type("Hello")
        self.press("Shift+Enter")
        self.page.keyboard.type("a<t")
        self.press("Enter")
        expect(self.at("#save")).to_be_enabled()
        # Past the button, the three settings and the prompt.
        for _ in range(6):
            self.press("Tab")
        for key, told in [
            ("Home", r"token 0 .*Hello content.*logprobs"),
            ("ArrowDown", r"token 2 .*a content"),
            ("ArrowRight", r"token 3 .*< content.*held until token 5"),
            ("End", r"token 5 .*control_token"),
        ]:
            self.press(key)
            expect(self.at("#inspector")).to_have_text(re.compile(told))
        self.press("Tab")
        expect(self.at("#events summary").first).to_be_focused()

        self.page.get_by_role("radio", name="Chat").focus()
        self.press("ArrowRight")
        expect(self.at("#output")).to_be_visible()

    def test_a_hostile_output_stays_text(self) -> None:
        for show in (self.say, partial(self.paste, "qwen3")):
            show(HOSTILE)
            expect(self.at(".status:visible")).to_have_text("complete")
            expect(self.at(".field.reasoning p:visible")).to_have_text(MARKUP)
            expect(self.at(".field.content p:visible")).to_contain_text(MARKUP + "␛[2J\\u{202e}")
            self.assertEqual(self.became("reasoning"), MARKUP)
            self.at("#tokens .name").first.hover()
            for event in self.at("#events summary:visible").all()[:5]:
                event.click()
            self.assertEqual(self.at("main :is(img, script, a)").count(), 0)
            self.assertEqual("".join(self.save_and_parse()["chunks"]), HOSTILE)

    def test_the_policy_forbids_markup_from_strings(self) -> None:
        with self.assertRaisesRegex(Exception, "TrustedHTML"):
            self.page.evaluate("document.body.innerHTML = '<b>'")
        self.faults = [fault for fault in self.faults if "TrustedHTML" not in fault]

    def test_a_pasted_output_follows_its_format_and_ending(self) -> None:
        self.paste("harmony", "")
        self.click("Load an example")
        expect(self.at("#result")).to_contain_text('{"city": "Paris"}')
        self.assertEqual(self.save_and_parse()["format"], "harmony")

        self.paste("", CALL[:-15])
        self.at("#finish").select_option("length")
        expect(self.at("#result .status")).to_have_text("truncated")
        expect(self.at("#tokens-count")).to_contain_text("tokens")
        self.save_and_parse()

    def test_tokens_show_as_they_come_and_stop_ends_them(self) -> None:
        self.say("Hello and hang")
        expect(self.at(".token")).to_have_text(["Hello"])
        self.click("Stop")
        expect(self.at(".turn.assistant")).to_contain_text("stopped")
        self.say("Again")
        expect(self.at(".turn .content p")).to_have_text("Again")

    def test_faults_are_told(self) -> None:
        for message, cause in [("Hello and fail", "out of order"), ("refuse me", "not like that")]:
            self.say(message)
            expect(self.page.get_by_role("alert")).to_contain_text(cause)
            self.click("Clear")
        self.page.get_by_text("Tools", exact=True).click()
        self.at("#tools").fill("[{")
        self.say("Hello")
        expect(self.page.get_by_role("alert")).to_contain_text("Tools: ")

    def test_a_recorded_turn_is_found_by_its_requests_id(self) -> None:
        with self.page.expect_response("**/explain/chat") as answer:
            self.say(f"<think>Hm.</think>{MARKUP}")
        expect(self.at("#save")).to_be_enabled()
        prompt = self.at("#prompt").text_content()
        self.page.get_by_text("Recorded", exact=True).click()
        expect(self.at("#prompt")).to_be_empty()
        self.at("#request-id").fill("unknown")
        self.press("Enter")
        expect(self.page.get_by_role("alert")).to_contain_text("no turn of the request `unknown`")
        self.at("#request-id").fill(answer.value.headers["x-request-id"])
        self.press("Enter")
        expect(self.at("#choices .content p")).to_have_text(MARKUP)
        self.assertEqual((self.at("#prompt").text_content(), self.became("reasoning")), (prompt, "Hm."))

    def test_it_asks_for_the_key(self) -> None:
        self.page.goto(os.environ["LOCKED_PAGE_URL"])
        for title, key in [("needs an API key", "wrong"), ("refused that key", os.environ["PAGE_KEY"])]:
            expect(self.page.get_by_role("dialog")).to_contain_text(title)
            self.page.keyboard.type(key)
            self.press("Enter")
        expect(self.at("#served")).to_contain_text("tiny")
        self.say("Hello")
        expect(self.at(".turn .content p")).to_have_text("Hello")

    def test_it_fits_a_phone_and_follows_the_colour_scheme(self) -> None:
        self.page.set_viewport_size({"width": 380, "height": 700})
        self.say("x" * 300)
        expect(self.at("#save")).to_be_enabled()
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 380)
        expect(self.at(".pane").first).to_have_css("background-color", "rgb(255, 255, 255)")
        self.page.emulate_media(color_scheme="dark")
        expect(self.at(".pane").first).to_have_css("background-color", "rgb(21, 24, 30)")


if __name__ == "__main__":
    unittest.main()
