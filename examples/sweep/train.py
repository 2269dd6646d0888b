"""A random search over small PyTorch classifiers, logged the usual way. `best.py` ranks them while this runs.

    python examples/sweep/train.py logs/sweep

The runs take turns in one process, and start one after another, as jobs in a queue would.
"""

import argparse
import random
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

BATCH_SIZE, BATCHES_PER_EPOCH = 64, 4
STARTED_PER_TURN = 10


def spirals(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Points on three noisy arms, and the arm of each."""
    arms, radii = torch.randint(3, (count,)), torch.rand(count)
    angles = 2.1 * arms + 5 * radii + 0.3 * torch.randn(count)
    return torch.stack([radii * angles.cos(), radii * angles.sin()], dim=1), arms


def train(folder: Path, settings: dict, epochs: int, validation: tuple[torch.Tensor, torch.Tensor]) -> Iterator[int]:
    """Yields after each epoch, to let the other runs have a turn."""
    width = settings["width"]
    model = nn.Sequential(nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3))
    if settings["optimizer"] == "adam":
        optimizer = torch.optim.Adam(model.parameters(), lr=settings["lr"])
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=settings["lr"], momentum=0.9)
    with SummaryWriter(folder) as writer:
        # At the start, not the end: a run can be compared only once its hyperparameters are logged.
        writer.add_hparams(settings, {})
        for epoch in range(epochs):
            for step in range(epoch * BATCHES_PER_EPOCH, (epoch + 1) * BATCHES_PER_EPOCH):
                points, arms = spirals(BATCH_SIZE)
                loss = nn.functional.cross_entropy(model(points), arms)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                writer.add_scalar("train/loss", loss.item(), step)
            with torch.no_grad():
                points, arms = validation
                scores = model(points)
                writer.add_scalar("val/loss", nn.functional.cross_entropy(scores, arms).item(), step)
                writer.add_scalar("val/accuracy", (scores.argmax(1) == arms).float().mean().item(), step)
            writer.flush()
            yield epoch + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logdir", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--pause", type=float, default=1.0, help="seconds between turns, to leave time for looking")
    options = parser.parse_args()
    if any(options.logdir.glob("run*")):
        parser.error(f"{options.logdir} holds a sweep already; give another folder")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    chance, validation = random.Random(0), spirals(500)

    def settings() -> dict:
        rate = float(f"{10 ** chance.uniform(-4, 0.5):.2g}")
        return {"lr": rate, "width": chance.choice([8, 32, 64]), "optimizer": chance.choice(["adam", "sgd"])}

    names = [f"run{number:03}" for number in range(options.runs)]
    queued = [train(options.logdir / name, settings(), options.epochs, validation) for name in names]
    running: list[Iterator[int]] = []
    while queued or running:
        running, queued = running + queued[:STARTED_PER_TURN], queued[STARTED_PER_TURN:]
        running = [run for run in running if next(run, None)]
        print(f"{len(running)} running, {len(queued)} queued", flush=True)
        time.sleep(options.pause)


if __name__ == "__main__":
    main()
