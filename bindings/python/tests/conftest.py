import pytest
from transformers import AutoTokenizer

import tokenweir

# It opens the reasoning itself, so its outputs cannot be read without their prompt.
THINKER_TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content %}{{ '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}{% endif %}
    {{- message.content or '' }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>\\n' + {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
        {{- '\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n<think>\\n' }}
    {%- if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}
{%- endif %}"""


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A real tokenizer, in a folder that makes it a reasoning model's."""
    folder = tmp_path_factory.mktemp("thinker")
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", eos_token="<|im_end|>")
    tokenizer.add_tokens(["<|im_start|>", "<tool_call>", "</tool_call>"], special_tokens=True)
    tokenizer.chat_template = THINKER_TEMPLATE
    tokenizer.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="session")
def model(tokenizer):
    return tokenweir.Model(tokenizer.name_or_path)
