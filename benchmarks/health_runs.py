"""Trains the small models that benchmarks/health.py judges. A seed decides everything about a run but its fault."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import stepsight

INPUTS, CLASSES = 8, 4
# The names for the training loss, validation loss, learning rate and gradient norm, and every how many steps.
DIALECTS = [
    ("train/loss", "val/loss", "train/lr", "train/grad_norm", 1),
    ("Loss/train", "Loss/test", "LearningRate", "GradNorm", 1),
    ("train_loss_step", "val_loss", "lr-Adam", "grad_2.0_norm_total", 5),
    ("train/loss", "eval/loss", "train/learning_rate", "train/grad_norm", 5),
]
# PyTorch runs are stamped with their CPU time, stretched to that of a real job, so that other work on the machine
# cannot slow a healthy run.
CLOCK_STRETCH = 1000


@dataclass(frozen=True)
class Recipe:
    seed: int
    fault: str | None
    classify: bool
    depth: int
    width: int
    activation: str
    dropout: float
    noise: float
    samples: int
    batch: int
    steps: int
    optimizer: str
    lr: float
    schedule: str
    onset: int
    """The step at which a fault begins."""
    variant: int

    def rate(self, step: int) -> float:
        done = step / self.steps
        if self.fault == "diverging" and step >= self.onset:
            return self.lr * (3 / self.lr) ** min(1, 1.5 * (step - self.onset) / (self.steps - self.onset))
        if self.schedule == "ends-early":
            return self.lr * max(0, 1 - done / 0.03)
        if self.schedule == "warm-up":
            return self.lr * (done / 0.15 if done < 0.15 else (1 + math.cos(math.pi * (done - 0.15) / 0.85)) / 2)
        if self.schedule == "restarts":
            return self.lr * (1 + math.cos(math.pi * (done * 3 % 1))) / 2
        return self.lr * (0.1 if self.schedule == "drop" and done > 0.6 else 1)

    def data(self):
        """Each step's inputs and targets, and the validation set's."""
        random = np.random.default_rng([self.seed, 1])

        def draw(count):
            x = random.normal(size=(count, INPUTS)).astype("float32")
            y = np.sin(x[:, :CLASSES]) + 0.5 * x[:, 1 : CLASSES + 1] * x[:, 2 : CLASSES + 2]
            y = y + self.noise * random.normal(size=y.shape)
            return x, y.argmax(1) if self.classify else y[:, :1].astype("float32")

        (x, y), validation = draw(self.samples), draw(512)
        if self.fault == "plateau" and self.variant == 1:
            y = random.permutation(y)
        chosen = random.integers(self.samples, size=(self.steps, self.batch))
        x, y = x[chosen], y[chosen]
        if self.fault == "non-finite":
            x[self.onset, 0, 0] = np.nan
        if self.fault == "loss-spike":
            x[self.onset : self.onset + 5] *= random.uniform(20, 60)
        if self.fault == "exploding-gradients":
            x[self.onset :] *= np.geomspace(1, 10 ** random.uniform(3, 6), self.steps - self.onset)[:, None, None]
        return x, y, validation


def recipe(seed: int, fault: str | None) -> Recipe:
    random = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    steps, optimizer = one_of(300, 500, 800), one_of("SGD", "Adam")
    healthy = Recipe(
        seed=seed,
        fault=fault,
        classify=one_of(False, True),
        depth=one_of(1, 2, 3),
        width=one_of(16, 32, 64),
        activation=one_of("relu", "relu", "tanh", "gelu"),
        dropout=one_of(0, 0, 0.2),
        noise=one_of(0.02, 0.1, 0.3, 0.7),
        samples=16384,
        batch=one_of(8, 32, 64, 128),
        steps=steps,
        optimizer=optimizer,
        lr=one_of(0.01, 0.03) if optimizer == "SGD" else one_of(0.001, 0.003, 0.01),
        schedule=one_of("constant", "warm-up", "drop", "restarts"),
        onset=int(steps * random.uniform(0.35, 0.65)),
        variant=one_of(0, 1, 2),
    )
    steady_adam = {"optimizer": "Adam", "lr": 0.003, "schedule": "constant"}
    changes = {
        "diverging": steady_adam | {"depth": one_of(2, 3)},
        "plateau": [{"lr": 1e-6}, {}, {"schedule": "ends-early"}][healthy.variant],
        "loss-spike": steady_adam | {"activation": "relu"},
        "overfitting": steady_adam | {"samples": one_of(64, 128), "noise": 0.7, "width": 64, "depth": 2, "dropout": 0},
        "vanishing-gradients": {"activation": "sigmoid", "depth": one_of(8, 10), "optimizer": "SGD", "lr": 0.01},
        "exploding-gradients": steady_adam | {"activation": "relu"},
        "dead-units": {"activation": "relu"},
    }
    return replace(healthy, **changes.get(fault, {}))


def train_torch(plan: Recipe, folder: Path) -> None:
    import torch
    from torch import nn
    from torch.utils.tensorboard import SummaryWriter

    torch.set_num_threads(1)
    torch.manual_seed(plan.seed)
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "sigmoid": nn.Sigmoid}[plan.activation]
    layers = []
    for depth in range(plan.depth):
        layers += [nn.Linear(plan.width if depth else INPUTS, plan.width), activation(), nn.Dropout(plan.dropout)]
    model = nn.Sequential(*layers, nn.Linear(plan.width, CLASSES if plan.classify else 1))
    momentum = {"momentum": 0.9} if plan.optimizer == "SGD" else {}
    optimizer = getattr(torch.optim, plan.optimizer)(model.parameters(), lr=plan.lr, **momentum)
    criterion = nn.CrossEntropyLoss() if plan.classify else nn.MSELoss()
    x, y, validation = plan.data()
    x, y, x_val, y_val = map(torch.from_numpy, (x, y, *validation))
    loss_tag, validation_tag, rate_tag, norm_tag, every = DIALECTS[plan.seed % len(DIALECTS)]
    stepsight.log_gradients(model, optimizer, folder, every=20)
    start = time.time() - time.thread_time() * CLOCK_STRETCH
    with SummaryWriter(folder, max_queue=100_000) as writer:
        for step in range(plan.steps):
            optimizer.param_groups[0]["lr"] = plan.rate(step)
            if plan.fault == "dead-units" and step == plan.onset:
                model[0].bias.data[plan.width // 8 :] = -20
            # The slow run does its work several times over, as a loop that leaks a growing graph does.
            for _ in range(6 if plan.fault == "slowdown" and step >= plan.onset else 1):
                optimizer.zero_grad()
                loss = criterion(model(x[step]), y[step])
                loss.backward()
            logged = {}
            if step % every == 0:
                norm = torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm()
                logged = {loss_tag: loss.item(), rate_tag: plan.rate(step), norm_tag: norm.item()}
            if step % 20 == 0:
                with torch.no_grad():
                    logged[validation_tag] = criterion(model.eval()(x_val), y_val).item()
                model.train()
            for tag, value in logged.items():
                writer.add_scalar(tag, value, step, walltime=start + time.thread_time() * CLOCK_STRETCH)
            optimizer.step()


def train_keras(plan: Recipe, folder: Path) -> None:
    import keras
    import tensorflow as tf

    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(plan.seed)
    layers = [keras.Input((INPUTS,))]
    for _ in range(plan.depth):
        layers += [keras.layers.Dense(plan.width, plan.activation)]
        layers += [keras.layers.Dropout(plan.dropout)] if plan.dropout else []
    model = keras.Sequential([*layers, keras.layers.Dense(CLASSES if plan.classify else 1)])
    momentum = {"momentum": 0.9} if plan.optimizer == "SGD" else {}
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if plan.classify else "mse"
    per_epoch = 10 if plan.steps < 500 else 20
    model.compile(getattr(keras.optimizers, plan.optimizer)(plan.lr, **momentum), loss)
    x, y, (x_val, y_val) = plan.data()

    def begin_epoch(epoch, logs):
        model.optimizer.learning_rate = plan.rate(epoch * per_epoch)
        if plan.fault == "dead-units" and epoch == plan.onset // per_epoch:
            bias = model.layers[0].bias
            bias.assign(np.where(np.arange(plan.width) < plan.width // 8, bias.numpy(), -20))

    model.fit(
        tf.data.Dataset.from_tensor_slices((x, y)).repeat(),
        validation_data=tf.data.Dataset.from_tensors((x_val, y_val)),
        steps_per_epoch=per_epoch,
        epochs=plan.steps // per_epoch,
        shuffle=False,
        verbose=0,
        callbacks=[
            keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch),
            keras.callbacks.TensorBoard(folder, write_graph=False),
            stepsight.keras.Gradients(folder, every=20),
        ],
    )
