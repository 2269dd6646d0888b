"""Logs the run's speed and resource use as standard scalars, so that any TensorBoard can chart them."""

from pathlib import Path

from stepsight.capture.gradients.event_writer import EventWriter
from stepsight.capture.monitor.timeline import Period

# When the file has this many points, it is rewritten with every second one of its older half. It stays under 2 MB.
MAX_POINTS = 2048
Point = tuple[float, int, dict[str, float]]


class ScalarLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer = EventWriter(folder)
        self._points: list[Point] = []

    def add(self, wall_time: float, step: int, spans: list[Period]) -> None:
        """`spans` are the intervals since the last point, and hold at least one step."""
        point = wall_time, step, _values(spans)
        self._points.append(point)
        if len(self._points) < MAX_POINTS:
            self._writer.write(step, point[2], {}, wall_time)
            return
        self._points[: MAX_POINTS // 2] = self._points[: MAX_POINTS // 2 : 2]
        old, self._writer = self._writer, EventWriter(self._folder)
        old.path.unlink(missing_ok=True)
        for time, number, values in self._points:
            self._writer.write(number, values, {}, time)


def _values(spans: list[Period]) -> dict[str, float]:
    seconds, steps = sum(span.seconds for span in spans), sum(span.steps for span in spans)

    def mean(field: str) -> float:
        return float(sum((getattr(span.usage, field) or 0) * span.seconds for span in spans) / seconds)

    last = spans[-1].usage
    values = {"speed/step_ms": 1000 * seconds / steps, "speed/steps_per_second": steps / seconds}
    if examples := sum(span.examples for span in spans):
        values["speed/samples_per_second"] = examples / seconds
    for phase in ("input", "compile", "step", "evaluation", "checkpoint", "gc", "host"):
        values[f"phases/{phase}_percent"] = 100 * sum(span.phases_s[phase] for span in spans) / seconds
    values |= {
        "system/cpu_cores": mean("cpu_cores"),
        "system/memory_mb": last.memory_bytes / 1e6,
        "system/workers_memory_mb": last.workers_memory_bytes / 1e6,
        "system/disk_read_mb_per_second": mean("read_bytes_per_s") / 1e6,
        "system/disk_written_mb_per_second": mean("written_bytes_per_s") / 1e6,
    }
    if last.gpu_memory_bytes is not None:
        values |= {"system/gpu_percent": mean("gpu_percent"), "system/gpu_memory_mb": last.gpu_memory_bytes / 1e6}
    return values
