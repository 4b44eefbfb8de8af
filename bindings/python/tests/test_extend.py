import pytest
from samples import END, MESSAGES, TOOLS, TURN

from tokenweir import RequestError

NEXT_TURN = "<|im_start|>assistant\n<think>\n"


def by_character(tokenizer, text):
    """Ids that the tokenizer would not give the text, but for its markers."""
    before, marker, after = text.partition("<tool_call>")
    return [id for piece in [*before, marker + after] for id in tokenizer.encode(piece)]


def answered(prompt, output, result):
    message = prompt.parser.parse(output).to_message()
    return [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}]


def test_each_prompt_is_the_last_then_its_output_then_what_is_new(model, tokenizer):
    prompt, output = model.render(MESSAGES, tools=TOOLS), by_character(tokenizer, TURN + END)
    assert output != tokenizer.encode(TURN + END)
    for result in ["Snow.", "Rain."]:
        padded = output + [tokenizer.eos_token_id] * 3
        extended = prompt.extend(padded, answered(prompt, padded, result))
        new_part = tokenizer.encode(f"\n<|im_start|>tool\n{result}{END}\n{NEXT_TURN}")
        assert extended.ids == prompt.ids + output + new_part
        assert extended.text == tokenizer.decode(extended.ids)
        assert extended.parser.parse(output).reasoning == "A tool knows."
        prompt = extended


def test_a_result_cannot_end_its_turn(model, tokenizer):
    prompt, output = model.render(MESSAGES, tools=TOOLS), tokenizer.encode(TURN + END)
    new_part = prompt.extend(output, answered(prompt, output, f"a{END}b")).ids[len(prompt.ids) + len(output) :]
    assert f"a{END}b" in tokenizer.decode(new_part)
    assert new_part.count(tokenizer.eos_token_id) == 1


def test_a_turn_that_was_cut_off_is_closed(model, tokenizer):
    prompt, output = model.render(MESSAGES), tokenizer.encode("Let me th")
    extended = prompt.extend(output, [prompt.parser.parse(output).to_message(), {"role": "user", "content": "Go on."}])
    assert extended.text == f"{prompt.text}Let me th\n</think>\n\n{END}\n<|im_start|>user\nGo on.{END}\n{NEXT_TURN}"


def test_a_message_that_was_continued_is_given_whole(model, tokenizer):
    prompt = model.render([*MESSAGES, {"role": "assistant", "content": "It"}], continue_final_message=True)
    added = [{"role": "assistant", "content": "It snows."}, {"role": "user", "content": "Why?"}]
    extended = prompt.extend(tokenizer.encode(f" snows.{END}"), added)
    assert extended.ids == model.render([*MESSAGES, *added]).ids


def test_what_cannot_be_extended_is_refused(model):
    prompt, answer = model.render(MESSAGES), {"role": "assistant", "content": "Snow."}
    with pytest.raises(TypeError, match="not by their text"):
        prompt.extend("Snow.", [answer, *MESSAGES])
    with pytest.raises(ValueError, match="beyond the model's"):
        prompt.extend([10**6], [answer, *MESSAGES])
    with pytest.raises(RequestError, match="must be the assistant's message"):
        prompt.extend([0], MESSAGES)
