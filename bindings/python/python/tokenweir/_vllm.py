"""The vLLM plug-in: `--tool-call-parser tokenweir` and `--reasoning-parser tokenweir`.

vLLM joins a reasoning parser and a tool parser, each of which sees only text, into the `Parser` that reads a reply.
The decoder reads both from token ids, so it takes that `Parser`'s place whenever one of the two names is chosen.
"""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.openai.responses.utils import construct_tool_dicts, should_continue_final_message
from vllm.parser.abstract_parser import DelegatingParser
from vllm.parser.abstract_parser import Parser as BaseParser
from vllm.parser.parser_manager import ParserManager
from vllm.parser.utils import count_history_tool_calls
from vllm.reasoning import ReasoningParser, ReasoningParserManager
from vllm.tool_parsers import ToolParser, ToolParserManager

from . import Arguments, CallStart, Content, Event, Model, Parser, Reasoning, Stream

NAME = "tokenweir"
TAIL_TOKENS = 64  # Enough for any marker and the line breaks after it, at a byte a token.
Request: TypeAlias = ChatCompletionRequest | ResponsesRequest


@functools.cache
def register() -> None:
    """vLLM calls this in each of its processes. It changes nothing for a server that does not choose our parsers."""
    ToolParserManager.register_module(NAME, module=ToolParserName)
    ReasoningParserManager.register_module(NAME, module=ReasoningGate)
    get_stock_parser = ParserManager.get_parser

    # vLLM has no registry of whole parsers.
    def get_parser(*args: Any, **kwargs: Any) -> Any:
        stock = get_stock_parser(*args, **kwargs)
        halves = {stock.tool_parser_cls, stock.reasoning_parser_cls} - {None} if stock else set()
        ours = halves & {ToolParserName, ReasoningGate}
        if not ours:
            return stock
        if kwargs.get("is_harmony"):
            raise TypeError("vLLM reads gpt-oss with its own parser; run `tokenweir serve` in front of it instead")
        if halves != ours:
            raise TypeError("tokenweir reads both reasoning and tool calls, and cannot be combined with another parser")
        chosen = {"tool_parser_cls": stock.tool_parser_cls, "reasoning_parser_cls": stock.reasoning_parser_cls}
        return type(ReplyParser.__name__, (ReplyParser,), chosen)

    ParserManager.get_parser = staticmethod(get_parser)


@functools.cache
def load_model(name_or_folder: str) -> Model:
    return Model(
        os.environ.get("TOKENWEIR_MODEL") or name_or_folder,
        format=os.environ.get("TOKENWEIR_FORMAT") or None,
        chat_template=os.environ.get("TOKENWEIR_CHAT_TEMPLATE") or None,
    )


class ToolParserName(ToolParser):
    """Stands for the plug-in among vLLM's tool parsers, and has a model that cannot be read fail at startup."""

    def __init__(self, tokenizer: Any, tools: Any = None) -> None:
        super().__init__(tokenizer, tools)
        load_model(tokenizer.name_or_path)


class ReasoningGate(ReasoningParser):
    """Tells vLLM's engine where reasoning ends, which is where a grammar starts to apply."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        blocks = load_model(tokenizer.name_or_path)._reasoning_markers()
        # Some checkpoints put a suffix of their own in each marker.
        closers = (r"(?::\S+?)?".join(map(re.escape, closer.split("{colon_suffix}"))) for _, closer in blocks)
        self._closers = [re.compile(closer) for closer in closers]
        self._opener, self._closer = next((block for block in blocks if "{colon_suffix}" not in block[1]), ("", ""))

    @property
    def reasoning_start_str(self) -> str | None:
        return self._opener or None

    @property
    def reasoning_end_str(self) -> str | None:
        return self._closer or None

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        """Whether a prompt leaves no room for reasoning."""
        return not self._closers or self._closes_within(self._text(input_ids[-TAIL_TOKENS:]).rstrip(), 1)

    def is_reasoning_end_streaming(self, input_ids: Sequence[int], delta_ids: Iterable[int]) -> bool:
        """Whether the newest tokens complete a closer. An older one may be of an earlier turn."""
        new = list(delta_ids)
        return self._closes_within(self._text(input_ids[-len(new) - TAIL_TOKENS :]), len(self._text(new)))

    def _closes_within(self, text: str, last_characters: int) -> bool:
        ends = (match.end() for closer in self._closers for match in closer.finditer(text))
        return any(end > len(text) - last_characters for end in ends)

    def _text(self, ids: Sequence[int]) -> str:
        return str(self.model_tokenizer.decode(list(ids), skip_special_tokens=False))


class ForcedCallParser(DelegatingParser):
    """vLLM forces a call by holding the answer to JSON of its own shape, which its stock parser reads."""

    tool_parser_cls = ToolParser


class ReplyParser(BaseParser):
    """Reads one choice of a reply. A reply that is not streamed is a stream of one piece."""

    always_adjust_request = True

    def __init__(self, tokenizer: Any, tools: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, tools, *args, **kwargs)
        self._model = load_model(tokenizer.name_or_path)
        self._forced = ForcedCallParser(tokenizer, tools, *args, **kwargs)
        self._prompt_ids: Sequence[int] | None = None
        self._stream: Stream | None = None
        self._past_calls: int | None = None
        self._calls = 0

    def adjust_request(self, request: Request) -> Request:
        self._start(request)  # A request that cannot be read is refused before anything is generated for it.
        return self._forced.adjust_request(request) if forces_call(request) else request

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt_ids = prompt_token_ids

    def set_history_tool_call_count(self, count: int) -> None:
        self._past_calls = count
        self._forced.set_history_tool_call_count(count)

    def is_reasoning_end(self, input_ids: list[int]) -> bool:
        return self.reasoning_parser is None or bool(self.reasoning_parser.is_reasoning_end(input_ids))

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return self._stream._reasoning_tokens if self._stream else 0

    def parse(
        self,
        model_output: str,
        request: Request,
        enable_auto_tools: bool = False,
        model_output_token_ids: Sequence[int] = (),
    ) -> tuple[str | None, str | None, list[FunctionCall] | None]:
        self._stream = self._start(request)
        push_last(self._stream, list(model_output_token_ids) or model_output, request)
        output = self._stream.output
        if forces_call(request):
            _, content, calls = self._forced.parse(output.content, request, enable_auto_tools)
        else:
            content, calls = output.content, []
            for index, call in enumerate(output.tool_calls):
                call_id = self._call_id(call.id, call.name, index, request)
                calls.append(FunctionCall(id=call_id, name=call.name, arguments=call.arguments))
        return output.reasoning or None, content or None, calls

    def parse_delta(
        self,
        delta_text: str,
        delta_token_ids: list[int],
        request: Request,
        prompt_token_ids: list[int] | None = None,
        *,
        finished: bool,
    ) -> DeltaMessage | None:
        if self._stream is None:
            self._prompt_ids = prompt_token_ids or self._prompt_ids
            self._stream = self._start(request)
        ids = list(delta_token_ids)
        delta = self._delta(push_last(self._stream, ids, request) if finished else self._stream.push(ids), request)
        if forces_call(request) and (content := delta.pop("content", None)):
            forced = self._forced.parse_delta(content, [], request, [], finished=finished)
            if forced and forced.tool_calls:
                delta["tool_calls"] = forced.tool_calls
        return DeltaMessage(**delta) if delta else None

    def _start(self, request: Request) -> Stream:
        prompt = None if self._prompt_ids is None else list(self._prompt_ids)
        return Parser(self._model, prompt=prompt, **parser_options(request)).stream()

    def _delta(self, events: list[Event], request: Request) -> dict[str, Any]:
        """Only the fields that have news, since vLLM sends every field that is set."""
        delta: dict[str, Any] = {}
        for event in events:
            match event:
                case Reasoning(text) if request.include_reasoning:
                    delta["reasoning"] = delta.get("reasoning", "") + text
                case Content(text):
                    delta["content"] = delta.get("content", "") + text
                case CallStart(given, name):
                    call_id = self._call_id(given, name, self._calls, request)
                    function = DeltaFunctionCall(name=name, arguments="")
                    call = DeltaToolCall(index=self._calls, id=call_id, type="function", function=function)
                    delta.setdefault("tool_calls", []).append(call)
                    self._calls += 1
                case Arguments(text) if "tool_calls" in delta:
                    delta["tool_calls"][-1].function.arguments += text
                case Arguments(text):
                    function = DeltaFunctionCall(arguments=text)
                    delta["tool_calls"] = [DeltaToolCall(index=self._calls - 1, function=function)]
        return delta

    def _call_id(self, given: str, name: str, index: int, request: Request) -> str:
        """vLLM shows the model past ids as they are, so they must go out in the shape that it needs."""
        if self._past_calls is None:
            self._past_calls = count_history_tool_calls(request)
        return self._model.format._history_call_id(given, name, self._past_calls + index)


def forces_call(request: Request) -> bool:
    choice = request.tool_choice
    return choice == "required" or getattr(choice, "type", None) in ("function", "custom")


def parser_options(request: Request) -> dict[str, Any]:
    if isinstance(request, ResponsesRequest):
        tools = construct_tool_dicts(request.tools, request.tool_choice)
        continues = should_continue_final_message(request.input)
    else:
        tools, continues = request.tools, request.continue_final_message
    constraint = request.extract_structured_outputs()
    is_json = constraint is not None and (constraint.json_object or constraint.json is not None)
    return {
        "tools": None if forces_call(request) else tools,
        "tool_choice": "none" if request.tool_choice == "none" else None,
        "parallel_tool_calls": request.parallel_tool_calls,
        "response_format": {"type": "json_object"} if is_json or forces_call(request) else None,
        "stop": request.stop,
        "include_stop_str_in_output": request.include_stop_str_in_output,
        "ignore_eos": request.ignore_eos,
        "continue_final_message": continues,
    }


def push_last(stream: Stream, chunk: str | list[int], request: Request) -> list[Event]:
    """vLLM does not tell a parser why the output ended, but the last id shows it."""
    if chunk and chunk[-1] in (getattr(request, "stop_token_ids", None) or ()):
        return stream.push(chunk[:-1]) + stream.finish("stop")
    return stream.push(chunk) + stream.finish()
