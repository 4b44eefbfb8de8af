"""Checks that every field of vLLM's or SGLang's request classes has a row in the table of known fields.

usage: check_engine_fields.py PACKAGE_FOLDER

It reads the package's source, since importing it is slow or needs a GPU. PYTHONPATH has `tests/sdks`.
"""

import ast
import sys
from pathlib import Path

from field_table import known_fields

REQUESTS = {
    "ChatCompletionRequest": "Chat",
    "CompletionRequest": "Completions",
    "ResponsesRequest": "Responses",
    "AnthropicMessagesRequest": "Messages",
}


def fields_of(definition: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> set[str]:
    """Its own fields, and those of its bases that are among `classes`."""
    bases = [classes[name] for name in map(ast.unparse, definition.bases) if name in classes]
    members = [member for member in definition.body if isinstance(member, ast.AnnAssign)]
    names = {ast.unparse(member.target) for member in members if "ClassVar" not in ast.unparse(member.annotation)}
    return {name for name in names if not name.startswith("_")}.union(*(fields_of(base, classes) for base in bases))


def main(package: Path) -> None:
    unseen, has_gaps = set(REQUESTS), False
    for file in package.glob("**/entrypoints/**/protocol.py"):
        classes = {node.name: node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.ClassDef)}
        for name in REQUESTS.keys() & classes.keys():
            fields = fields_of(classes[name], classes)
            missing = sorted(fields - known_fields(REQUESTS[name]))
            print(f"{name}: {len(fields)} fields, of which these have no row: {missing}")
            unseen.discard(name)
            has_gaps |= bool(missing)
    sys.exit(f"not found: {unseen}" if unseen else has_gaps)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
