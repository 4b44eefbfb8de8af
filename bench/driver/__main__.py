"""The command line behind bench/run."""

import argparse
import sys

from . import decode, embedded, gateway, report
from .setup import Selection

BENCHMARKS = {"decode": decode, "gateway": gateway, "embedded": embedded}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measures tokenweir beside its peers.")
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--workloads", default="*", help="names or globs, with commas between (default: all)")
    parser.add_argument("--subjects", default="*", help="names or globs, with commas between (default: all)")
    parser.add_argument("--rounds", type=int, help="how often each subject runs each workload, but for decode")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each cell, not a table")
    args = parser.parse_args()

    benchmark = BENCHMARKS[args.benchmark]
    try:
        workloads = Selection(args.workloads).of(benchmark.WORKLOADS)
        subjects = Selection(args.subjects).of(benchmark.SUBJECTS)
    except ValueError as error:
        parser.error(str(error))
    cells = benchmark.run(workloads, subjects, args.rounds)
    sys.stdout.writelines(report.json_lines(cells) if args.json else report.table(cells))


main()
