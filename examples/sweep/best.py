"""Ranks the runs of a sweep by their lowest validation loss so far. They may still be writing.

python examples/sweep/best.py logs/sweep
python examples/sweep/best.py logs/sweep --until 100     # as they stood at step 100, so that all have had as long
"""

import argparse
import sys

import numpy as np

import stepsight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logdir")
    parser.add_argument("--tag", default="val/loss", help="lower is better")
    parser.add_argument("--until", type=int, metavar="STEP", help="leave out later points, and runs that are not there")
    parser.add_argument("--top", type=int, default=5)
    options = parser.parse_args()
    try:
        logs = stepsight.read(options.logdir)
    except stepsight.StepsightError as error:
        sys.exit(str(error))

    ranked = []
    for run, tags in logs.items():
        series = tags.get(options.tag)
        if not series or (options.until is not None and series.steps[-1] < options.until):
            continue
        # A run that blew up logs NaN, which `argmin` would pick.
        counted = np.isfinite(series.values) & (options.until is None or series.steps <= options.until)
        if counted.any():
            best = np.where(counted, series.values, np.inf).argmin()
            ranked.append((series.values[best], run, series.steps[best], series.steps[-1]))
    if not ranked:
        sys.exit(f"No run has got far enough with {options.tag} yet.")

    print(f"The best of {len(ranked)} runs, by {options.tag}:")
    for value, run, step, last_step in sorted(ranked)[: options.top]:
        settings = " ".join(f"{name}={setting}" for name, setting in sorted(logs.hparams[run].items()))
        print(f"{run}  {value:.4f} at step {step} of {last_step}  {settings}")


if __name__ == "__main__":
    main()
