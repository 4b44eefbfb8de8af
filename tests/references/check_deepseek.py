"""Compares our prompts for DeepSeek V3.2, V4 and V4.1 with those of the encoders in vLLM's wheel.

Both sides use Granite's tokenizer with DeepSeek's control tokens added, which spares a download. Equal ids on that mean
equal text, with the same control tokens.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Json, Tally, conversations, tokenweir, with_late_system
from transformers import AutoTokenizer
from vllm.tokenizers.deepseek_v4 import get_deepseek_v4_tokenizer
from vllm.tokenizers.deepseek_v32 import get_deepseek_v32_tokenizer
from vllm.tokenizers.deepseek_v41 import get_deepseek_v41_tokenizer

CONTROL_TOKENS = ["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>", "｜DSML｜"]
CONTROL_TOKENS += ["<｜System｜>"]
ENCODERS = {
    "deepseek_v32": get_deepseek_v32_tokenizer,
    "deepseek_v4": get_deepseek_v4_tokenizer,
    "deepseek_v41": get_deepseek_v41_tokenizer,
}
SETTINGS: list[Json] = [{}, {"thinking": True}, {"enable_thinking": False}, {"enable_thinking": True}]
SETTINGS += [{"reasoning_effort": effort} for effort in ("none", "low", "high", "max")]


def requests(model_type: str) -> Iterator[Json]:
    for number, request in enumerate(conversations(240, calls=3, text_with_calls=True, reasoning=True)):
        request["chat_template_kwargs"] = SETTINGS[number % len(SETTINGS)]
        yield request
        # vLLM would move the tools to a late system message.
        if model_type == "deepseek_v41" and "tools" not in request:
            yield with_late_system(request)


def as_vllm_reads(message: Json, joins_parts: bool) -> Json:
    content = message["content"]
    if isinstance(content, list) and joins_parts:
        content = "\n".join(part["text"] for part in content)
    return message | {"content": content, "reasoning": message.get("reasoning_content")}


def main() -> None:
    tally = Tally()
    tokenizer = AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
    tokenizer.add_tokens(CONTROL_TOKENS, special_tokens=True)
    for model_type, wrap in ENCODERS.items():
        reference = wrap(tokenizer)
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.backend_tokenizer.save(f"{folder}/tokenizer.json")
            Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
            cases = []
            with tokenweir(Path(folder)) as ours:
                for request in requests(model_type):
                    messages = [as_vllm_reads(m, model_type == "deepseek_v32") for m in request["messages"]]
                    settings = request["chat_template_kwargs"]
                    theirs = reference.apply_chat_template(messages, request.get("tools"), **settings)
                    cases.append((request, ours(request), theirs))
            tally.compare(model_type, cases)
    tally.exit()


if __name__ == "__main__":
    main()
