"""The loop runs on a thread of its own, and a second thread prefetches. A heartbeat thread is not to blame."""

import queue
import threading
import time

import torch
from stopwatch import PLANTED, report, timed

torch.manual_seed(0)
model, ready = torch.nn.Linear(8, 1), queue.Queue(2)
optimizer = torch.optim.SGD(model.parameters(), 0.01)


def heartbeat():
    while True:
        time.sleep(0.1)


def prefetch():
    for number in range(60):
        time.sleep(0.03 * PLANTED)  # cause
        ready.put(torch.full((4, 8), number / 60))


def train():
    for _ in range(60):
        with timed("input"):
            batch = ready.get()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


threading.Thread(target=heartbeat, daemon=True).start()
threading.Thread(target=prefetch).start()
with timed("training"):
    (trainer := threading.Thread(target=train)).start()
    trainer.join()
report(60, [weight.detach().numpy() for weight in model.parameters()])
