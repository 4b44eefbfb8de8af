"""The plug-in, driven through vLLM's own classes as its server drives them. Skipped where vLLM is not installed."""

import random

import pytest
from samples import ARGUMENTS, CALL, END, MESSAGES, SCHEMA, TOOLS, TURN, cuts
from transformers import AutoTokenizer

pytest.importorskip("vllm")

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser import ParserManager
from vllm.plugins import load_general_plugins
from vllm.reasoning import ReasoningParserManager

NAMED = {"type": "function", "function": {"name": "get_weather"}}
OWN_FORMAT = """
name = "own"
reasoning = "<think{suffix}>{text}</think{suffix}>"
call_id = "functions.{name}:{index}"

[[calls]]
wrapper = "<tool_call>{call}</tool_call>"
call = '{"name": "{name}", "arguments": {arguments}}'
"""


def get_parser(tokenizer, tool="tokenweir", reasoning="tokenweir", **more):
    load_general_plugins()
    return ParserManager.get_parser(tool, reasoning, enable_auto_tools=True, tokenizer=tokenizer, **more)


def chat(**fields):
    return ChatCompletionRequest(**{"messages": MESSAGES, "tools": TOOLS} | fields)


def read_whole(parser, request, prompt, ids):
    parser.set_prompt_token_ids(prompt)
    reasoning, content, calls = parser.parse("unused", request, enable_auto_tools=True, model_output_token_ids=ids)
    return reasoning or "", content or "", [[call.name, call.arguments] for call in calls]


def read_streamed(parser, request, prompt, pieces):
    reasoning, content, calls = "", "", []
    for number, piece in enumerate(pieces, 1):
        if delta := parser.parse_delta("unused", piece, request, prompt, finished=number == len(pieces)):
            reasoning += delta.reasoning or ""
            content += delta.content or ""
            for call in delta.tool_calls:
                if call.id:
                    calls.append([call.function.name, ""])
                calls[call.index][1] += call.function.arguments or ""
    return reasoning, content, calls


FULL_STOP_ID = 13
WEATHER = ["get_weather", ARGUMENTS]
CASES = {
    "a turn": (chat(), TURN + END, ("A tool knows.", "Let me look.", [WEATHER])),
    "two calls": (chat(), f"</think>{CALL}\n{CALL}{END}", ("", "", [WEATHER, WEATHER])),
    "one call allowed": (chat(parallel_tool_calls=False), f"</think>{CALL}{CALL}{END}", ("", "", [WEATHER])),
    "no calls allowed": (chat(tool_choice="none"), TURN + END, ("A tool knows.", "Let me look.", [])),
    "a cut-off call": (chat(), "</think>" + CALL[:-15], ("", "", [["get_weather", ARGUMENTS[:-1]]])),
    "a stop string": (chat(stop="ee"), "Hm.</think>I see", ("Hm.", "I s", [])),
    "a stop id": (chat(stop_token_ids=[FULL_STOP_ID]), "Hm</think>Yes.", ("Hm", "Yes", [])),
    "a JSON answer": (
        chat(tools=None, response_format={"type": "json_object"}),
        'Hm.</think> {"a": "</think>"}' + END,
        ("Hm.", '{"a": "</think>"}', []),
    ),
    "a named call": (chat(tool_choice=NAMED), f"Hm.</think>\n{ARGUMENTS}{END}", ("Hm.", "", [WEATHER])),
    "a required call": (
        chat(tool_choice="required"),
        f'Hm.</think>[{{"name": "get_weather", "parameters": {ARGUMENTS}}}]{END}',
        ("Hm.", "", [WEATHER]),
    ),
    "the Responses API": (
        ResponsesRequest(input="Weather?", tools=[{"type": "function", "name": "get_weather", "parameters": SCHEMA}]),
        TURN + END,
        ("A tool knows.", "Let me look.", [WEATHER]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_reply_is_the_same_whole_and_in_any_cuts(tokenizer, model, name):
    request, text, expected = CASES[name]
    parser_class, prompt, ids = get_parser(tokenizer), model.render(MESSAGES).ids, tokenizer.encode(text)
    assert read_whole(parser_class(tokenizer, request.tools), request, prompt, ids) == expected
    for seed in range(10):
        pieces = list(cuts(ids, random.Random(seed)))
        assert read_streamed(parser_class(tokenizer, request.tools), request, prompt, pieces) == expected


def test_hidden_reasoning_is_not_streamed_but_is_counted(tokenizer, model):
    parser, ids = get_parser(tokenizer)(tokenizer), tokenizer.encode(TURN + END)
    reply = read_streamed(parser, chat(include_reasoning=False), model.render(MESSAGES).ids, [[id] for id in ids])
    assert reply == ("", "Let me look.", [WEATHER])
    assert parser.count_reasoning_tokens(ids) == len(tokenizer.encode("A tool knows."))


def test_a_forced_call_gets_vllms_grammar(tokenizer):
    parser = get_parser(tokenizer)(tokenizer)
    assert parser.adjust_request(chat(tool_choice=NAMED)).structured_outputs.json == SCHEMA
    assert parser.adjust_request(chat()).structured_outputs is None


def test_a_grammar_waits_for_the_end_of_this_turns_reasoning(tokenizer, model):
    load_general_plugins()
    gate = ReasoningParserManager.get_reasoning_parser("tokenweir")(tokenizer=tokenizer)
    assert gate.is_reasoning_end(model.render(MESSAGES, chat_template_kwargs={"enable_thinking": False}).ids)
    earlier = {"role": "assistant", "reasoning_content": "Hm.", "content": "No."}
    prompt = model.render([*MESSAGES, earlier, *MESSAGES]).ids
    assert not gate.is_reasoning_end(prompt)
    ids = tokenizer.encode("A tool knows.\n</think>")
    ended = [gate.is_reasoning_end_streaming(prompt + ids[: at + 1], ids[at : at + 1]) for at in range(len(ids))]
    assert ended == [False] * (len(ids) - 1) + [True]


@pytest.mark.real_model
def test_a_grammar_does_not_wait_for_a_model_that_never_reasons():
    tokenizer = AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
    assert "</think>" in tokenizer.get_vocab()
    prompt = tokenizer.encode(tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, tokenize=False))
    assert get_parser(tokenizer)(tokenizer).is_reasoning_end(prompt)


@pytest.fixture
def own_format(tokenizer, monkeypatch, tmp_path):
    path = tmp_path / "own.toml"
    path.write_text(OWN_FORMAT)
    monkeypatch.setenv("TOKENWEIR_FORMAT", str(path))
    monkeypatch.setenv("TOKENWEIR_MODEL", tokenizer.name_or_path)
    monkeypatch.setattr(tokenizer, "name_or_path", "a name that only vLLM knows")


def test_a_closer_may_have_a_checkpoints_suffix(tokenizer, own_format):
    gate = get_parser(tokenizer)(tokenizer).reasoning_parser
    texts = ["</think>", "</think:6124c>\n", "<think:6124c>", "</think> <think>"]
    assert [gate.is_reasoning_end(tokenizer.encode(text)) for text in texts] == [True, True, False, False]


def test_call_ids_have_the_shape_that_the_model_needs(tokenizer, own_format):
    past = {"id": "functions.f:0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    request = chat(messages=[*MESSAGES, {"role": "assistant", "tool_calls": [past]}])
    _, _, [call] = get_parser(tokenizer)(tokenizer).parse(CALL, request)
    assert call.id == "functions.get_weather:1"


def test_other_parsers_are_left_alone_and_cannot_be_mixed_in():
    assert get_parser(None, "hermes", None).__module__.startswith("vllm.")
    assert get_parser(None, None, None) is None
    with pytest.raises(TypeError, match="cannot be combined"):
        get_parser(None, reasoning="qwen3")
    with pytest.raises(TypeError, match="gpt-oss"):
        get_parser(None, is_harmony=True)
