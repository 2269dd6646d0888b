"""Race `stepsight.data.optimize` against hand-tuned pipelines: python benchmarks/pipelines.py [WORKLOAD ...]

Each side is built afresh and read from an empty cache, in turn, three times; medians are reported. Exits with
status 1 if a target is missed.
"""

import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

from pipeline_workloads import EPOCHS, RANDOM, Style

from stepsight import data

LEAST_MEAN_GAIN = 2.0
LEAST_GAIN = 0.85
"""Equal pipelines differ by this much from run to run."""
MOST_PLANNING_SECONDS = 5.0
ROUNDS = 3


def seconds_to_read(dataset, epochs):
    started = time.perf_counter()
    for _ in range(epochs):
        for _ in dataset:
            pass
    return time.perf_counter() - started


def race(build, folder):
    """Returns the gain over the tuned pipeline, and what fell short."""
    epochs, rounds = EPOCHS[build], []
    for _ in range(ROUNDS):
        plain, started = build(folder, Style(tuned=False)), time.perf_counter()
        plan = data.plan(plain, epochs=epochs, assume_pure=True)
        planning = time.perf_counter() - started
        ours, tuned = (seconds_to_read(ds, epochs) for ds in (plan.apply(), build(folder, Style(tuned=True))))
        rounds.append((planning, ours, tuned))
    planning, ours, tuned = map(statistics.median, zip(*rounds, strict=True))
    untuned = seconds_to_read(build(folder, Style(tuned=False)), epochs)
    times = " | ".join(f"{seconds:.2f}" for seconds in (untuned, tuned, ours))
    print(f"| {build.__name__} | {epochs} | {times} | {tuned / ours:.1f}x | {planning:.1f} |")
    comparison = data.compare(plan.apply(), build(folder, Style(tuned=False)), epochs=2)
    checks = {
        "changed the data": comparison.same_shapes if build in RANDOM else comparison.same,
        "is slower": tuned / ours >= LEAST_GAIN,
        "took too long to plan": planning <= MOST_PLANNING_SECONDS,
    }
    return tuned / ours, [f"{build.__name__} {fault}" for fault, passed in checks.items() if not passed]


def main(names):
    if unknown := set(names) - {build.__name__ for build in EPOCHS}:
        sys.exit(f"no such workload: {', '.join(sorted(unknown))}")
    logging.getLogger("stepsight.data").setLevel(logging.WARNING)
    print("| Workload | Epochs | Untuned, s | Tuned, s | Optimised, s | Over tuned | Planning, s |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        results = [race(build, Path(folder)) for build in EPOCHS if not names or build.__name__ in names]
    mean = statistics.geometric_mean(gain for gain, _ in results)
    faults = [fault for _, found in results for fault in found]
    if not names and mean < LEAST_MEAN_GAIN:
        faults.append(f"the mean is below {LEAST_MEAN_GAIN}x")
    print(f"\n{mean:.2f}x over the tuned pipelines, as a geometric mean; {'; '.join(faults) or 'no target missed'}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
