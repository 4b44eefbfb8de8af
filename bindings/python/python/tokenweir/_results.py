"""What a parser returns. The native module makes these by position, so the order of their fields is fixed."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["complete", "truncated", "malformed"]


@dataclass(slots=True)
class ToolCall:
    """A call to a tool. Its `arguments` are JSON text, which is one valid object if the call is complete."""

    id: str
    name: str
    arguments: str
    status: Status


@dataclass(slots=True)
class Output:
    """What a model said in one turn."""

    reasoning: str
    content: str
    tool_calls: list[ToolCall]
    finish_reason: Literal["stop", "tool_calls", "length"]
    matched_stop: str | None

    def to_message(self) -> dict[str, Any]:
        """The assistant's message, as in Chat Completions, to append to the conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content or None}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        return message


@dataclass(slots=True)
class Reasoning:
    """More of the reasoning."""

    text: str


@dataclass(slots=True)
class Content:
    """More of the answer."""

    text: str


@dataclass(slots=True)
class CallStart:
    """A call begins. Its `Arguments` follow, and then its `CallEnd`."""

    id: str
    name: str


@dataclass(slots=True)
class Arguments:
    """More of the open call's arguments."""

    text: str


@dataclass(slots=True)
class CallEnd:
    """The open call ends."""

    status: Status


Event: TypeAlias = Reasoning | Content | CallStart | Arguments | CallEnd
