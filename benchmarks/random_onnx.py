"""Compares random ONNX graphs with ONNX Runtime, in the interpreter and in compiled C."""

import argparse
import itertools
import sys

from planish.codegen.targets import TARGETS
from tests.support.random_onnx import compiled_faults, interpreter_faults, random_case

CASES_IN_ONE_BUILD = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument(
        "--target", action="append", default=[], choices=["host", *TARGETS], help="repeatable"
    )
    options = parser.parse_args()
    seeds, total = range(options.first, options.first + options.count), 0
    goals = itertools.cycle(["speed", "ram", "size"])
    for start in range(0, len(seeds), CASES_IN_ONE_BUILD):
        cases, goal = [random_case(seed) for seed in seeds[start : start + CASES_IN_ONE_BUILD]], next(goals)
        faults = [f"interpreter: {fault}" for fault in interpreter_faults(cases)]
        for target in options.target:
            faults += [
                f"{target}, {goal}: {fault}" for fault in compiled_faults(cases, target, optimize=goal)
            ]
        for fault in faults:
            print(fault, flush=True)
        total += len(faults)
    print(f"{len(seeds)} graphs, {total} faults")
    return 1 if total else 0


if __name__ == "__main__":
    sys.exit(main())
