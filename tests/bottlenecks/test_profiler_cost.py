"""A profiler slows a loop of many small launches, which must not be blamed on the loop."""

import json

import pytest
from made_traces import kineto, rules, span, torch_steps, write

import stepsight
from stepsight.report.wording import spread_line, verdict_sentence


def diagnose(folder, plain_body_ms, launches=1000):
    """Steps of 50 ms, in which the GPU works for 20."""

    def body(start, length):
        for place in range(launches):
            at = start + place * length / launches
            yield span("cpu_op", "aten::mul", at, 0.01)
            yield span("cuda_runtime", "cudaLaunchKernel", at, 0.005)
            yield span("kernel", "multiply", at, 20 / launches, tid=7)

    write(folder / "trace.json", kineto(torch_steps([50] * 3, body)))
    notes = {"format": 1, "steps": 3} | ({} if plain_body_ms is None else {"plain_body_ms": plain_body_ms})
    write(folder / "trace.json.stepsight.json", json.dumps(notes).encode())
    return stepsight.diagnose(folder)


def test_a_loop_that_only_the_profiler_makes_host_bound_gets_no_warning(tmp_path):
    report = diagnose(tmp_path, 22)
    (profile,), (finding,) = report.profiles, report.findings
    assert (profile.profiler_ms, finding.rule, finding.severity, finding.max_saving_ms) == (28, "host-bound", "info", 2)
    assert "without it, compute is the largest part" in verdict_sentence(profile, report.findings)
    assert "the profiler adds about 28" in spread_line(profile)


@pytest.mark.parametrize(
    ("plain_body_ms", "launches", "profiler_ms"),
    [
        pytest.param(42, 1000, 8, id="host-bound either way"),
        pytest.param(47, 1000, 0, id="within what steps differ by"),
        pytest.param(900, 1000, 0, id="the warm-up compiled"),
        pytest.param(22, 10, 0, id="too few events to cost that much"),
        pytest.param(None, 1000, 0, id="notes that lack the time"),
    ],
)
def test_a_loop_that_is_host_bound_without_the_profiler_gets_a_warning(tmp_path, plain_body_ms, launches, profiler_ms):
    report = diagnose(tmp_path, plain_body_ms, launches)
    (profile,) = report.profiles
    assert (profile.profiler_ms, rules(report)) == (profiler_ms, {"host-bound"})
    assert report.findings[0].max_saving_ms == 30 - profiler_ms
    assert "profiler" not in verdict_sentence(profile, report.findings)


def test_kernel_time_never_counts_as_profiler_overhead(tmp_path):
    assert diagnose(tmp_path, 5, launches=2000).profiles[0].profiler_ms == 30
