"""What the page says when something goes wrong, and the way on from there."""

from browser import ONE_MODEL, PageTest, serve
from playwright.sync_api import expect

KEY = "sésame"
HALF_A_CALL = 'Hello\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Os'


class MistakeTest(PageTest):
    def test_send_works_once_a_mistake_is_fixed(self) -> None:
        for setting, wrong, cause, right in [
            ("Tools", "[{", "Tools: ", ""),
            ("Request fields", '{"max_tokens": "many"}', "max_tokens", "{}"),
            ("Request fields", '{"stream": false}', "leave out `stream`", ""),
            ("System message", "refuse me", "not like that", ""),
        ]:
            self.setting(setting, wrong)
            self.say("Hello")
            expect(self.alert).to_contain_text(cause)
            self.setting(setting, right)
            self.click("Send")
            self.expect_conversation("Hello", "Hello")
            expect(self.alert).to_be_empty()
            self.click("Clear")

    def test_an_engines_failure_is_told_and_send_tries_again(self) -> None:
        self.say("Hello and fail")
        expect(self.alert).to_contain_text("out of order")
        self.click("Send")
        self.wait_for_answer()
        self.expect_conversation("Hello and fail", "Hello")
        self.assertEqual(self.requests_sent(), 2)


class DyingServerTest(PageTest):
    def start(self) -> None:
        self.server = self.enterContext(serve(*ONE_MODEL, "--shutdown-timeout", "0.01"))
        self.visit(self.server)
        self.wait_until_connected()
        self.type(f"{HALF_A_CALL} and hang")
        expect(self.at("#tokens")).to_contain_text('"Os')

    def expect_broken_answer(self, cause: str) -> None:
        expect(self.alert).to_contain_text(cause)
        expect(self.alert).to_contain_text("can be saved as a case")
        expect(self.at(".turn .ending")).to_have_text(["broke off, and left out of later prompts"])
        expect(self.at(".turn .arguments p")).to_have_text('{"city": "Os')
        case, printed = self.save()
        self.assertEqual("".join(case["chunks"]), HALF_A_CALL)
        self.assertIn('call to get_weather (truncated): {"city": "Os', printed)

    def test_a_server_that_is_killed(self) -> None:
        self.server.process.kill()
        self.expect_broken_answer("The connection broke mid-answer. Check that the server still runs.")
        self.at(".turn textarea").fill("Hello")
        self.click("Send")
        expect(self.alert).to_contain_text("The server cannot be reached")

        self.enterContext(serve(*ONE_MODEL, port=self.server.url.split(":")[-1].rstrip("/")))
        self.click("Send")
        expect(self.at(".turn .ending")).to_have_text("finish_reason stop")

    def test_a_server_that_shuts_down(self) -> None:
        self.server.process.terminate()
        self.expect_broken_answer("the server is shutting down")


class KeyTest(PageTest):
    def start(self) -> None:
        self.visit(self.enterContext(serve(*ONE_MODEL, "--api-key", KEY)))

    def answer_dialog(self, title: str, key: str | None) -> None:
        expect(self.page.get_by_role("dialog")).to_contain_text(title)
        self.page.keyboard.type(key or "")
        self.press("Enter" if key else "Escape")

    def test_it_asks_until_the_key_is_right_and_does_not_keep_it(self) -> None:
        self.answer_dialog("needs an API key", "wrong")
        self.answer_dialog("refused that key", KEY)
        self.wait_until_connected()
        self.say("Hello")
        self.page.reload()
        self.assertNotIn("same", self.page.evaluate("JSON.stringify([sessionStorage, localStorage])"))
        self.answer_dialog("needs an API key", KEY)
        self.expect_conversation("Hello", "Hello")

    def test_the_key_can_be_given_after_escape(self) -> None:
        for ask_again in ("Give the key", "API key", "Send"):
            self.answer_dialog("needs an API key", None)
            expect(self.alert).to_contain_text("needs an API key")
            self.click(ask_again)
            self.answer_dialog("API key", KEY)
            self.wait_until_connected()
            expect(self.alert).to_be_empty()
            expect(self.at("#model")).to_have_value("tiny")
            expect(self.at("#format option[value=harmony]")).to_be_attached()
            self.wait_for_answer()
            self.page.reload()
        self.expect_conversation("What's the weather in Paris?", "What's the weather in Paris?")
