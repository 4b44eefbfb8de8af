#!/usr/bin/env python3
"""Renews each table of docs/reference/performance.md for which the results have every figure.

bench/run embedded --json | bench/tables.py
"""

import json
import re
import sys
from pathlib import Path

from driver.report import Cell, figure, markdown

PAGE = Path(__file__).parent.parent / "docs/reference/performance.md"
TABLE = re.compile(r"^\| workload +\| unit .*\n(\|.*\n)+", re.MULTILINE)

# By workload and subject.
Values = dict[tuple[str, str], float]


def renewed(table: str, values: Values) -> str:
    """Empty cells stay empty."""
    headings, _rule, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines())
    try:
        for row in rows:
            cells = zip(headings[2:], row[2:], strict=True)
            row[2:] = [cell and figure(value(row[0], heading, values)) for heading, cell in cells]
    except KeyError as missing:
        print(f"kept a table, for want of {missing}", file=sys.stderr)
        return table
    return "".join(markdown([headings, *rows]))


def value(workload: str, heading: str, values: Values) -> float:
    """A heading names a subject, or the ratio of two."""
    subject, _, base = heading.partition(" / ")
    return values[workload, subject] / (values[workload, base] if base else 1)


if __name__ == "__main__":
    results = (Cell(**json.loads(line)) for line in sys.stdin)
    values = {(cell.workload, cell.subject): cell.value for cell in results}
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(TABLE.sub(lambda table: renewed(table[0], values), page), encoding="utf-8")
