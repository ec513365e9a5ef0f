"""Compares random TFLite layers with TFLite Micro, in the interpreter and in compiled C."""

import argparse
import sys

from planish.codegen.targets import TARGETS
from tests.support.tflite_cases import HOT, TYPES, cases_for, random_model
from tests.support.tflite_differential import INTERPRETER, ask_oracle, check_model

GOALS = ("speed", "ram", "speed", "size")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--models", type=int, default=50, help="each has one of every case")
    parser.add_argument("--type", choices=TYPES, default="INT8")
    parser.add_argument(
        "--hot", action="store_true", help="only the layers with tuned kernels, and larger ones"
    )
    parser.add_argument(
        "--target", action="append", default=[], choices=["host", *TARGETS], help="repeatable"
    )
    options = parser.parse_args()
    names = HOT * 2 if options.hot else cases_for(options.type)
    sizes = {"widest": 70, "tallest": 14} if options.hot else {}
    faults = 0
    for seed in range(options.first, options.first + options.models):
        data, goal = random_model(names, options.type, seed, **sizes), GOALS[seed % len(GOALS)]
        samples, expected = ask_oracle(data, seed=seed)
        for where in (INTERPRETER, *options.target):
            try:
                check_model(data, samples, expected, where, optimize=goal)
            except Exception as fault:
                faults += 1
                print(f"seed {seed}, {where}, {goal}: {fault!r:.600}", flush=True)
    print(f"{options.models * len(names)} cases, {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
