"""The installed `tokenweir` command."""

import json
import os
import random
import re
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from openai import OpenAI
from samples import MESSAGES, TOOLS, cuts

import tokenweir

COMMAND = Path(sys.executable).with_name("tokenweir")
CASE_FILES = [Path(path) for path in os.environ.get("TOKENWEIR_CASE_FILES", "").split()]
OPTIONS = ("prompt", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop")


def run(*arguments, stdin=""):
    return subprocess.run([COMMAND, *arguments], input=stdin, capture_output=True, encoding="utf-8", check=False)


def start(*arguments):
    # Tests that run as a shell's background job would otherwise pass on its order to ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen([COMMAND, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")


def test_it_has_the_binarys_output_and_exit_statuses():
    assert run("--version").stdout == f"tokenweir {tokenweir.__version__}\n"
    assert [run(*arguments).returncode for arguments in (["parse"], ["--no-such-flag"])] == [1, 2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_command_that_waits_for_input(number):
    with start("parse", "--jsonl") as process:
        print(json.dumps({"format": "hermes", "text": "Ready"}), file=process.stdin, flush=True)
        assert "Ready" in process.stdout.readline()
        process.send_signal(number)
        assert process.wait(timeout=30) == -number


@pytest.mark.real_model
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_a_tool_call_to_its_end_despite_a_signal(number):
    with start("serve", "--port", "0") as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            client = OpenAI(base_url=f"{url}/v1", api_key="none")
            request = {"model": client.models.list().data[0].id, "messages": MESSAGES, "tools": TOOLS, "temperature": 0}
            with client.chat.completions.stream(**request) as stream:
                process.send_signal(number)
                [call] = stream.get_final_completion().choices[0].message.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Oslo"})
            assert process.wait(timeout=30) == 0
        finally:
            process.kill()


@cache
def format_of(name, template, special_tokens):
    if name:
        return tokenweir.Format(name)
    return tokenweir.Format.from_template(Path(template).read_text(encoding="utf-8"), dict(special_tokens))


def parser_for(case):
    tokens = tuple((name, token) for name, token in case.get("special_tokens", {}).items() if token)
    options = {key: case[key] for key in OPTIONS if key in case}
    options["include_stop_str_in_output"] = case.get("include_stop_str_in_output") or case.get("no_stop_trim")
    return tokenweir.Parser(format_of(case.get("format"), case.get("template"), tokens), **options)


@pytest.mark.parametrize("path", CASE_FILES, ids=lambda path: path.name)
def test_the_library_reads_a_case_file_as_the_command_does(path):
    cases = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    for case in cases:
        if "template" in case:
            case["template"] = str(path.parent / case["template"])
    lines = run("parse", "--jsonl", stdin="\n".join(map(json.dumps, cases))).stdout.removesuffix("\n").split("\n")
    for case, result in zip(cases, map(json.loads, lines), strict=True):
        parser, text, finish = parser_for(case), "".join(case.get("chunks", case.get("text"))), case.get("finish")
        stream = parser.stream()
        for piece in cuts(text, random.Random(0)):
            stream.push(piece)
        stream.finish(finish)
        for output in stream.output, parser.parse(text, finish):
            calls = [{"name": call.name, "arguments": call.arguments} for call in output.tool_calls]
            assert calls == [call["function"] for call in result["tool_calls"]], case["id"]
            fields = {"reasoning_content": output.reasoning, "content": output.content}
            assert (fields | {"finish_reason": output.finish_reason}).items() <= result.items(), case["id"]
