"""What the official SDKs make of output that the default model never writes. Run by `.ci/run sdks`."""

import unittest
from dataclasses import replace
from typing import Any

from clients import FUNCTION, QUESTION, Answer, Responses, clients
from rig import encode, serve

END = "<|im_end|>"
OSLO, LIMA = ("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})


def call(city: str) -> str:
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


class Served(unittest.TestCase):
    format = "qwen3"

    def setUp(self) -> None:
        self.url, self.engine = self.enterContext(serve(self.format, "--keep-alive", "0.2"))

    def check(self, output: str, expected: Answer) -> None:
        """Every SDK reads this output as expected, streamed or not."""
        self.engine.play(output)
        for client in clients(self.url):
            for stream in (False, True):
                with self.subTest(api=type(client).__name__, stream=stream):
                    answer = client.read(client.ask(QUESTION, stream))
                    self.assertEqual(answer, replace(expected, output_tokens=len(encode(output))))


class Qwen3(Served):
    def test_reasoning(self) -> None:
        self.check(f"<think>\nHm, é🦭.\n</think>\n\nFine.{END}", Answer("Hm, é🦭.", "Fine."))

    def test_parallel_calls(self) -> None:
        self.check(f"{call('Oslo')}\n{call('Lima')}{END}", Answer(calls=[OSLO, LIMA]))

    def test_text_around_calls(self) -> None:
        output = f"First.\n{call('Oslo')}\nThen.\n{call('Lima')}\nDone.{END}"
        self.check(output, Answer(text="First.\nThen.\nDone.", calls=[OSLO, LIMA]))

    def test_leaked_tokens(self) -> None:
        self.check(f"It<|pad|> is</think> fine<|im_start|>.</tool_call>{END}", Answer(text="It is fine."))

    def test_reasoning_and_calls_come_back_to_the_same_prompt(self) -> None:
        self.engine.play(f"<think>\nTwo cities.\n</think>\n\n{call('Oslo')}\n{call('Lima')}{END}")
        prompts = set()
        for client in clients(self.url):
            for stream in (False, True):
                client.ask(QUESTION + client.replay(client.ask(QUESTION, stream), "Sunny."), stream)
                prompts.add(self.engine.prompts[-1])
        self.assertEqual(len(prompts), 1, prompts)
        self.assertRegex(prompts.pop(), r"(?s)Two cities\..*Oslo.*Lima.*Sunny.*Sunny")

    def test_a_failure_never_passes_for_an_answer(self) -> None:
        self.engine.play("Half of an ans", 0.1, RuntimeError("out of memory"))
        for client in clients(self.url):
            for stream in (False, True):
                with self.subTest(api=type(client).__name__, stream=stream):
                    self.assertRaisesRegex(Exception, "out of memory", client.ask, QUESTION, stream)

    def test_keep_alives_carry_a_stream_through_a_silence_longer_than_its_timeout(self) -> None:
        self.engine.play("Wait", 3.0, f" for it.{END}")
        for client in clients(self.url, timeout=2):
            with self.subTest(api=type(client).__name__):
                self.assertEqual(client.read(client.ask(QUESTION, stream=True)).text, "Wait for it.")

    def test_stored_responses(self) -> None:
        self.engine.play(f"<think>\nHm.\n</think>\n\nFine.{END}")
        responses = Responses(self.url, timeout=60).sdk.responses
        history = [{"role": "user", "content": str(number)} for number in range(25)]
        events = list(responses.create(model="tiny", input=history, background=True, stream=True))
        id = events[0].response.id
        self.assertEqual(responses.retrieve(id), events[-1].response)
        self.assertEqual(list(responses.retrieve(id, stream=True, starting_after=3)), events[4:])
        with responses.stream(response_id=id, starting_after=3) as resumed:
            self.assertEqual(resumed.get_final_response().output_text, "Fine.")
        listed = [item.content[0].text for item in responses.input_items.list(id, order="asc")]
        self.assertEqual(listed, [message["content"] for message in history])
        responses.delete(id)
        self.assertRaisesRegex(Exception, "404", responses.retrieve, id)

    def test_a_tool_loop_on_a_websocket(self) -> None:
        self.engine.script = lambda prompt: [f"Fine.{END}" if "Sunny." in prompt else f"{call('Oslo')}{END}"]
        settings = {"model": "tiny", "store": False, "tools": [{"type": "function", "strict": False, **FUNCTION}]}
        with Responses(self.url, timeout=60).sdk.responses.connect() as socket:

            def last_event(**fields: Any) -> Any:
                socket.response.create(**settings, **fields)
                return next(event for event in socket if event.type in ("response.completed", "error"))

            first = last_event(input=QUESTION).response
            result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Sunny."}
            self.assertEqual(last_event(input=[result], previous_response_id=first.id).response.output_text, "Fine.")
            self.assertRegex(self.engine.prompts[-1], r"(?s)How is the weather.*Oslo.*Sunny")
            refusal = last_event(input=[result], previous_response_id=first.id)
            self.assertEqual((refusal.status, refusal.error.code), (404, "previous_response_not_found"))

    def test_conversations(self) -> None:
        self.engine.play(f"<think>\nHm.\n</think>\n\nFine.{END}")
        sdk = Responses(self.url, timeout=60).sdk
        messages = [{"role": "user", "content": str(number)} for number in range(25)]
        id = sdk.conversations.create(items=messages[:20], metadata={"topic": "counting"}).id
        added = sdk.conversations.items.create(id, items=messages[20:]).data
        self.assertEqual(sdk.conversations.items.retrieve(added[0].id, conversation_id=id), added[0])
        shortened = sdk.conversations.items.delete(added[0].id, conversation_id=id)
        self.assertEqual(shortened.metadata, {"topic": "counting"})
        del messages[20]
        updated = sdk.conversations.update(id, metadata={"state": "done"})
        self.assertEqual((updated.metadata, updated), ({"state": "done"}, sdk.conversations.retrieve(id)))

        self.assertEqual(sdk.responses.create(model="tiny", conversation=id, input="And?").conversation.id, id)
        listed = [item.content[0].text for item in sdk.conversations.items.list(id, order="asc")]
        self.assertEqual(listed, [*(message["content"] for message in messages), "And?", "Hm.", "Fine."])
        self.assertRegex(self.engine.prompts[-1], r"(?s)user\n0.*user\n24.*And\?")
        self.assertTrue(sdk.conversations.delete(id).deleted)
        self.assertRaisesRegex(Exception, "404", sdk.conversations.retrieve, id)

    def test_compaction(self) -> None:
        self.engine.play(f"They asked for a forecast.{END}")
        responses = Responses(self.url, timeout=60).sdk.responses
        compacted = responses.compact(model="tiny", input=QUESTION)
        responses.create(model="tiny", input=[*compacted.output, {"role": "user", "content": "And?"}])
        self.assertRegex(self.engine.prompts[-1], r"(?s)They asked for a forecast\..*And\?")
        self.assertNotIn("How is the weather?", self.engine.prompts[-1])


class Harmony(Served):
    format = "harmony"
    analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"

    def test_an_answer(self) -> None:
        self.check(f"{self.analysis}<|channel|>final<|message|>Fine.<|return|>", Answer("Hm.", "Fine."))

    def test_a_preamble_and_a_call(self) -> None:
        preamble = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
        header = "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
        self.check(f'{self.analysis}{preamble}{header}{{"city":"Oslo"}}<|call|>', Answer("Hm.", "Looking.", [OSLO]))


if __name__ == "__main__":
    unittest.main()
