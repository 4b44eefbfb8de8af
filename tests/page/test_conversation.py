"""Sending messages, images and the results of calls."""

import re

from browser import CALL, IMAGE, PageTest
from playwright.sync_api import expect

TWO_CALLS = CALL + CALL.replace("Oslo", "Rome")


class ConversationTest(PageTest):
    def test_tools_and_their_results_can_be_edited(self) -> None:
        self.setting("Tools", '[{"type": "function", "function": {"name": "get_tide"}}]')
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

    def test_each_result_shows_its_call_and_enter_moves_on(self) -> None:
        self.say(TWO_CALLS)
        expect(self.at(".turn.tool .call")).to_have_text(['{"city": "Oslo"}', '{"city": "Rome"}'])
        first, second = self.page.get_by_label("result of get_weather").all()
        expect(first).to_be_focused()
        self.page.keyboard.type("rain\n")
        expect(second).to_be_focused()
        self.click("Send results")
        expect(self.status).to_contain_text("no result yet")
        self.page.keyboard.type("sun\n")
        self.expect_conversation(TWO_CALLS, "rain", "sun", "sun")
        self.assertEqual(self.requests_sent(), 2)

    def test_enter_in_an_empty_result_sends_it_empty(self) -> None:
        self.say(TWO_CALLS)
        self.page.keyboard.type("\nsun\n")
        self.expect_conversation(TWO_CALLS, "", "sun", "sun")

    def test_a_pasted_image_goes_with_its_message(self) -> None:
        whole, cut = IMAGE.read_bytes(), IMAGE.read_bytes()[:-20]
        self.paste_image(self.at("#message"), whole)
        self.paste_image(self.at("#message"), cut)
        self.say("Hello")
        expect(self.alert).to_contain_text("image 2 of the last user message")
        self.at("#images button").last.click()
        self.click("Send")
        self.expect_conversation("Hello", "Hello")

        self.paste_image(self.at(".turn textarea"), cut)
        self.say("Hello again")
        expect(self.status).to_contain_text("Left out of the prompt: image: its file is cut off")
        expect(self.at("#prompt .control", has_text="<|image|>")).to_have_count(1)
        expect(self.at(".turn img").first).not_to_have_js_property("naturalWidth", 0)
        self.click("Remove this image")
        expect(self.at(".turn img")).to_have_count(1)

    def test_tokens_show_as_they_come_and_stop_ends_them(self) -> None:
        self.type("Hello and hang")
        expect(self.at(".token")).to_have_text(["Hello"])
        self.click("Stop")
        expect(self.at(".turn.assistant")).to_contain_text("stopped")
        self.assertEqual(self.save()[0]["chunks"], ["Hello"])
        self.say("Again")
        self.expect_conversation("Hello and hang", "Hello", "Again", "Again")
        self.assertEqual(self.at("#prompt").inner_text().count("Hello"), 1)

    def test_a_double_click_sends_once(self) -> None:
        self.at("#message").fill("Hello and hang")
        self.button("Send").dblclick()
        expect(self.at(".token")).to_have_text(["Hello"])
        expect(self.at(".turn.assistant")).to_have_attribute("aria-busy", "true")
        self.click("Clear")

        # The second click comes after the answer, when the button is there to send its result.
        self.at("#message").fill(CALL)
        self.click("Send")
        self.page.get_by_label("result of get_weather").fill("rain")
        self.at("#send").dispatch_event("click", {"detail": 2})
        self.expect_conversation(CALL, "rain")
        self.assertEqual(self.requests_sent(), 2)

    def test_send_answers_a_message_that_was_edited(self) -> None:
        self.say("Helo")
        self.click("Send")
        expect(self.status).to_contain_text("Type a message")
        self.at(".turn textarea").fill("Hello")
        self.click("Send")
        self.wait_for_answer()
        self.expect_conversation("Hello", "Hello")
