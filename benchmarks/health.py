"""Hits and false alarms of the health rules on small real models, with and without planted faults.

    python benchmarks/health.py FOLDER [--seeds tuning|report] [--train-only] [--verbose]

Runs that FOLDER already holds are not trained again. Tune rules on the tuning seeds alone.
"""

import argparse
import os
import shutil
from collections import Counter
from pathlib import Path

from health_runs import recipe, train_keras, train_torch

import stepsight

# The faults that are planted, each named after the rule that should find it. Their order fixes the seeds.
FAULTS = (
    "non-finite",
    "diverging",
    "exploding-gradients",
    "vanishing-gradients",
    "dead-units",
    "plateau",
    "loss-spike",
    "overfitting",
    "slowdown",
)

# The first seed, and by framework the healthy runs and the runs for each fault.
SEEDS = {
    "tuning": (0, {"torch": (40, 5), "keras": (8, 1)}),
    "report": (100_000, {"torch": (100, 10), "keras": (20, 3)}),
}


def cases(seeds: str) -> list[tuple[str, str | None, int]]:
    first, counts = SEEDS[seeds]
    listed = []
    for framework, (healthy, each) in counts.items():
        # Keras's callback stamps its events with the real clock, and these runs are over in seconds.
        faults = [fault for fault in FAULTS if (framework, fault) != ("keras", "slowdown")]
        listed += [(framework, fault) for fault in faults * each + [None] * healthy]
    return [(framework, fault, seed) for seed, (framework, fault) in enumerate(listed, first)]


def trained(folder: Path, framework: str, fault: str | None, seed: int) -> Path:
    run = folder / f"{framework}-{fault or 'healthy'}-{seed}"
    if not run.exists():
        unfinished = folder / "unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        (train_torch if framework == "torch" else train_keras)(recipe(seed, fault), unfinished)
        unfinished.rename(run)
    return run


def score(runs: list[tuple[str | None, Path]], verbose: bool) -> bool:
    planted, found, alarms, beside = Counter(fault for fault, _ in runs), Counter(), Counter(), Counter()
    warned = 0
    for fault, run in runs:
        warnings = [finding for finding in stepsight.diagnose(run).findings if finding.severity != "info"]
        raised = {finding.rule for finding in warnings}
        found[fault] += fault in raised
        (beside if fault else alarms).update(raised - {fault})
        warned += not fault and bool(raised)
        if verbose and raised != {fault} - {None}:
            print(run.name, "missed" if fault and fault not in raised else "", sorted(raised - {fault}))
    print(f"| Rule | Found | Warned of {planted[None]} healthy runs | Raised beside another fault |")
    print("| --- | --- | --- | --- |")
    for rule in FAULTS:
        print(f"| `{rule}` | {found[rule]} of {planted[rule]} | {alarms[rule]} | {beside[rule]} |")
    hits, faulty = found.total(), len(runs) - planted[None]
    print(f"\nFound {hits} of {faulty} ({hits / faulty:.1%}); warned {warned} of {planted[None]} healthy runs.")
    return hits >= 0.9 * faulty and warned <= 0.02 * planted[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", choices=SEEDS, default="report")
    parser.add_argument("--train-only", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="name each run that was misjudged")
    options = parser.parse_args()
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1", TF_CPP_MIN_LOG_LEVEL="2")
    runs = [(case[1], trained(options.folder, *case)) for case in cases(options.seeds)]
    if not options.train_only and not score(runs, options.verbose):
        raise SystemExit("The target is at least 90% found and at most 2% of healthy runs warned.")


if __name__ == "__main__":
    main()
