"""Counts the valid calls among 100 drawn at temperature 1, with the constraint and without.

    count_forced_calls.py BASE_URL

It fails unless every forced call is valid or is marked as cut off. Pydantic is the judge.
"""

import sys
from collections import Counter
from typing import Literal

import openai
import pydantic
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.chat.chat_completion import Choice

CALLS, AT_ONCE = 100, 20


class Seat(pydantic.BaseModel, extra="forbid", strict=True):
    row: int = pydantic.Field(ge=1, le=40)
    side: Literal["aisle", "window"]


class Booking(pydantic.BaseModel, extra="forbid", strict=True):
    """Book seats on a train."""

    seats: list[Seat] = pydantic.Field(min_length=1, max_length=2)


def verdict(choice: Choice) -> str:
    if choice.finish_reason == "length":
        return "cut off"
    calls = [call.function for call in choice.message.tool_calls or [] if call.type == "function"]
    try:
        for call in calls:
            Booking.model_validate_json(call.arguments)
    except pydantic.ValidationError:
        return "invalid"
    return "no call" if not calls else "valid" if all(call.name == "book" for call in calls) else "invalid"


def count(client: openai.OpenAI, is_forced: bool) -> Counter[str]:
    tool: ChatCompletionFunctionToolParam = {
        "type": "function",
        "function": {"name": "book", "parameters": Booking.model_json_schema(), "strict": is_forced},
    }
    verdicts: Counter[str] = Counter()
    for seed in range(0, CALLS, AT_ONCE):
        reply = client.chat.completions.create(
            model=client.models.list().data[0].id,
            messages=[{"role": "user", "content": "Book me a seat with a view, far back."}],
            tools=[tool],
            tool_choice="required" if is_forced else "auto",
            temperature=1,
            top_p=1,
            seed=seed,
            n=AT_ONCE,
            max_completion_tokens=48,
        )
        verdicts.update(map(verdict, reply.choices))
        print("forced:" if is_forced else "free:  ", dict(verdicts), flush=True)
    return verdicts


def main() -> None:
    client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", timeout=3600, max_retries=0)
    forced = count(client, is_forced=True)
    count(client, is_forced=False)
    sys.exit(forced["valid"] + forced["cut off"] != CALLS)


if __name__ == "__main__":
    main()
