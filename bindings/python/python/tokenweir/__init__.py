"""Prompts for open models, and one streaming decoder for their reasoning, content and tool calls."""

from ._native import Format, LoadError, Model, Parser, Prompt, RequestError, Stream, parse_batch
from ._native import __version__ as __version__
from ._results import Arguments, CallEnd, CallStart, Content, Event, Output, Reasoning, ToolCall

__all__ = [
    "Arguments",
    "CallEnd",
    "CallStart",
    "Content",
    "Event",
    "Format",
    "LoadError",
    "Model",
    "Output",
    "Parser",
    "Prompt",
    "Reasoning",
    "RequestError",
    "Stream",
    "ToolCall",
    "parse_batch",
]
