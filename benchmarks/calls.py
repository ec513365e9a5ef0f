"""What calling a build from Python costs, and what threads gain.

    python -m benchmarks.calls [--seconds 60]

The overhead is `Build.run` less the time that `bench` takes inside C, on the smallest models of the corpus.
"""

import argparse
import statistics
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import planish
from planish.api.benchmark import benchmark
from planish.runtime.measure import random_sample
from tests.support.environment import SHARED


def built(name, folder):
    build = planish.compile(planish.load(SHARED / "corpus" / name), Path(folder, Path(name).stem))
    sample = random_sample(build._code.manifest)
    return build, sample, next(iter(sample.values()))


def print_overhead(folder):
    print("| Model | Input | In C, µs | `Build.run`, µs | Overhead, µs |\n|---|---|---|---|---|")
    for name in ("mlperf_tiny/ad_int8.tflite", "mlperf_tiny/ad_float.onnx"):
        build, sample, array = built(name, folder)
        inside = benchmark(build, by_layer=False)["microseconds"]
        for form, given in (("array", array), ("dict", sample)):
            outside = (
                statistics.median(timeit.repeat(partial(build.run, given), repeat=200, number=100)) * 1e4
            )
            print(f"| {Path(name).name} | {form} | {inside:.2f} | {outside:.2f} | {outside - inside:.2f} |")


def throughput(build, inputs, threads, seconds):
    """Runs a second over all threads, each of which checks every result against a lone caller's."""
    expected = [build.run(x) for x in inputs]

    def work(first):
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            index = (first + count) % len(inputs)
            outputs = build.run(inputs[index])
            assert all(np.array_equal(values, expected[index][name]) for name, values in outputs.items())
            count += 1
        return count

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads))) / seconds


def print_threads(folder, seconds):
    build, _, array = built("imagenet/mobilenet_v2_int8.tflite", folder)
    inputs = [np.roll(array, shift) for shift in range(8)]
    rounds = [[throughput(build, inputs, threads, 1) for threads in (1, 2)] for _ in range(5)]
    one, two = np.median(rounds, axis=0)
    print(
        f"\nMobileNetV2: {one:.0f} runs a second on one thread and {two:.0f} on two: {two / one:.2f} times."
    )
    count = throughput(build, inputs, 8, seconds) * seconds
    print(f"Eight threads made {count:,.0f} runs in {seconds:g} s, all with one thread's bits.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long the eight threads run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_overhead(scratch)
        print_threads(scratch, arguments.seconds)
