"""A step or a pass may end where PyTorch's profiler cannot start or stop. `run` then waits for the next one."""

import pytest
import torch
from capture.watching import result_of, watched


def noting_switches(monkeypatch, place):
    places = []
    for name in ("start_trace", "stop_trace"):
        switch = getattr(torch.profiler.profile, name)
        monkeypatch.setattr(torch.profiler.profile, name, lambda one, call=switch: places.append(place()) or call(one))
    return places


def test_an_iterator_that_is_dropped_in_a_backward_pass_stops_no_profiler(tmp_path, monkeypatch):
    def drop(_gradient):
        if step == 4:
            held.clear()

    tasks = noting_switches(monkeypatch, torch._C._current_graph_task_id)
    model, held = torch.nn.Linear(8, 8), []
    model.weight.register_hook(drop)
    with watched(tmp_path, torch):
        optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), torch.utils.data.DataLoader(torch.ones(40, 8))
        for step in range(12):  # noqa: B007
            held = held or [iter(loader)]
            model(next(held[0])).sum().backward()
            optimizer.step()
    assert set(tasks) == {-1}


@pytest.mark.parametrize("captured_step", [1, 7])
def test_no_profiler_starts_or_stops_while_a_cuda_graph_is_captured(tmp_path, monkeypatch, captured_step):
    model, switched_in = torch.nn.Linear(8, 8), noting_switches(monkeypatch, lambda: step)
    step = 0
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: step == captured_step)
    with watched(tmp_path, torch):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(14):  # noqa: B007
            model(torch.ones(8)).sum().backward()
            optimizer.step()
    assert len(switched_in) >= 2
    assert captured_step not in switched_in
    assert list(result_of(tmp_path).traces.values()) == [5]
