"""Validates the program's Responses objects and events against the OpenAPI document of Open Responses.

usage: check_open_responses.py OPENAPI.json

TOKENWEIR_PROGRAM names the program, and PYTHONPATH has `tests/sdks`.
"""

import json
import sys
import unittest
import urllib.request
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError
from rig import Step, serve
from websockets.sync.client import ClientConnection, connect

Json = dict[str, Any]

COMPONENTS = json.loads(Path(sys.argv.pop(1)).read_text())["components"]
EVENT_SCHEMAS = {
    schema["properties"]["type"]["enum"][0]: name
    for name, schema in COMPONENTS["schemas"].items()
    if name.endswith("StreamingEvent")
}
# These two keep the names that OpenAI's SDKs and Codex know.
EVENT_NAMES = {f"response.reasoning_text.{part}": f"response.reasoning.{part}" for part in ("delta", "done")}
# The document allows only null here, where the request has an object and OpenAI's SDKs require one.
COMPONENTS["schemas"]["JsonSchemaResponseFormat"]["properties"]["schema"] = {"type": "object"}

END = "<|im_end|>"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
TOOLS = [{"type": "function", "name": "weather"}]
HI = {"type": "message", "role": "user", "content": "Hi"}
PICTURE = {"type": "input_image", "image_url": "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="}
HISTORY = [
    {"type": "message", "role": "system", "content": "Be brief."},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Look."}, PICTURE]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "content": None},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So.", "logprobs": None}]},
    {"type": "message", "role": "assistant", "phase": "commentary", "content": "Looking."},
    {"type": "function_call", "call_id": "call_1", "name": "weather", "arguments": "{}"},
    {
        "type": "function_call_output",
        "call_id": "call_1",
        "output": [{"type": "input_text", "text": "Sunny."}, PICTURE],
    },
    HI,
]
EVERY_SETTING = {
    "instructions": "Be brief.",
    "temperature": 0,
    "top_p": 0.5,
    "presence_penalty": 0.5,
    "frequency_penalty": -1,
    "parallel_tool_calls": False,
    "max_output_tokens": 100,
    "max_tool_calls": 3,
    "metadata": {"a": "b"},
    "safety_identifier": "someone",
    "prompt_cache_key": "key",
    "truncation": "auto",
    "top_logprobs": 1,
}

# A request's fields, what the model does, and the status that the response gets.
CASES: list[tuple[Json, list[Step], str]] = [
    ({}, [f"Hi{END}"], "completed"),
    (EVERY_SETTING | {"service_tier": "auto"}, [f"Hi{END}"], "completed"),
    (dict.fromkeys([*EVERY_SETTING, "text", "reasoning", "tools", "tool_choice"]), [f"Hi{END}"], "completed"),
    ({"input": HISTORY}, [f"Hi{END}"], "completed"),
    ({"include": ["message.output_text.logprobs"], "top_logprobs": 1}, [f"é{END}"], "completed"),
    (
        {"include": ["reasoning.encrypted_content"], "reasoning": {"effort": "low"}, "tools": TOOLS},
        [f"<think>\nHm.\n</think>\n\nLooking.\n{CALL}{END}"],
        "completed",
    ),
    ({"reasoning": {"summary": "auto"}, "text": {"verbosity": "low"}}, [f"Hi{END}"], "completed"),
    ({"text": {"format": {"type": "json_object"}}}, ["{}" + END], "completed"),
    ({"text": {"format": {"type": "json_schema", "name": "n", "schema": {}}}}, ["{}" + END], "completed"),
    ({"tools": TOOLS, "tool_choice": TOOLS[0]}, [CALL + END], "completed"),
    ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}}, [CALL + END], "completed"),
    ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "tools": TOOLS}}, [CALL + END], "completed"),
    ({"tools": TOOLS, "max_output_tokens": 50}, [CALL + END], "incomplete"),
    ({}, ["H", 0.05, RuntimeError("out of memory")], "failed"),
]


@cache
def validator(schema: str) -> Draft202012Validator:
    return Draft202012Validator({"$ref": f"#/components/schemas/{schema}", "components": COMPONENTS})


def validated(schema: str, value: Json) -> Json:
    validator(schema).validate(value)
    return value


def validated_event(event: Json) -> Json:
    name = EVENT_NAMES.get(event["type"], event["type"])
    if event.get("code") == "response_cancelled":
        # This one keeps the flat shape that OpenAI's SDKs give as an event, where they would raise at the document's.
        return event
    validated(EVENT_SCHEMAS[name], event | {"type": name})
    return event


def take_turn(socket: ClientConnection, fields: Json) -> Json:
    """Gives the last event."""
    socket.send(json.dumps({"type": "response.create", "model": "tiny", "input": [HI], **fields}))
    while True:
        event = validated_event(json.loads(socket.recv(timeout=60)))
        if event["type"] == "error":
            return validated("WebSocketErrorEvent", event)
        if event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            return event


class OpenResponses(unittest.TestCase):
    def setUp(self) -> None:
        self.url, self.engine = self.enterContext(serve("qwen3"))
        self.engine.play(f"Hi{END}")

    def open(self, path: str, fields: Json | None) -> Any:
        body = None if fields is None else json.dumps({"model": "tiny", "input": [HI], **fields}).encode()
        request = urllib.request.Request(f"{self.url}/v1{path}", body, {"Content-Type": "application/json"})
        return self.enterContext(urllib.request.urlopen(request, timeout=60))

    def fetch(self, schema: str, path: str, fields: Json | None = None) -> Json:
        return validated(schema, json.load(self.open(path, fields)))

    def stream(self, path: str, fields: Json | None = None) -> Iterator[Json]:
        lines = self.open(path, fields)
        return (validated_event(json.loads(line[6:])) for line in lines if line.startswith(b"data: "))

    def socket(self) -> ClientConnection:
        return self.enterContext(connect(f"{self.url.replace('http', 'ws')}/v1/responses", proxy=None))

    def test_each_case_streamed_stored_whole_and_on_a_socket(self) -> None:
        socket = self.socket()
        for fields, steps, status in CASES:
            with self.subTest(fields=fields):
                self.engine.play(*steps)
                *_, last = self.stream("/responses", fields | {"stream": True})
                path = f"/responses/{last['response']['id']}"
                ways = [last["response"], self.fetch("ResponseResource", path), take_turn(socket, fields)["response"]]
                if status != "failed":
                    ways.append(self.fetch("ResponseResource", "/responses", fields))
                self.assertEqual({response["status"] for response in ways}, {status})
                for item in json.load(self.open(f"{path}/input_items", None))["data"]:
                    validated("ItemField", item)

    def test_the_values_are_those_in_effect(self) -> None:
        response = self.fetch("ResponseResource", "/responses", EVERY_SETTING)
        self.assertEqual({name: response[name] for name in EVERY_SETTING}, EVERY_SETTING)

    def test_a_background_response_that_is_cancelled(self) -> None:
        self.engine.play("H", 60.0)
        events = self.stream("/responses", {"background": True, "stream": True})
        path = f"/responses/{next(events)['response']['id']}"
        self.assertEqual(self.fetch("ResponseResource", path)["status"], "in_progress")
        self.assertEqual(self.fetch("ResponseResource", f"{path}/cancel", {})["status"], "cancelled")
        for stream in (events, self.stream(f"{path}?stream=true")):
            self.assertEqual(list(stream)[-1]["code"], "response_cancelled")

    def test_a_socket_forgets_a_response_whose_continuation_failed(self) -> None:
        socket = self.socket()
        last = take_turn(socket, {"store": False, "generate": False})
        last = take_turn(socket, {"store": False, "previous_response_id": last["response"]["id"]})
        continuing = {"store": False, "previous_response_id": last["response"]["id"]}
        self.assertEqual(take_turn(self.socket(), continuing)["error"]["code"], "previous_response_not_found")
        orphan = {"type": "function_call_output", "call_id": "call_unknown", "output": "?"}
        self.assertEqual(take_turn(socket, continuing | {"input": [orphan]})["status"], 400)
        self.assertEqual(take_turn(socket, continuing)["error"]["code"], "previous_response_not_found")

    def test_a_compaction_is_the_input_of_a_new_chain(self) -> None:
        compacted = self.fetch("CompactResource", "/responses/compact", {"input": HISTORY, "prompt_cache_key": "key"})
        request = validated("CreateResponseBody", {"input": [*compacted["output"], HI], "store": False})
        self.assertEqual(take_turn(self.socket(), request)["type"], "response.completed")

    def test_the_check_can_fail(self) -> None:
        *_, last = self.stream("/responses", {"stream": True})
        last["response"]["top_p"] = None
        self.assertRaises(ValidationError, validated_event, last)


if __name__ == "__main__":
    unittest.main()
