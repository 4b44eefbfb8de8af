import pickle
import random
import sys
import threading

import numpy as np
import pytest
from samples import ARGUMENTS, CALL, END, MESSAGES, TOOLS, TURN, cuts

from tokenweir import (
    Arguments,
    CallEnd,
    CallStart,
    Content,
    Format,
    LoadError,
    Parser,
    Reasoning,
    RequestError,
    parse_batch,
)


def fields(output):
    calls = [(call.name, call.arguments, call.status) for call in output.tool_calls]
    return output.reasoning, output.content, calls, output.finish_reason


EXPECTED = ("A tool knows.", "Let me look.", [("get_weather", ARGUMENTS, "complete")], "tool_calls")


@pytest.fixture
def parser(model):
    return model.render(MESSAGES, tools=TOOLS).parser


def test_a_formats_name_is_enough_for_text():
    output = Parser("qwen3", tools=TOOLS).parse(f"<think>\n{TURN}")
    assert fields(output) == EXPECTED
    assert output.tool_calls[0].id.startswith("call_")
    assert pickle.loads(pickle.dumps(output)) == output


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_ids_read_as_their_text_does_and_padding_is_ignored(parser, tokenizer, container):
    ids = tokenizer.encode(TURN + END + "padding")
    assert fields(parser.parse(container(ids))) == fields(parser.parse(TURN)) == EXPECTED


def test_ids_without_an_end_id_were_cut_off(parser, tokenizer):
    ids = tokenizer.encode(TURN.removesuffix("}}\n</tool_call>"))
    assert fields(parser.parse(ids))[2:] == ([("get_weather", ARGUMENTS[:-1], "truncated")], "length")
    assert fields(parser.parse(ids, "stop")) == EXPECTED


def test_a_special_marker_spelled_from_ordinary_tokens_is_text(parser, tokenizer):
    ids = tokenizer.encode(TURN, split_special_tokens=True)
    assert parser.parse(ids).tool_calls == []


def test_a_lone_surrogate_does_not_raise():
    assert Parser("hermes").parse("Troms\udcc3").content.rstrip("\ufffd") == "Troms"


def test_the_prompt_decides_where_the_output_starts(model):
    closed = model.render(MESSAGES, chat_template_kwargs={"enable_thinking": False})
    for parser in closed.parser, Parser(model, prompt=closed.ids), Parser(model, prompt=closed.text):
        assert parser.parse("Snow.").content == "Snow."
    assert Parser(model).parse("Snow?").reasoning == "Snow?"


def test_a_continued_answer_is_content(model):
    messages = [*MESSAGES, {"role": "assistant", "content": "It is"}]
    prompt = model.render(messages, continue_final_message=True)
    for parser in prompt.parser, Parser(model, prompt=prompt.ids, continue_final_message=True):
        assert parser.parse("<think>cold.").content == "cold."


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("as_ids", [False, True])
def test_the_events_of_any_cuts_add_up_to_the_whole(parser, tokenizer, as_ids, seed):
    stream = parser.stream()
    pieces = cuts(tokenizer.encode(TURN + END) if as_ids else TURN, random.Random(seed))
    events = [event for piece in pieces for event in stream.push(piece)] + stream.finish()

    def text(kind):
        return "".join(event.text for event in events if isinstance(event, kind))

    assert fields(stream.output) == EXPECTED
    assert (text(Reasoning), text(Content), text(Arguments)) == ("A tool knows.", "Let me look.", ARGUMENTS)
    edges = [event for event in events if isinstance(event, CallStart | CallEnd)]
    assert edges == [CallStart(stream.output.tool_calls[0].id, "get_weather"), CallEnd("complete")]


def test_a_stream_says_when_to_stop_the_engine():
    stream = Parser("hermes", stop="###").stream()
    assert (stream.push("One #"), stream.done) == ([Content("One ")], False)
    assert (stream.push("## two"), stream.done) == ([], True)
    with pytest.raises(RuntimeError, match=r"until finish\(\)"):
        _ = stream.output
    stream.finish()
    assert (stream.output.content, stream.output.matched_stop) == ("One ", "###")
    for again in stream.finish, lambda: stream.push("more"):
        with pytest.raises(RuntimeError, match="is finished"):
            again()


def test_a_batch_reads_each_output_with_its_own_parser(parser, tokenizer):
    parsers = [parser, Parser("hermes"), Parser("hermes", tools=TOOLS, tool_choice="none")]
    outputs = parse_batch(parsers, [tokenizer.encode(TURN + END), "Cut", CALL], [None, "length", "stop"])
    assert [fields(output) for output in outputs] == [EXPECTED, ("", "Cut", [], "length"), ("", "", [], "stop")]
    with pytest.raises(ValueError, match="3 parsers were given for 1 outputs"):
        parse_batch(parsers, ["One"])


def test_a_batch_lets_other_threads_run():
    parser, may_run, ran = Parser("hermes"), threading.Event(), []
    parser.parse("")  # The first result imports its class, which gives the GIL up too.
    thread = threading.Thread(target=lambda: ran.append(may_run.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now the other thread gets the GIL only if it is given up.
    try:
        thread.start()
        may_run.set()
        for _ in range(1000):
            parse_batch([parser] * 100, ["`a` b\n" * 100] * 100)
            if ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_a_format_comes_from_a_file_or_a_template(tmp_path, tokenizer):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeffname = "mine"\r\nreasoning = "<hm>{text}</hm>"\r\n'.encode())
    assert Format(path).name == "mine"
    assert fields(Parser(path).parse("<hm>Well.</hm>Yes."))[:2] == ("Well.", "Yes.")
    found = Format.from_template(tokenizer.chat_template, {"eos_token": END})
    assert fields(Parser(found, tools=TOOLS, prompt="<think>\n").parse(TURN)) == EXPECTED


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda _: Parser("qwen33"), LoadError, "`qwen33` is neither a file nor one of the formats: .*qwen3"),
        (lambda _: Format.from_template("{% if %}"), LoadError, "the chat template is not valid"),
        (lambda _: Parser(3), TypeError, "3 is not a Format"),
        (lambda _: Parser("qwen3", tool=TOOLS), TypeError, "unexpected keyword argument 'tool'"),
        (lambda _: Parser("qwen3", tools=[print]), TypeError, "not builtin_function"),
        (lambda _: Parser("qwen3", tools=[{"type": "function"}]), RequestError, r"tools\[0\].function"),
        (lambda _: Parser("qwen3").parse([1, 2]), TypeError, "token ids need a Model"),
        (lambda parser: parser.parse(b"bytes"), TypeError, "not bytes"),
        (lambda parser: parser.parse(np.array([[1, 2]])), TypeError, "a token id is an int, not list"),
        (lambda parser: parser.parse([5, -100]), ValueError, "-100 is not a token id"),
        (lambda parser: parser.parse("", "eos"), ValueError, "'stop' or 'length', not 'eos'"),
    ],
)
def test_a_mistake_is_named(parser, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(parser)
