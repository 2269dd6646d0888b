"""Four gloo ranks train one model, parallelised in each way, and note what a single process would have logged.

Each case leaves its log in FOLDER/CASE, and FOLDER/RANK.json has each rank's warnings and the expected values.
"""

import functools
import json
import os
import sys
import warnings
from pathlib import Path

import torch
import torch._dynamo  # Every optimiser imports it. Before the fork, that is paid for once.
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import stepsight
from stepsight.capture.gradients import ranks, torch_optimizer

try:
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
except ImportError:  # PyTorch 2.3
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed._tensor import DTensor, Replicate, Shard, distribute_tensor
    from torch.distributed._tensor.placement_types import _Partial as Partial

RANKS, STEPS, RATE = 4, 3, 0.1
FOLDER = Path(sys.argv[1])
CASES = {}


class Model(nn.Module):
    """Its sizes do not divide by the ranks, and `head` has fewer units than there are ranks."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.up, self.down, self.head = nn.Linear(5, 7), nn.Linear(7, 12), nn.Linear(12, 9), nn.Linear(9, 2)
        with torch.no_grad():
            self.stem.bias[::3] = self.up.bias[1::4] = self.down.bias[2] = -99

    def forward(self, x):
        return self.head(self.down(self.up(self.stem(x).relu()).relu()).relu())


def backward(model, step):
    model(torch.randn(6, 5, generator=torch.Generator().manual_seed(step))).square().sum().backward()


def train(model, optimizer=None, *, name=None, logged=None, backward=backward, steps=STEPS):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), RATE)
    if name:
        stepsight.log_gradients(logged or model, optimizer, FOLDER / name, every=1)
    for step in range(steps):
        optimizer.zero_grad()
        backward(model, step)
        optimizer.step()
    return [getattr(weight, "_local_tensor", weight).tolist() for weight in model.parameters()]


def expected():
    model, curves = Model(), {}
    for step in range(STEPS):
        model.zero_grad()
        backward(model, step)
        values = {"grad_norm/total": torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm()}
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                values[f"grad_norm/{name}"] = weight.grad.norm()
                values[f"update_ratio/{name}"] = RATE * weight.grad.norm() / weight.data.norm()
                values[f"dead_units/{name}"] = (weight.grad == 0).all(1).float().mean()
            weight.data -= RATE * weight.grad
        for tag, value in values.items():
            curves.setdefault(tag, []).append(float(value))
    return curves


def case(function):
    CASES[function.__name__] = function
    return function


@functools.cache
def mesh(*shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[: len(shape)])


def fsdp1(strategy="FULL_SHARD", *, original=True, nested=False):
    return FullyShardedDataParallel(
        Model(),
        sharding_strategy=ShardingStrategy[strategy],
        use_orig_params=original,
        auto_wrap_policy=ModuleWrapPolicy({nn.Linear}) if nested else None,
        device_mesh=mesh(2, 2) if "HYBRID" in strategy else None,
        device_id=torch.device("cpu"),
    )


def fsdp2(over=None, model=None):
    model, over = model or Model(), over or mesh(RANKS)
    fully_shard(model.up, mesh=over)
    return fully_shard(model, mesh=over)


def tensor_parallel(over):
    return parallelize_module(Model(), over, {"up": ColwiseParallel(), "down": RowwiseParallel()})


WRAPPERS = {
    "ddp": lambda: nn.parallel.DistributedDataParallel(Model()),
    **{
        f"fsdp1-{strategy}-{original}": functools.partial(fsdp1, strategy, original=original)
        for strategy in ("FULL_SHARD", "SHARD_GRAD_OP", "NO_SHARD", "HYBRID_SHARD", "_HYBRID_SHARD_ZERO2")
        for original in (True, False)
    },
    "fsdp1-nested": lambda: fsdp1(nested=True),
    "fsdp1-nested-flat": lambda: fsdp1(nested=True, original=False),
    "fsdp2": fsdp2,
    "fsdp2-hybrid": lambda: fsdp2(mesh(2, 2)),
    "tensor-parallel": lambda: tensor_parallel(mesh(RANKS)),
    "tensor-parallel-twice": lambda: tensor_parallel(mesh(2, 2)["inner"]),
    "fsdp2-and-tensor-parallel": lambda: fsdp2(mesh(2, 2)["outer"], tensor_parallel(mesh(2, 2)["inner"])),
}


def same_with_and_without(wrap, name):
    assert train(wrap(), name=name) == train(wrap())


CASES |= {name: functools.partial(same_with_and_without, wrap) for name, wrap in WRAPPERS.items()}


@case
def inside_the_wrapper(name):
    model = fsdp1()
    train(model, name=name, logged=model.module)


@case
def inside_the_flat_wrapper(name):
    model = fsdp1(original=False)
    train(model, name=name, logged=model.module)


@case
def closure(name):
    model = fsdp1()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    stepsight.log_gradients(model, optimizer, FOLDER / name, every=1)
    for step in range(STEPS):
        optimizer.zero_grad()
        optimizer.step(functools.partial(backward, model, step))


@case
def evaluation_before_the_step(name):
    def backward_and_evaluate(model, step):
        model.reshard()
        backward(model, step)
        with torch.no_grad():
            model(torch.ones(1, 5))

    train(fsdp2(), name=name, backward=backward_and_evaluate)


@case
def own_folders(name):
    train(fsdp2(), name=f"{name}{dist.get_rank() or ''}")


def by_hand(name, placement, gradient, size=8):
    model = nn.Module()
    model.weight = nn.Parameter(distribute_tensor(torch.ones(size, 4), mesh(RANKS), [placement]))
    model.other = nn.Parameter(torch.ones(1, 1))

    def set_gradients(model, _):
        dist.barrier()  # As a backward pass would.
        model.weight.grad, model.other.grad = gradient, torch.full((1, 1), 3.0)

    train(model, torch.optim.SGD(model.parameters(), RATE, foreach=False), name=name, backward=set_gradients)


@case
def no_gradient_on_some_ranks(name):
    gradient = DTensor.from_local(torch.ones(2, 4), mesh(RANKS), [Shard(0)], run_check=False)
    by_hand(name, Shard(0), gradient if dist.get_rank() % 2 else None)


@case
def unsummed(name):
    term = torch.full((1, 4), [5.0, -4.0, 2.0, -1.0][dist.get_rank()])
    by_hand(name, Replicate(), DTensor.from_local(term, mesh(RANKS), [Partial()], run_check=False), size=1)


@case
def unsummed_and_large(name):
    size = torch_optimizer.MAX_TERMS
    by_hand(name, Replicate(), DTensor.from_local(torch.ones(size, 4), mesh(RANKS), [Partial()], run_check=False), size)


@case
def fsdp1_and_tensor_parallel(name):
    model, over = tensor_parallel(mesh(2, 2)["inner"]), mesh(2, 2)["outer"]
    model = FullyShardedDataParallel(model, device_mesh=over, use_orig_params=True, device_id=torch.device("cpu"))
    train(model, name=name)


@case
def one_rank_stops_logging(name):
    model = fsdp2()
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    logger = stepsight.log_gradients(model, optimizer, FOLDER / name, every=1)
    train(model, optimizer, steps=1)
    if dist.get_rank() == 2:
        logger.close()
    patience, ranks.MESSAGE_SECONDS = ranks.MESSAGE_SECONDS, 0.1
    train(model, optimizer)
    ranks.MESSAGE_SECONDS = patience


@case
def only_rank_0_replicated(name):
    model = WRAPPERS["ddp"]()
    train(model, name=dist.get_rank() == 0 and name, logged=model.module)


@case
def only_rank_0_sharded(name):
    assert train(fsdp1(), name=dist.get_rank() == 0 and name) == train(fsdp1())


@case
def only_rank_3_sharded(name):
    assert train(fsdp2(), name=dist.get_rank() == 3 and name) == train(fsdp2())


@case
def all_ranks_again(name):
    train(fsdp2(), name=name)


def run_rank(rank):
    early = Model()
    optimizer = torch.optim.SGD(early.parameters(), RATE)
    stepsight.log_gradients(early, optimizer, FOLDER / "before_the_group", every=1)
    dist.init_process_group("gloo", init_method=f"file://{FOLDER}/meeting", rank=rank, world_size=RANKS)
    train(nn.parallel.DistributedDataParallel(early), optimizer)
    said = {}
    for name in sys.argv[2:] or CASES:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            CASES[name](name)
        said[name] = [str(warning.message) for warning in caught if "Stepsight" in str(warning.message)]
    (FOLDER / f"{rank}.json").write_text(json.dumps({"said": said, "expected": expected()}))
    # Gloo sometimes aborts while the interpreter shuts down.
    dist.barrier()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    os.environ.pop("RANK", None)
    torch.set_num_threads(1)
    # On a busy machine a rank may be late.
    ranks.MESSAGE_SECONDS = 100
    torch.multiprocessing.start_processes(run_rank, nprocs=RANKS, start_method="fork")
