"""What the panes show of an answer, and of a pasted or a recorded output."""

import re
from functools import partial

from browser import CALL, PageTest
from playwright.sync_api import expect

TURN = f"<think>Hm.</think>Hello world\n{CALL}"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script></textarea><a href=javascript:alert(3)>&amp;"
HOSTILE = (
    f"<think>{MARKUP}</think>{MARKUP}\x1b[2J\u202e\n\nevent: explanation\ndata: {{}}\n\n"
    f'<tool_call>{{"name": "<img src=x>", "arguments": {{"a": "{MARKUP}"}}}}</tool_call>'
)


class PanesTest(PageTest):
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

        self.reload()
        expect(self.at("#choices .content p")).to_have_text(MARKUP)

    def test_a_pasted_call_to_a_tool_that_is_not_offered_gets_a_hint(self) -> None:
        self.paste("pythonic", "[get_tide(port='Oslo')]")
        expect(self.at("#result .hint")).to_contain_text(
            "get_tide is not among the tools, so the call to it is read as content"
        )
        self.click("Offer get_tide")
        expect(self.at("#result .arguments p")).to_have_text('{"port":"Oslo"}')
        expect(self.at("#result .hint")).to_have_count(0)
        expect(self.at("#tools")).to_have_value(re.compile("get_weather.*get_tide", re.DOTALL))

    def test_fields_without_an_effect_are_named(self) -> None:
        self.setting("Request fields", '{"temprature": 0}')
        self.say("Hello")
        expect(self.status).to_have_text("Fields that had no effect: temprature.")
