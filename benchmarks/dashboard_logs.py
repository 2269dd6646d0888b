"""Writes the sweeps that benchmarks/dashboard.py reads."""

import shutil
import struct
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from stepsight.wire.records import checksum

TAGS = [f"{('train', 'eval', 'grad_norm', 'system')[number % 4]}/metric_{number}" for number in range(20)]
FILE = "events.out.tfevents.1700000000.sweep"
START = 1_700_000_000


def record(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _masked_checksum(length) + payload + _masked_checksum(payload)


def _masked_checksum(data: bytes) -> bytes:
    crc = checksum(data, portable=False)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def scalar_event(tag: str, step: int, value: float, *, as_tensor: bool = False) -> Event:
    """As PyTorch writes it, or as TensorFlow 2 does."""
    event = Event(wall_time=START + step / 10, step=step)
    if as_tensor:
        tensor = {"dtype": "DT_FLOAT", "tensor_shape": {}, "tensor_content": struct.pack("<f", value)}
        event.summary.value.add(tag=tag, tensor=tensor, metadata={"plugin_data": {"plugin_name": "scalars"}})
    else:
        event.summary.value.add(tag=tag, simple_value=value)
    return event


def write_sweep(folder: Path, *, runs: int, steps: int, distinct: int) -> list[str]:
    """Noisy, falling curves in the two encodings by turns. Runs after the first `distinct` are copies of those."""
    names = [f"run{number:04}" for number in range(runs)]
    for number, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        if number < distinct:
            _write_run(folder / name / FILE, steps, number)
        else:
            shutil.copyfile(folder / names[number % distinct] / FILE, folder / name / FILE)
    return names


def _write_run(path: Path, steps: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    decay = np.exp(-np.linspace(0, 1, steps)[:, None] * random.uniform(2, 6, len(TAGS)))
    values = (0.2 + 2 * decay + random.uniform(-0.05, 0.05, decay.shape)).tolist()
    as_tensor = seed % 2 == 1
    events = [scalar_event(tag, 0, 0, as_tensor=as_tensor) for tag in TAGS]
    with path.open("wb") as file:
        file.write(record(Event(wall_time=START, file_version="brain.Event:2").SerializeToString()))
        for step, row in enumerate(values):
            for event, value in zip(events, row, strict=True):
                event.step, event.wall_time = step, START + step / 10
                if as_tensor:
                    event.summary.value[0].tensor.tensor_content = struct.pack("<f", value)
                else:
                    event.summary.value[0].simple_value = value
                file.write(record(event.SerializeToString()))
