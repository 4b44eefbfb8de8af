"""A model that sees, and pictures for it."""

import base64
import json
import random
import shutil
import struct
import zlib
from functools import cache
from pathlib import Path

from ..setup import TARGET, model_folder

PLACEHOLDER = "<|unused_1|>"
# Three bytes a pixel, which do not compress, make 1 MB.
WIDTH, HEIGHT = 666, 500
SHOW_IMAGES = """{%- macro shown(parts) -%}
    {%- for part in parts %}{{ 'PLACEHOLDER' if part.type == 'image' else part.text }}{% endfor -%}
{%- endmacro -%}
{{- tools | tojson if tools }}
{%- for message in messages -%}
    <|start_of_role|>{{ message.role }}<|end_of_role|>
    {{- message.content if message.content is string else shown(message.content) }}
    {%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor -%}
    <|end_of_text|>
{%- endfor -%}
<|start_of_role|>assistant<|end_of_role|>"""


@cache
def seeing_model_folder() -> Path:
    """The text model's files, but with an image encoder and a template that shows images."""
    folder = TARGET / "seeing-model"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]:
        shutil.copyfile(model_folder() / name, folder / name)
    (folder / "config.json").write_text(json.dumps({"vision_config": {}}))
    (folder / "chat_template.jinja").write_text(SHOW_IMAGES.replace("PLACEHOLDER", PLACEHOLDER))
    return folder


def screenshot(seed: int) -> bytes:
    """A PNG of noise."""

    def chunk(name_and_data: bytes) -> bytes:
        return (len(name_and_data) - 4).to_bytes(4) + name_and_data + zlib.crc32(name_and_data).to_bytes(4)

    noise = random.Random(seed)
    rows = b"".join(b"\0" + noise.randbytes(3 * WIDTH) for _ in range(HEIGHT))
    header = struct.pack(">4sIIBBBBB", b"IHDR", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows, 0)) + chunk(b"IEND")


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
