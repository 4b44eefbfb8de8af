"""The table of known fields, and the fields of other people's request types to hold against it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from typing_extensions import get_type_hints, is_typeddict

# A test of the API crate keeps this page the same as the table in the code.
PAGE = Path(__file__).resolve().parents[2] / "docs/reference/fields.md"
CLIENT_TOOL_TYPES = {"function", "custom", "namespace"}


def known_fields(api: str) -> set[str]:
    rows = re.findall(r"(?m)^\| (`.*?`) \| (.*?) \| (?:Works|Harmless|Refused)", PAGE.read_text(encoding="utf-8"))
    of_api = [names for names, apis in rows if apis == "All" or api in apis.split(", ")]
    return {name for names in of_api for name in re.findall(r"`(.*?)`", names)}


def paths_of(request: type, known: set[str]) -> Iterator[str]:
    """The fields of a TypedDict, and those of each inner object whose fields have rows."""
    objects = {path.partition(".")[0] for path in known if "." in path}
    for name, annotation in get_type_hints(request).items():
        yield name
        for inner in typed_dicts_in(annotation) if name in objects else []:
            fields = get_type_hints(inner)
            if name != "tools" or CLIENT_TOOL_TYPES & set(leaves_of(fields.get("type"))):
                yield from (f"{name}.{field}" for field in fields)


def typed_dicts_in(annotation: Any) -> Iterator[type]:
    return filter(is_typeddict, leaves_of(annotation))


def leaves_of(annotation: Any) -> Iterator[Any]:
    """What is inside its unions, lists and literals."""
    for argument in get_args(annotation):
        yield from leaves_of(argument)
    if not get_args(annotation):
        yield annotation
