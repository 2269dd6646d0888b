"""What `stepsight run` costs beside py-spy and TraceML, and whether the savings that it predicts come true.

    pip install py-spy traceml-ai
    python benchmarks/whole_run.py overhead [ROUNDS [pytorch|jax|keras|tensorflow ...]]
    python benchmarks/whole_run.py savings

Run it on an otherwise idle machine. py-spy needs the right to use ptrace.
"""

import itertools
import json
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import stepsight

SCRIPT = Path(__file__).with_name("whole_run_script.py")
COMPILED = Path(__file__).with_name("whole_run_compiled.py")
WORKLOADS = {"pytorch": [SCRIPT, "none", "0"]} | {name: [COMPILED, name] for name in ("jax", "keras", "tensorflow")}
BIN = Path(sys.executable).parent
MAX_OVERHEAD, MAX_ERROR = {"stepsight": 0.03, "no checks": 0.02}, 0.2
EPOCH_STEPS, SAVINGS_STEPS = 50, 300
# Steps 100 to 1,100. Later ones cost less, since sampling is fastest at first.
SETTLING_EPOCHS, EPOCHS = 2, 22
# The other rows are for comparison, and get a round for every three of the target's.
COMPARED_EVERY = 3
# A paused tool wakes within this span of the turn, or each turn's first sample would find the script idle. What it then
# catches up on counts against it.
WAKING_S = 0.002, 0.007
# The target is for steps of 5 ms or more, so the model is sized to the machine.
STEP_S, FIRST_WIDTH, SIZINGS = 0.005, 3072, 3
# Left to itself, glibc either reuses a step's gradients or maps them anew, by luck, which changes a step by a fifth.
STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_ARENA_MAX": "1",
}
LAUNCHERS = {
    "plain": [sys.executable],
    # The fixed warm-up keeps the traced steps out of those that are timed.
    "stepsight": [BIN / "stepsight", "run", "--logdir", "logs", "--warmup", "3"],
    "no checks": [BIN / "stepsight", "run", "--logdir", "logs", "--warmup", "3", "--no-checks"],
    "py-spy": [BIN / "py-spy", "record", "--idle", "--subprocesses", "-o", "profile.svg", "--", sys.executable],
    "TraceML": [BIN / "traceml", "run", "--master-addr", "127.0.0.1", "--aggregator-host", "127.0.0.1"],
}
# Each cause, and the same script with the cause removed.
CAUSES = {
    "checkpoint": "none",
    "evaluation": "none",
    "logging": "none",
    "gc": "none",
    "dataset": "none",
    "worker": "no-worker",
    "worker-start": "no-worker-start",
}


def stopwatch(command: list, folder: str) -> dict:
    done = subprocess.run(command, cwd=folder, env=os.environ | STEADY_ALLOCATOR, capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"seconds"')]
    if not lines:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(lines[0])


def send(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def taking_turns(tool: str, workload: str, width: int) -> Iterator[Callable[[], float]]:
    """Starts the script under the tool, and gives a function that has it train one epoch and returns the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        for pipe in ("go", "done"):
            os.mkfifo(f"{folder}/{pipe}")
        settings = os.environ | STEADY_ALLOCATOR | {"TURNS": folder, "WIDTH": str(width)}
        settings["WITH_TRACEML"] = "1" * (tool == "TraceML")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        script, *arguments = WORKLOADS[workload]
        command = [*LAUNCHERS[tool], script, *["--args"] * (tool == "TraceML"), *arguments]
        with (
            subprocess.Popen(command, cwd=folder, env=settings, **quiet) as launcher,
            Path(folder, "go").open("w", buffering=1) as go,
            Path(folder, "done").open() as done,
        ):
            script_id = int(done.readline())
            # Our monitor is nobody's child, so a tool's processes are known by the folder that they were given.
            everyone = psutil.process_iter(["environ"])
            started = [one for one in everyone if (one.info["environ"] or {}).get("TURNS") == folder]
            # Our launcher and its witness sleep until a signal comes, and would pass it on to the script.
            idle = [launcher.pid, *(one.pid for one in psutil.Process(launcher.pid).children())]
            helpers = [one for one in started if one.pid not in (idle if tool in MAX_OVERHEAD else [script_id])]

            def train_epoch() -> float:
                go.write("\n")
                time.sleep(random.uniform(*WAKING_S))
                send(helpers, signal.SIGCONT)
                seconds = float(done.readline())
                # They would slow the plain run's turn too, which would hide their cost.
                send(helpers, signal.SIGSTOP)
                return seconds

            try:
                yield train_epoch
            finally:
                send(helpers, signal.SIGCONT)


def width_for_step(workload: str) -> int:
    width = FIRST_WIDTH
    for _ in range(SIZINGS):
        with taking_turns("plain", workload, width) as train_epoch:
            step_s = statistics.median([train_epoch() for _ in range(9)][SETTLING_EPOCHS:]) / EPOCH_STEPS
        width = 64 * math.ceil(width * STEP_S / step_s / 64)
    return width


def overhead(rounds: int, workload: str) -> bool:
    """A plain run and a watched one take turns, an epoch each, since the machine's speed drifts within seconds.

    The first row pairs two plain runs, and so shows the noise.
    """
    # TraceML watches only PyTorch.
    ratios = {tool: [] for tool in LAUNCHERS if tool != "TraceML" or workload == "pytorch"}
    width, plain_ms = width_for_step(workload), []
    for number, tool in itertools.product(range(rounds), ratios):
        if tool != "stepsight" and number % COMPARED_EVERY:
            continue
        # Of two plain runs, the one that started second was always about 2% faster, so the order alternates too.
        order = -1 if number % 2 else 1
        first, second = ("plain", tool)[::order]
        with taking_turns(first, workload, width) as one, taking_turns(second, workload, width) as other:
            pairs = [(one(), other())[::order] for _ in range(EPOCHS)][SETTLING_EPOCHS:]
        ratios[tool].append(statistics.geometric_mean(watched / plain for plain, watched in pairs) - 1)
        plain_ms += [1000 * plain / EPOCH_STEPS for plain, _ in pairs]
    print(f"A plain {workload} step takes {statistics.median(plain_ms):.2f} ms. Means, with their standard errors:")
    for tool, values in ratios.items():
        error = statistics.stdev(values) / math.sqrt(len(values)) if values[1:] else math.nan
        listed = " ".join(f"{value:+.1%}" for value in values)
        print(f"{tool:10} {statistics.mean(values):+.1%} ± {error:.1%}   rounds: {listed}", flush=True)
    return all(statistics.mean(values) <= MAX_OVERHEAD.get(tool, math.inf) for tool, values in ratios.items())


def savings() -> bool:
    """The saving that the first warning predicts, against two plain runs: with the cause, and without it."""
    lines, is_met, baselines = SCRIPT.read_text().splitlines(), True, {}
    for cause, removed in CAUSES.items():
        with tempfile.TemporaryDirectory() as folder:
            stopwatch([BIN / "stepsight", "run", "--logdir", "logs", SCRIPT, cause, str(SAVINGS_STEPS)], folder)
            finding = stepsight.diagnose(f"{folder}/logs").findings[0]
            before = stopwatch([*LAUNCHERS["plain"], SCRIPT, cause, str(SAVINGS_STEPS)], folder)["seconds"]
            if removed not in baselines:
                baselines[removed] = stopwatch([*LAUNCHERS["plain"], SCRIPT, removed, str(SAVINGS_STEPS)], folder)[
                    "seconds"
                ]
        saved = before - baselines[removed]
        named = lines[int(finding.source.rpartition(":")[2]) - 1].partition("# cause: ")[2].split(", ")
        error = finding.max_saving_s / saved - 1
        is_met &= cause in named and abs(error) <= MAX_ERROR
        print(
            f"{cause:13} {finding.rule:19} {'right' if cause in named else 'WRONG'} line   "
            f"predicted {finding.max_saving_s:5.2f} s, saved {saved:5.2f} s   {error:+.0%}"
        )
    return is_met


if __name__ == "__main__":
    if sys.argv[1:2] not in (["overhead"], ["savings"]):
        sys.exit(__doc__)
    if sys.argv[1] == "savings":
        sys.exit(not savings())
    are_met = [overhead(int(sys.argv[2]) if sys.argv[2:] else 12, name) for name in sys.argv[3:] or WORKLOADS]
    sys.exit(not all(are_met))
