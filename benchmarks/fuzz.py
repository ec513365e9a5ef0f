"""Reads damaged files under memory and time caps, and runs the C of some under the sanitizers."""

import argparse
import faulthandler
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from planish.ir.graph import Graph
from tests.support.compiled import random_samples, run_compiled
from tests.support.damaged_files import KINDS

MEMORY_BYTES = 4 * 2**30
CPU_SECONDS = 20
SHARES = {"tflite": 9, "onnx": 4, "saved_model": 2, "profile": 2, "boundary": 1, "manifest": 2}
"""How the files are divided among the kinds."""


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


def fuzz(kind, seeds, sanitize_every, folder):
    """Prints each fault, and gives their number."""
    accepted = compiled = sanitized = faults = 0
    for seed in seeds:
        try:
            result = capped(KINDS[kind], seed, folder)
            accepted += result is not None
            compiled += isinstance(result, Graph)
            if isinstance(result, Graph) and compiled % sanitize_every == 0:
                sanitized += 1
                run_compiled(result, "portable", random_samples(result), flags=["-O0"], sanitize=True)
        except (Exception, Hang):
            faults += 1
            print(f"{kind}, seed {seed}:", traceback.format_exc(limit=-2), flush=True)
    print(
        f"{kind}: {len(seeds)} files, {accepted} accepted, {sanitized} sanitized, {faults} faults", flush=True
    )
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", action="append", choices=KINDS, help="repeatable; all by default")
    parser.add_argument("--first", type=int, default=0, help="the first seed of each kind")
    parser.add_argument("--count", type=int, default=20_000, help="of all kinds together")
    parser.add_argument("--sanitize-every", type=int, default=20, metavar="N", help="of the accepted models")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, on_timer)
    faulthandler.enable()
    kinds, faults = options.kind or KINDS, 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds:
            count = options.count * SHARES[kind] // sum(SHARES[other] for other in kinds)
            seeds = range(options.first, options.first + count)
            faults += fuzz(kind, seeds, options.sanitize_every, Path(folder))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
