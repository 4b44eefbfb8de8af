"""Every field of the installed SDKs' requests has a row in the table of known fields. Run by `.ci/run sdks`."""

import unittest

from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params
from field_table import known_fields, paths_of
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import input_token_count_params, response_compact_params, response_create_params

REQUESTS: dict[str, list[type]] = {
    "Chat": [chat_params.CompletionCreateParamsStreaming],
    "Completions": [completion_create_params.CompletionCreateParamsStreaming],
    "Responses": [
        response_create_params.ResponseCreateParamsStreaming,
        response_compact_params.ResponseCompactParams,
        input_token_count_params.InputTokenCountParams,
    ],
    "Messages": [
        message_create_params.MessageCreateParamsStreaming,
        message_count_tokens_params.MessageCountTokensParams,
        beta_create_params.MessageCreateParamsStreaming,
        beta_count_params.MessageCountTokensParams,
    ],
}


class Table(unittest.TestCase):
    def test_it_has_every_field_of_the_sdks(self) -> None:
        for api, requests in REQUESTS.items():
            with self.subTest(api=api):
                known = known_fields(api)
                paths = {path for request in requests for path in paths_of(request, known)}
                self.assertTrue(any("." in path for path in paths), "no field of an inner object was found")
                self.assertEqual(paths - known, set(), "add these to crates/tokenweir-api/src/known/table.rs")


if __name__ == "__main__":
    unittest.main()
