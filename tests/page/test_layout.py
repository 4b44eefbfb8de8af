"""Small windows, and the colour scheme."""

from browser import PageTest
from playwright.sync_api import expect


class LayoutTest(PageTest):
    def test_it_fits_a_phone_and_follows_the_colour_scheme(self) -> None:
        self.page.set_viewport_size({"width": 380, "height": 700})
        self.say("x" * 300)
        expect(self.at("#save")).to_be_enabled()
        self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), 380)
        expect(self.at(".pane").first).to_have_css("background-color", "rgb(255, 255, 255)")
        self.page.emulate_media(color_scheme="dark")
        expect(self.at(".pane").first).to_have_css("background-color", "rgb(21, 24, 30)")

    def test_open_tools_leave_room_for_the_conversation_and_for_errors(self) -> None:
        self.say("Hello")
        for width, height in [(900, 600), (375, 700), (1280, 520)]:
            self.page.set_viewport_size({"width": width, "height": height})
            self.setting("Tools", "[" + "\n" * 40)
            self.assertGreaterEqual(self.at("#turns").evaluate("turns => turns.clientHeight"), 200)
            self.say("Again")
            self.at("summary", has_text="Request fields").scroll_into_view_if_needed()
            expect(self.at("summary", has_text="Request fields")).to_be_in_viewport()
            self.at("#inspector").scroll_into_view_if_needed()
            expect(self.alert).to_contain_text("Tools: ")
            expect(self.alert).to_be_in_viewport(ratio=1)
            self.assertEqual(self.page.evaluate("document.documentElement.scrollWidth"), width)
