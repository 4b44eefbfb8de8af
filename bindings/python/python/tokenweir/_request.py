"""Keyword options, written as the Chat Completions request that the server's own reader takes."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict


class ParserOptions(TypedDict, total=False):
    """The fields of a request that decide how its output is read."""

    tools: Sequence[Any] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    response_format: Mapping[str, Any] | None
    stop: str | Sequence[str] | None
    include_stop_str_in_output: bool | None
    continue_final_message: bool | None
    ignore_eos: bool | None


class RenderOptions(ParserOptions, total=False):
    """Those, and the fields that decide only the prompt."""

    add_generation_prompt: bool | None
    reasoning_effort: str | None
    chat_template_kwargs: Mapping[str, Any] | None


def for_parser(options: dict[str, Any] | None) -> str:
    return _write(options or {}, ParserOptions.__optional_keys__)


def for_render(options: dict[str, Any] | None, messages: Sequence[Any]) -> str:
    return _write(options or {}, RenderOptions.__optional_keys__, messages=messages)


def _write(options: dict[str, Any], known: Collection[str], **fields: Any) -> str:
    # The server ignores a field that it does not know, which here would hide a misspelled keyword.
    for name in options:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(sorted(known))}")
    return json.dumps(options | fields, default=_as_dict, allow_nan=False)


def _as_dict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    # The messages and tools of OpenAI's SDK and of vLLM are pydantic models.
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a request is made of dicts, lists, strings and numbers, not {type(value).__name__}")
