"""What `stepsight run` costs beside py-spy and TraceML, and whether the savings that it predicts come true.

    pip install py-spy traceml-ai
    python benchmarks/whole_run.py overhead [ROUNDS]
    python benchmarks/whole_run.py savings

Run it on an otherwise idle machine. py-spy needs the right to use ptrace.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import stepsight

SCRIPT = Path(__file__).with_name("whole_run_script.py")
BIN = Path(sys.executable).parent
MAX_OVERHEAD, MAX_ERROR = 0.02, 0.2
OVERHEAD_STEPS, SAVINGS_STEPS = 1000, 300
LAUNCHERS = {
    "plain": [sys.executable, SCRIPT],
    # The fixed warm-up keeps the traced steps out of those that are timed.
    "stepsight": [BIN / "stepsight", "run", "--logdir", "logs", "--warmup", "3", SCRIPT],
    "py-spy": [BIN / "py-spy", "record", "--idle", "--subprocesses", "-o", "profile.svg", "--", sys.executable, SCRIPT],
    "TraceML": [
        BIN / "traceml",
        "run",
        "--master-addr",
        "127.0.0.1",
        "--aggregator-host",
        "127.0.0.1",
        SCRIPT,
        "--args",
    ],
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


def stopwatch(command: list, folder: str, **environment: str) -> dict:
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"seconds"')]
    if not lines:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(lines[0])


def overhead(rounds: int) -> bool:
    """Each tool's run is compared with the plain runs just before and after it."""

    def step_ms(tool: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            command = [*LAUNCHERS[tool], "none", str(OVERHEAD_STEPS)]
            return stopwatch(command, folder, WITH_TRACEML="1" * (tool == "TraceML"))["step_ms"]

    plain, ratios = [step_ms("plain")], {tool: [] for tool in LAUNCHERS if tool != "plain"}
    for _ in range(rounds):
        for tool in ratios:
            watched = step_ms(tool)
            plain.append(step_ms("plain"))
            ratios[tool].append(watched / statistics.fmean(plain[-2:]) - 1)
    print(f"A plain step takes {statistics.median(plain):.2f} ms ({min(plain):.2f} to {max(plain):.2f}).")
    for tool, values in ratios.items():
        print(f"{tool:10} {statistics.median(values):+.1%}   rounds: {' '.join(f'{value:+.1%}' for value in values)}")
    return statistics.median(ratios["stepsight"]) <= MAX_OVERHEAD


def savings() -> bool:
    """The saving that the first warning predicts, against two plain runs: with the cause, and without it."""
    lines, is_met, baselines = SCRIPT.read_text().splitlines(), True, {}
    for cause, removed in CAUSES.items():
        with tempfile.TemporaryDirectory() as folder:
            stopwatch([BIN / "stepsight", "run", "--logdir", "logs", SCRIPT, cause, str(SAVINGS_STEPS)], folder)
            finding = stepsight.diagnose(f"{folder}/logs").findings[0]
            before = stopwatch([*LAUNCHERS["plain"], cause, str(SAVINGS_STEPS)], folder)["seconds"]
            if removed not in baselines:
                baselines[removed] = stopwatch([*LAUNCHERS["plain"], removed, str(SAVINGS_STEPS)], folder)["seconds"]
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
    sys.exit(not (savings() if sys.argv[1] == "savings" else overhead(int(sys.argv[2]) if sys.argv[2:] else 7)))
