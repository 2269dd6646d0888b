"""Records of whole runs, built from a list of what each second went to."""

import os
import time
from collections import Counter
from pathlib import Path

import msgspec
from made_traces import kineto, torch_steps, write

from stepsight.model.run_record import Frame, Interval, Line, Loader, LoaderStage, RecordedTrace, ResourceUse, RunRecord

JOB = "2026_01_02_03_04_05_abcd"
HOSTILE = "</title></svg><img src=x onerror=alert(1)>"
FRAMES = [
    Frame("train.py", "<module>", 40, "main()", "main"),
    Frame("train.py", "<module>", 2, "import torch"),
    Frame("train.py", "main", 12, "loss.backward()", "loss.backward"),
    Frame("torch/_tensor.py", "Tensor.backward"),
    Frame("data.py", "decode", 7, f'return parse(row, "{HOSTILE}")', "parse"),
    Frame("parser.py", f"library{HOSTILE}"),
    Frame("train.py", "main", 15, "torch.save(model, path)", "torch.save"),
]
NODES = [(-1, 0), (-1, 1), (0, 2), (2, 3), (0, 4), (4, 5), (0, 6)]
# Each phase has one line of the user's, and one innermost node.
LINE_OF = {"startup": 1, "step": 2, "input": 4, "checkpoint": 6}
NODE_OF = {"startup": 1, "step": 3, "input": 5, "checkpoint": 6}
STARTUP = [{"startup": 1.0}] * 4
WAITING = [{"input": 0.8, "step": 0.2}] * 10
SAVING = [{"checkpoint": 0.6, "step": 0.4}] * 6
COMPUTING = [{"step": 1.0}] * 10


def record(seconds, steps_per_second=10, gpu=False, **fields) -> RunRecord:
    intervals = [
        Interval(
            start_s=start,
            seconds=1,
            steps=0 if "startup" in phases else steps_per_second,
            phases_s=phases,
            usage=ResourceUse(1.5, memory_bytes=500e6, written_bytes_per_s=1e6, gpu_percent=70 if gpu else None),
            samples=0 if "startup" in phases else 32 * steps_per_second,
            stacks=[(phase, NODE_OF[phase], part) for phase, part in phases.items()],
        )
        for start, phases in enumerate(seconds)
    ]
    totals, steps = Counter(), int(sum(interval.steps for interval in intervals))
    for phases in seconds:
        totals.update(phases)
    defaults = {
        "format": 1,
        "job": JOB,
        "host": "node",
        "script": "train.py",
        "framework": "torch",
        "started": 1_767_323_045,
        "state": "finished",
        "steps": steps,
        "iterations": steps,
        "cores": 8,
        "peak_memory_bytes": 500_000_000,
        "intervals": intervals,
        "frames": FRAMES,
        "nodes": NODES,
        "lines": [Line(phase, FRAMES[LINE_OF[phase]], total, steps=steps) for phase, total in totals.items()],
        "loader": Loader("DataLoader", HOSTILE, "train.py:9", workers=2),
        "stages": [LoaderStage("decode", FRAMES[4], totals["input"], 2 * totals["input"]), LoaderStage("collate")],
    }
    return RunRecord(**defaults | fields)


def path_of(made: RunRecord) -> str:
    return f"stepsight/{made.job}/{'process' if made.rank is None else f'rank{made.rank}.'}1.stepsight-run"


def save(folder: Path, made: RunRecord, age_s: float = 0) -> Path:
    """Replaces the file in one move, as the monitor does."""
    path = folder / path_of(made)
    partial = write(path.with_suffix(".partial"), msgspec.json.encode(made))
    os.utime(partial, (time.time() - age_s,) * 2)
    return partial.replace(path)


def save_with_trace(folder: Path, seconds, traced_ms: float, **fields) -> Path:
    """The five traced steps only compute, whatever the run does."""
    write(folder / "trace.json", kineto(torch_steps([traced_ms] * 5)))
    return save(folder, record(seconds, traces=[RecordedTrace("trace.json", 6, 0.5, 20, 5)], **fields))


def write_sample_runs(logs: Path) -> Path:
    """`slow` is the newest. Its trace is ten times as fast as that of `fixed`, and its whole run half as fast."""
    save_with_trace(logs / "slow", STARTUP + WAITING + SAVING, 5, started=1_767_400_000, gpu=True)
    save_with_trace(logs / "fixed", STARTUP + COMPUTING, 50, job="2026_01_01_00_00_00_0001", steps_per_second=20)
    for rank, seconds in enumerate((COMPUTING, WAITING)):
        save(logs / "ranks", record(STARTUP + seconds, job="2026_01_01_00_00_00_0002", rank=rank, world_size=2))
    return logs
