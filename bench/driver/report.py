"""Results, and their two printed forms."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from statistics import median

# What one round of a workload gives: by the suffix that is added to the workload's name, and the unit.
Figures = dict[tuple[str, str], float]


@dataclass(frozen=True)
class Cell:
    """One measurement. Lower is better, unless it is a rate."""

    workload: str
    subject: str
    value: float
    unit: str


class Tally:
    """The figures of each round."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str, str], list[float]] = {}

    def add(self, workload: str, subject: str, figures: Figures) -> None:
        for (suffix, unit), value in figures.items():
            self._values.setdefault((workload + suffix, subject, unit), []).append(value)

    def medians(self) -> list[Cell]:
        return [Cell(name, subject, median(values), unit) for (name, subject, unit), values in self._values.items()]


def json_lines(cells: Iterable[Cell]) -> Iterator[str]:
    return (json.dumps(asdict(cell)) + "\n" for cell in cells)


def table(cells: Iterable[Cell]) -> Iterator[str]:
    """A Markdown table with a row for each workload, and a last column for how many times more smg takes."""
    rows: dict[tuple[str, str], dict[str, float]] = {}
    subjects: dict[str, None] = {}
    for cell in cells:
        rows.setdefault((cell.workload, cell.unit), {})[cell.subject] = cell.value
        subjects[cell.subject] = None

    lines = [["workload", "unit", *subjects, "smg / tokenweir"]]
    for (workload, unit), values in rows.items():
        figures = [figure(values[subject]) if subject in values else "" for subject in subjects]
        ours, theirs = values.get("tokenweir"), values.get("smg")
        lines.append([workload, unit, *figures, f"{theirs / ours:.1f}" if ours and theirs else ""])

    return markdown(lines)


def markdown(lines: list[list[str]]) -> Iterator[str]:
    """A table of these headings and rows, without its empty columns."""
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    for line in zip(*(_aligned(column, right=index >= 2) for index, column in enumerate(columns)), strict=True):
        yield f"| {' | '.join(line)} |\n"


def figure(value: float) -> str:
    """About three significant digits."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _aligned(column: tuple[str, ...], right: bool) -> list[str]:
    width = max(map(len, column))
    heading, *body = (text.rjust(width) if right else text.ljust(width) for text in column)
    return [heading, "-" * (width - 1) + (":" if right else "-"), *body]
