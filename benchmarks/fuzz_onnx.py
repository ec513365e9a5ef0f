"""Reads damaged ONNX files under memory and time caps, and runs the C of some under the sanitizers."""

import argparse
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from tests.support.compiled import random_samples, run_compiled
from tests.support.damaged_onnx import damaged, originals, survivor

MEMORY_BYTES = 4 * 2**30
CPU_SECONDS = 20


class Hang(BaseException):
    """No handler in the product can take this for a fault of the file."""


def on_timer(*_):
    raise Hang


def capped(function, *arguments):
    """The caps are lifted afterwards, since the sanitizers reserve terabytes of addresses."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--sanitize-every", type=int, default=20, metavar="N", help="of the accepted files")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, on_timer)
    files, accepted, faults = originals(300), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first, options.first + options.count):
            data = damaged(files[seed % len(files)], seed)
            try:
                graph = capped(survivor, data, Path(folder, "model.onnx"))
                accepted += graph is not None
                if graph and accepted % options.sanitize_every == 0:
                    run_compiled(graph, "portable", random_samples(graph), flags=["-O0"], sanitize=True)
            except (Exception, Hang):
                faults += 1
                print(f"seed {seed}:", traceback.format_exc(limit=-2), flush=True)
    print(f"{options.count} files, {accepted} accepted, {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
