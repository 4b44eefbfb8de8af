from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, final

from typing_extensions import Unpack

from ._request import ParserOptions, RenderOptions
from ._results import Event, Output

__all__ = [
    "Format",
    "LoadError",
    "Model",
    "Parser",
    "Prompt",
    "RequestError",
    "Stream",
    "__version__",
    "parse_batch",
    "run",
]
__version__: str

class _Array(Protocol):
    def tolist(self) -> Any: ...

_Path: TypeAlias = str | PathLike[str]
_TextOrIds: TypeAlias = str | Sequence[int] | _Array
_Finish: TypeAlias = Literal["stop", "length"] | None

class LoadError(Exception): ...
class RequestError(ValueError): ...

@final
class Format:
    def __new__(cls, name_or_file: _Path) -> Format: ...
    @staticmethod
    def from_template(template: str, special_tokens: dict[str, str] | None = None) -> Format: ...
    @property
    def name(self) -> str: ...
    def _history_call_id(self, given: str, name: str, index: int) -> str: ...

@final
class Model:
    def __new__(
        cls,
        name_or_folder: _Path,
        *,
        format: Format | _Path | None = None,
        chat_template: _Path | None = None,
        trust_control_text: bool = False,
    ) -> Model: ...
    @property
    def format(self) -> Format: ...
    @property
    def end_ids(self) -> list[int]: ...
    def render(self, messages: Sequence[Any], **options: Unpack[RenderOptions]) -> Prompt: ...
    def _reasoning_markers(self) -> list[tuple[str, str]]: ...

@final
class Prompt:
    @property
    def text(self) -> str: ...
    @property
    def ids(self) -> list[int]: ...
    @property
    def parser(self) -> Parser: ...
    def extend(self, output: Sequence[int] | _Array, messages: Sequence[Any]) -> Prompt: ...

@final
class Parser:
    def __new__(
        cls,
        model_or_format: Model | Format | _Path,
        *,
        prompt: _TextOrIds | None = None,
        **options: Unpack[ParserOptions],
    ) -> Parser: ...
    def parse(self, output: _TextOrIds, finish: _Finish = None) -> Output: ...
    def stream(self) -> Stream: ...

@final
class Stream:
    def push(self, chunk: _TextOrIds | int) -> list[Event]: ...
    def finish(self, finish: _Finish = None) -> list[Event]: ...
    @property
    def done(self) -> bool: ...
    @property
    def output(self) -> Output: ...
    @property
    def _reasoning_tokens(self) -> int: ...

def parse_batch(
    parsers: Sequence[Parser], outputs: Iterable[_TextOrIds], finishes: Sequence[_Finish] | None = None
) -> list[Output]: ...
def run(argv: Sequence[str]) -> int: ...
