"""Values that are read back late, as from a GPU. Its tensors and events are fakes, which cannot be waited for."""

from types import SimpleNamespace

import pytest
import torch

from stepsight.checking.compiled import tensors
from stepsight.checking.compiled.late_scalars import LateScalars
from stepsight.checking.compiled.leftovers import Leftovers
from stepsight.checking.devices import read_queue
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.pytorch.readings import Readings


class Gpu:
    def __init__(self):
        self.is_capturing = False
        self._copies, self._done = [], 0

    def scalar(self, value, *, is_cuda=True):
        def to(_device, *, non_blocking):
            assert non_blocking
            self._copies.append((copy := torch.tensor(-1.0), value))
            return copy

        own = SimpleNamespace(to=to, cpu=lambda: torch.tensor(value))
        kind = {"is_cpu": False, "is_cuda": is_cuda, "is_nested": False, "layout": torch.strided, "device": "gpu"}
        return SimpleNamespace(detach=lambda: own, **kind)

    def record_event(self):
        queued = len(self._copies)
        return SimpleNamespace(query=lambda: self._done >= queued)

    def finish_copies(self, count):
        self._done = count
        for copy, value in self._copies[:count]:
            copy.fill_(value)


@pytest.fixture
def gpu(monkeypatch):
    fake, is_real = Gpu(), tensors.is_torch_tensor
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: fake)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: fake.is_capturing)
    monkeypatch.setattr(tensors, "is_torch_tensor", lambda one: type(one) is SimpleNamespace or is_real(one))
    return fake


def test_values_arrive_in_order_once_the_device_has_them(gpu):
    seen, readings = [], Readings()
    readings.read(gpu.scalar(1.0), seen.append)
    readings.then(lambda: seen.append("step"))
    readings.read(torch.tensor(2.0), seen.append)
    readings.poll()
    assert seen == []
    gpu.finish_copies(1)
    gpu.is_capturing = True
    readings.poll()
    assert seen == []
    gpu.is_capturing = False
    readings.poll()
    assert seen == [1, "step", 2]


def test_the_losses_of_keras_on_cuda_come_with_their_event(gpu):
    seen, queue = {}, ReadQueue()
    losses = LateScalars(queue, seen.__setitem__)
    for step in range(60):
        losses.add(step, gpu.scalar(step / 2))
    losses.flush()
    assert seen == {}
    gpu.finish_copies(60)
    queue.poll()
    assert list(seen.items()) == [(step, step / 2) for step in range(60)]


def test_a_device_without_events_is_read_once_it_is_idle(gpu):
    seen = {}
    losses = LateScalars(ReadQueue(), seen.__setitem__)
    for step in range(60):
        losses.add(step, gpu.scalar(step / 2, is_cuda=False))
    assert seen == {}
    losses.flush(is_device_idle=True)
    assert seen == {step: step / 2 for step in range(60)}


def test_a_stuck_device_is_given_up_at_exit(gpu, monkeypatch):
    monkeypatch.setattr(read_queue, "PATIENCE_S", 0.01)
    seen, readings, leftovers = [], Readings(), Leftovers()
    for _ in range(read_queue.MAX_PENDING):
        readings.read(gpu.scalar(1.0), seen.append)
    assert readings.is_full
    leftovers.add(readings)
    leftovers.finish()
    leftovers.then(ReadQueue(), lambda: seen.append("next"))
    assert seen == ["next"]


def test_the_next_training_begins_after_the_last_values_even_if_the_earlier_one_goes_on(gpu):
    seen, first, second, leftovers = [], Readings(), Readings(), Leftovers()
    # As a NaN leads to a search of its batch.
    first.read(gpu.scalar(1.0), lambda value: (seen.append(value), first.read(gpu.scalar(2.0), seen.append)))
    leftovers.add(first)
    leftovers.then(second, lambda: seen.append("next"))
    gpu.finish_copies(1)
    second.poll()
    assert seen == [1]
    first.read(gpu.scalar(3.0), seen.append)
    gpu.finish_copies(2)
    second.poll()
    assert seen == [1, 2, "next"]
