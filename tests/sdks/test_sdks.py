"""What the official SDKs make of output that the default model never writes. Run by `.ci/run sdks`."""

import unittest
from dataclasses import replace

from clients import QUESTION, Answer, Responses, clients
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
