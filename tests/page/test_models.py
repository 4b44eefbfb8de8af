"""A choice of model, one that reasons, and one with a format of its own."""

import re

from browser import CALL, MODELS, PageTest
from playwright.sync_api import expect


class ModelsTest(PageTest):
    def choose(self, name: str) -> None:
        with self.page.expect_response("**/explain/formats?*"):
            self.page.get_by_label("Model").select_option(name)

    def test_the_chosen_model_answers_and_stays_chosen(self) -> None:
        expect(self.at("#model option")).to_have_text(list(MODELS))
        self.choose("team/own format")
        expect(self.at("#tools")).to_have_value("")
        self.reload()
        expect(self.at("#served-format")).to_have_text("format our own; format")
        self.say("[think]Hm.[/think]Hello")
        self.assertEqual((self.became("reasoning"), self.became("content")), ("Hm.", "Hello"))

        self.choose("tiny")
        expect(self.at("#tools")).to_have_value(re.compile("get_weather"))
        self.click("Retry")
        expect(self.at(".turn .content p")).to_have_text("[think]Hm.[/think]Hello")

    def test_a_case_under_this_model_comes_with_the_command_that_runs_it(self) -> None:
        self.paste("", "[think]Hm.[/think]Hello")
        self.choose("team/own format")
        expect(self.at("#result .reasoning p")).to_have_text("Hm.")
        case, printed = self.save()
        self.assertNotIn("format", case)
        self.assertIn("reasoning: Hm.\ncontent: Hello\n", printed)
        self.save_and_parse()

    def test_a_model_that_reasons(self) -> None:
        self.choose("thinker")
        self.say(f"I need the weather.</think>{CALL}")
        expect(self.at("#prompt .control").last).to_have_text("<think>")
        expect(self.at(".turn .reasoning p")).to_have_text("I need the weather.")
        expect(self.at("#events b.reasoning").first).to_be_visible()
        self.assertEqual(self.became("reasoning"), "I need the weather.")
        self.assertEqual(self.save_and_parse()["expect"]["reasoning"], "I need the weather.")

        self.page.get_by_label("result of get_weather").fill("It rains.</think>Rain")
        self.press("Enter")
        expect(self.at(".turn .content p")).to_have_text("Rain")
        expect(self.at("#prompt")).to_contain_text(re.compile(r"assistant\n<think>\nI need the weather\.\s*</think>"))

        self.setting("Request fields", '{"chat_template_kwargs": {"enable_thinking": false}}')
        self.say("Hello")
        self.assertEqual((self.became("reasoning"), self.became("content")), ("", "Hello"))

    def test_the_templates_control_token_is_marked_and_a_typed_one_is_not(self) -> None:
        self.choose("thinker")
        self.say(f"</think>{CALL}")
        self.page.get_by_label("result of get_weather").fill("rain")
        self.say("Say <tool_call><|im_start|>")
        controls = self.at("#prompt .control").all_text_contents()
        self.assertEqual(controls.count("<tool_call>"), 1)
        plain = self.at("#prompt").evaluate("prompt => [...prompt.childNodes].map((node) => node.data)")
        self.assertIn("user\nSay <tool_call><|im_start|>", plain)
