"""Prints what the Python package exports, one name a line, from its sources and stubs."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import griffe

PROJECT = Path(__file__).parent.parent / "bindings/python"
# They are not exported, but signatures are written with them.
TYPES = ["_native._Finish", "_native._Path", "_native._TextOrIds", "_results.Status"]
TYPES += ["_request.ParserOptions", "_request.RenderOptions"]


def describe(path: str, item: griffe.Object | griffe.Alias) -> Iterator[str]:
    match item.final_target if isinstance(item, griffe.Alias) else item:
        case griffe.Class(bases=bases, members=members):
            yield f"class {path}({', '.join(map(str, bases))})"
            for name, member in sorted(members.items()):
                if not name.startswith("_") or name.endswith("__"):
                    yield from describe(f"{path}.{name}", member)
        case griffe.Function() as function:
            yield f"def {function.signature(name=path)}"
        case griffe.Attribute(annotation=annotation, value=value):
            yield f"{path}: {annotation}" + (f" = {value}" if value else "")
        case other:
            raise TypeError(f"{path} is of a kind that is not described yet: {other!r}")


def main() -> None:
    package = griffe.load("tokenweir", search_paths=[PROJECT / "python"], allow_inspection=False)
    assert isinstance(package, griffe.Module) and package.exports
    for name in ["__version__", *map(str, package.exports), *TYPES]:
        print(*describe(name.rpartition(".")[2], package[name]), sep="\n")
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for group, entries in {"console_scripts": project["scripts"], **project["entry-points"]}.items():
        print("entry points in", f"{group}:", *entries)


if __name__ == "__main__":
    main()
