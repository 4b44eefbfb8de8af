"""What the benchmarks need before they start: a choice of what to run, the model's files, and builds."""

import os
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

BENCH = Path(__file__).parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", BENCH / "target")).resolve()
# Another release's binary, to take turns with.
BASELINE = os.environ.get("BASELINE_BINARY", "")
MODEL = "ibm-granite/granite-4.0-350m"
MODEL_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
]


@dataclass(frozen=True)
class Selection:
    """Names or globs, with commas between."""

    globs: str

    def of(self, names: Collection[str]) -> list[str]:
        globs = self.globs.split(",")
        for glob in globs:
            if not any(fnmatchcase(name, glob) for name in names):
                raise ValueError(f"{glob!r} matches none of: {', '.join(names)}")
        return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


@cache
def model_folder() -> Path:
    """The model's tokenizer, template and configuration, without its weights."""
    files = [Path(hf_hub_download(MODEL, name)) for name in MODEL_FILES]
    return files[0].parent


@cache
def tokenizer() -> Tokenizer:
    return Tokenizer.from_file(str(model_folder() / "tokenizer.json"))


def encode(text: str) -> list[int]:
    ids: list[int] = tokenizer().encode_batch_fast([text], add_special_tokens=False)[0].ids
    return ids


@cache
def tokenweir_binary(*flags: str) -> Path:
    """The one that TOKENWEIR_BINARY names, or else this checkout's, built with these flags."""
    if given := os.environ.get("TOKENWEIR_BINARY"):
        return Path(given)
    return build("tokenweir", *flags, workspace=BENCH.parent)


def build(package: str, *flags: str, workspace: Path = BENCH) -> Path:
    """Builds a package for release, and returns its binary."""
    command = ["cargo", "build", "--release", "--target-dir", str(TARGET), "--package", package, *flags]
    subprocess.run(command, cwd=workspace, check=True)
    return TARGET / "release" / package
