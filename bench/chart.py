#!/usr/bin/env python3
"""Draws the chart of docs/reference/performance.md from the results of `decode` and `gateway`.

(bench/run decode --json; bench/run gateway --json) | bench/chart.py > docs/reference/performance.svg
"""

import json
import sys
from collections.abc import Iterator

from driver.report import Cell, figure

ROWS = {
    "prose": "Decoding prose",
    "json-100k": "Decoding a long JSON argument",
    "xml-100k": "Decoding a long XML argument",
    "short-call": "Decoding a short call",
    "flooded": "Gateway, flooded",
    "paced": "Gateway, a token every 20 ms",
    "next-turn": "Next turn of 100,000 tokens",
    "cold-turn": "The same, not seen before",
    "memory": "Memory at rest",
}
COLOURS = {"tokenweir": "#0b6bcb", "smg": "#b4bac2", "vllm-rust": "#6e7781"}
WIDTH, TOP, ROW_HEIGHT, BAR_HEIGHT, BARS_LEFT, LONGEST_BAR = 760, 64, 60, 15, 230, 400


def chart(cells: dict[tuple[str, str], Cell]) -> Iterator[str]:
    rows = {workload: title for workload, title in ROWS.items() if (workload, "smg") in cells}
    height = TOP + ROW_HEIGHT * len(rows)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif">'
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/><g font-size="13" fill="#1f2328">'
    yield '<text x="16" y="26" font-weight="bold">CPU time and memory. Shorter is better; each row has its own scale.</text>'
    for index, subject in enumerate(COLOURS):
        yield bar(BARS_LEFT + 110 * index, 38, BAR_HEIGHT, subject, subject)
    for index, (workload, title) in enumerate(rows.items()):
        bars = [cells[workload, subject] for subject in COLOURS if (workload, subject) in cells]
        yield from row(TOP + ROW_HEIGHT * index, title, bars)
    yield "</g></svg>"


def row(top: int, title: str, cells: list[Cell]) -> Iterator[str]:
    yield f'<text x="{BARS_LEFT - 12}" y="{top + (BAR_HEIGHT + 1) * len(cells) // 2 + 4}" text-anchor="end">{title}</text>'
    scale = LONGEST_BAR / max(cell.value for cell in cells)
    for index, cell in enumerate(cells):
        label = f"{figure(cell.value)} {cell.unit}"
        yield bar(BARS_LEFT, top + (BAR_HEIGHT + 1) * index, cell.value * scale, cell.subject, label)


def bar(left: int, top: int, width: float, subject: str, label: str) -> str:
    shape = f'<rect x="{left}" y="{top}" width="{width:.1f}" height="{BAR_HEIGHT}" fill="{COLOURS[subject]}"/>'
    return f'{shape}<text x="{left + width + 6:.1f}" y="{top + BAR_HEIGHT - 3}">{label}</text>'


if __name__ == "__main__":
    results = (Cell(**json.loads(line)) for line in sys.stdin)
    print(*chart({(cell.workload, cell.subject): cell for cell in results}), sep="\n")
