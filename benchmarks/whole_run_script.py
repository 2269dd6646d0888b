"""The training script of `whole_run.py`: a PyTorch loop with at most one cause planted.

    python whole_run_script.py CAUSE STEPS

It prints the seconds of training. With TURNS set to a folder, it trains one epoch for each line that arrives on the
pipe `go` there, and writes its process id and then each epoch's seconds to the pipe `done`. WIDTH sizes the model.
"""

import contextlib
import gc
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

cause, steps = sys.argv[1], int(sys.argv[2])


class Rows(torch.utils.data.Dataset):
    inputs, signal = torch.randn(1600, 512), np.random.default_rng(0).random(60_000)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        if cause in ("dataset", "worker"):
            np.median(self.signal)  # cause: dataset, worker
        return self.inputs[index], index % 10


def connect(_worker):
    time.sleep(0.3 * cause.endswith("worker-start"))


@torch.no_grad()
def score():
    return sum(model(x).sum().item() for _ in range(3) for x in Rows.inputs.split(16))


torch.manual_seed(0)
torch.set_num_threads(1)
width = int(os.environ.get("WIDTH", "3072"))
model = torch.nn.Sequential(torch.nn.Linear(512, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
frozen, history = torch.randn(20_000_000 * (cause == "checkpoint")), [0.5] * 40_000
workers = int(cause.startswith(("worker", "no-worker")))
options = {"num_workers": workers, "worker_init_fn": connect, "persistent_workers": cause == "no-worker-start"}
loader = torch.utils.data.DataLoader(Rows(), 32, shuffle=True, **options)  # cause: worker-start
step_scope = contextlib.nullcontext
if os.environ.get("WITH_TRACEML"):
    import traceml_ai

    traceml_ai.init(mode="auto")
    step_scope = lambda: traceml_ai.trace_step(model)  # noqa: E731

if turns := os.environ.get("TURNS"):
    go, done = Path(turns, "go").open(), Path(turns, "done").open("w", buffering=1)  # noqa: SIM115
    print(os.getpid(), file=done)

started, step = time.perf_counter(), 0
while go.readline() if turns else step < steps:
    epoch_started = time.perf_counter()
    for x, y in loader:
        with step_scope():
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        step += 1
        if cause == "logging":
            statistics.mean(history)  # cause: logging
        if cause == "checkpoint" and step % 20 == 0:
            torch.save({"model": model.state_dict(), "frozen": frozen}, "last.pt")  # cause: checkpoint
        if cause == "evaluation" and step % 20 == 0:
            score()  # cause: evaluation
        if cause == "gc" and step % 10 == 0:
            gc.collect()  # cause: gc
    if turns:
        print(time.perf_counter() - epoch_started, file=done)
print(json.dumps({"seconds": time.perf_counter() - started}))
