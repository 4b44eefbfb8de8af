"""Nothing that the user or the model wrote is lost: not to a reload, and not to a slip of the hand."""

from browser import CALL, IMAGE, PageTest
from playwright.sync_api import expect

TOOLS = '[{"type": "function", "function": {"name": "get_tide"}}]'
FILL_STORAGE = """(room) => {
    sessionStorage.clear();
    sessionStorage.room = "x".repeat(room);
    for (let size = 1 << 23; size >= 1; size /= 2) {
        try { sessionStorage[size] = "x".repeat(size); } catch {}
    }
    delete sessionStorage.room;
}"""


class ReloadTest(PageTest):
    def test_all_is_kept(self) -> None:
        self.setting("System message", "Be brief.")
        self.setting("Tools", TOOLS)
        self.setting("Request fields", '{"seed": 1}')
        self.paste_image(self.at("#message"), IMAGE.read_bytes())
        self.say("Hello")
        self.say(CALL)
        self.page.get_by_label("result of get_weather").fill("rain")
        self.at("#message").fill("A draft")
        self.paste("harmony", "A paste")

        self.reload()
        expect(self.at("#result .content p")).to_have_text("A paste")
        expect(self.at("#format")).to_have_value("harmony")
        self.page.get_by_text("Chat", exact=True).click()
        for editor, text in {
            "system": "Be brief.",
            "tools": TOOLS,
            "fields": '{"seed": 1}',
            "message": "A draft",
        }.items():
            expect(self.at(f"#{editor}")).to_have_value(text)
        self.expect_conversation("Hello", "Hello", CALL, "rain")
        self.assertEqual(self.became("name"), '"get_weather"')
        self.click("Send results")
        self.expect_conversation("Hello", "Hello", CALL, "rain", "A draft", "A draft")
        expect(self.at("#prompt")).to_contain_text('"city": "Oslo"')
        expect(self.at("#prompt .control", has_text="<|image|>")).to_have_count(1)

    def test_an_answer_under_way_is_kept_as_far_as_it_came(self) -> None:
        self.type("Hello and hang")
        expect(self.at("#events")).to_contain_text("Hello")
        self.reload()
        self.expect_conversation("Hello and hang", "Hello")
        expect(self.at(".turn.assistant")).to_contain_text("stopped")
        expect(self.at("#save")).to_be_enabled()

    def test_tokens_give_way_to_text_and_images_go_only_after_a_warning(self) -> None:
        self.say("Hello world")
        self.page.evaluate(FILL_STORAGE, 2000)
        self.reload()
        self.expect_conversation("Hello world", "Hello world")
        expect(self.button("Inspect")).to_be_disabled()

        self.at("#message").click()
        self.paste_image(self.at("#message"), IMAGE.read_bytes() + bytes(4000))
        self.reload()
        self.assertEqual(self.faults.pop(), "beforeunload")
        expect(self.status).to_contain_text("images were too large")
        self.expect_conversation("Hello world", "Hello world")


class UndoTest(PageTest):
    def test_enter_in_an_earlier_message_retry_and_clear_can_be_undone(self) -> None:
        whole = ["One", "One", "Two", "Two"]
        self.say("One")
        self.say("Two")

        self.at(".turn textarea").first.fill("Three")
        self.press("Enter")
        self.expect_conversation("Three", "Three")
        self.click("Undo")
        self.expect_conversation(*whole)
        self.click("Redo")
        self.expect_conversation("Three", "Three")
        self.click("Undo")

        self.click("Retry")
        self.expect_conversation("One", "One")
        self.click("Clear")
        self.expect_conversation()
        self.click("Undo")
        self.click("Undo")
        self.expect_conversation(*whole)
        self.assertEqual(self.became("content"), "Two")

    def test_a_request_that_fails_removes_nothing(self) -> None:
        self.say("One")
        self.say("Two")
        for tools, cause in [("[{", "Tools: "), ('[{"type": "function"}]', "tools[0]")]:
            self.setting("Tools", tools)
            self.click("Retry")
            expect(self.alert).to_contain_text(cause)
            self.expect_conversation("One", "One", "Two", "Two")
            expect(self.button("Undo")).to_be_hidden()

    def test_loading_an_example_can_be_undone(self) -> None:
        self.paste("qwen3", "My own")
        self.click("Load an example")
        expect(self.at("#result")).to_contain_text("Paris")
        self.click("Undo")
        expect(self.at("#output")).to_have_value("My own")
        expect(self.at("#result .content p")).to_have_text("My own")
