"""One question through each API, by the official SDKs, with the answers put in the same words."""

import json
from dataclasses import dataclass, field
from typing import Any

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Tells the weather.", "parameters": SCHEMA}
QUESTION = [{"role": "user", "content": "How is the weather?"}]


@dataclass
class Answer:
    reasoning: str = ""
    text: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)
    output_tokens: int = 0


class Client:
    """`ask` goes by the SDK's stream helper or its plain call. The history is the SDK's own objects, replayed."""

    sdk: Any

    def ask(self, history: list[Any], stream: bool) -> Any:
        raise NotImplementedError

    def read(self, reply: Any) -> Answer:
        raise NotImplementedError

    def replay(self, reply: Any, result: str) -> list[Any]:
        raise NotImplementedError


class OpenAi(Client):
    def __init__(self, url: str, timeout: float) -> None:
        # Strict validation raises at any body or event that does not fit the SDK's types.
        self.sdk = openai.OpenAI(
            base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=timeout, _strict_response_validation=True
        )


class Chat(OpenAi):
    def ask(self, history: list[Any], stream: bool) -> Any:
        request = {"model": "tiny", "messages": history, "tools": [{"type": "function", "function": FUNCTION}]}
        if not stream:
            return self.sdk.chat.completions.create(**request)
        with self.sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    def read(self, reply: Any) -> Answer:
        message = reply.choices[0].message
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
        reasoning = getattr(message, "reasoning_content", None) or ""
        return Answer(reasoning, message.content or "", calls, reply.usage.completion_tokens)

    def replay(self, reply: Any, result: str) -> list[Any]:
        message = reply.choices[0].message
        return [message, *({"role": "tool", "tool_call_id": call.id, "content": result} for call in message.tool_calls)]


class Responses(OpenAi):
    def ask(self, history: list[Any], stream: bool) -> Any:
        request = {"model": "tiny", "input": history, "tools": [{"type": "function", "strict": False, **FUNCTION}]}
        if not stream:
            return self.sdk.responses.create(**request)
        with self.sdk.responses.stream(**request) as events:
            for event in events:
                if event.type == "response.failed":
                    raise RuntimeError(event.response.error.message)
            return events.get_final_response()

    def read(self, reply: Any) -> Answer:
        reasoning = "".join(part.text for item in reply.output if item.type == "reasoning" for part in item.content)
        calls = [(item.name, json.loads(item.arguments)) for item in reply.output if item.type == "function_call"]
        return Answer(reasoning, reply.output_text, calls, reply.usage.output_tokens)

    def replay(self, reply: Any, result: str) -> list[Any]:
        ids = [item.call_id for item in reply.output if item.type == "function_call"]
        return [*reply.output, *({"type": "function_call_output", "call_id": id, "output": result} for id in ids)]


class Messages(Client):
    def __init__(self, url: str, timeout: float) -> None:
        self.sdk = anthropic.Anthropic(
            base_url=url, api_key="unused", max_retries=0, timeout=timeout, _strict_response_validation=True
        )

    def ask(self, history: list[Any], stream: bool) -> Any:
        tool = {"name": FUNCTION["name"], "description": FUNCTION["description"], "input_schema": SCHEMA}
        request = {"model": "tiny", "max_tokens": 4096, "messages": history, "tools": [tool]}
        if not stream:
            return self.sdk.messages.create(**request)
        with self.sdk.messages.stream(**request) as events:
            return events.get_final_message()

    def read(self, reply: Any) -> Answer:
        reasoning = "".join(block.thinking for block in reply.content if block.type == "thinking")
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        return Answer(reasoning, text, calls, reply.usage.output_tokens)

    def replay(self, reply: Any, result: str) -> list[Any]:
        ids = [block.id for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id in ids]
        return [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def clients(url: str, timeout: float = 60) -> list[Client]:
    return [Chat(url, timeout), Responses(url, timeout), Messages(url, timeout)]
