"""The HTML report's charts, as inline SVG.

Positions are percentages, so that a chart fits any width while its text keeps its size.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator

from stepsight.model.run_record import RecordedTrace
from stepsight.model.units import duration, file_size, seconds_text
from stepsight.report.html_parts import Markup, legend, tag
from stepsight.report.run_curves import BANDS, Curve, RunChart, TimeColumn, Unit
from stepsight.report.run_ranges import FlameNode

ROW_PX = 20
NARROWEST_FRAME, NARROWEST_LABEL = 0.002, 0.03
TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
FORMATS: dict[Unit, Callable[[float], str]] = {
    "ms": lambda value: re.sub(r"\.0+ ", " ", duration(value)),
    "per second": lambda value: f"{value:,g}/s",
    "cores": lambda value: f"{value:g}",
    "bytes": lambda value: file_size(value) if value else "0",
    "bytes per second": lambda value: f"{file_size(value)}/s" if value else "0",
    "percent": lambda value: f"{value:g}%",
}


def phases_chart(columns: list[TimeColumn], traces: list[tuple[RecordedTrace, str]], end_s: float) -> Markup:
    """Each trace comes with the id of its section."""
    shapes, below = [], [0.0] * len(columns)
    for band in BANDS:
        above = [low + column.bands_s[band] / column.seconds for low, column in zip(below, columns, strict=True)]
        if above != below:
            outline = [*_edge(columns, above, end_s), *reversed(list(_edge(columns, below, end_s)))]
            shapes.append(tag("polygon", tag("title", band), points=_points(outline), class_=band))
        below = above
    marks = [
        tag(
            "a",
            tag("title", f"Trace of {trace.steps} steps from step {trace.first_step}"),
            tag("text", "▼", x=_percent(min((trace.start_s + trace.seconds / 2) / end_s, 1)), y="-2", class_="trace"),
            href=f"#{section}",
        )
        for trace, section in traces
    ]
    return _plot("Phases over time", shapes, end_s, {0: "0%", 0.5: "50%", 1: "100%"}, marks, time_ticks=6)


def _edge(columns: list[TimeColumn], heights: list[float], end_s: float) -> Iterator[tuple[float, float]]:
    for column, height in zip(columns, heights, strict=True):
        yield column.start_s / end_s, height
        yield (column.start_s + column.seconds) / end_s, height


def curves_chart(chart: RunChart, end_s: float) -> Markup:
    highest = max(point.value for curve in chart.curves for point in curve.points)
    highest = 100 if chart.unit == "percent" else max(highest, 1e-3)
    step = _round_step(highest / 4)
    count = math.ceil(highest / step)
    lines = [
        tag("polyline", points=_points(_line(curve, end_s, count * step)), class_=f"curve{place}")
        for place, curve in enumerate(chart.curves)
    ]
    labels = {tick / count: FORMATS[chart.unit](tick * step) for tick in range(count + 1)}
    return tag(
        "figure",
        tag("h3", chart.title + (", in cores" if chart.unit == "cores" else "")),
        _plot(chart.title, lines, end_s, labels, [], time_ticks=4),
        legend({f"curve{place}": curve.name for place, curve in enumerate(chart.curves)}),
    )


def _line(curve: Curve, end_s: float, top: float) -> list[tuple[float, float]]:
    first, last = curve.points[0], curve.points[-1]
    middles = [((point.start_s + point.end_s) / 2, point.value) for point in curve.points]
    return [(at / end_s, value / top) for at, value in [(first.start_s, first.value), *middles, last[1:]]]


def _plot(
    title: str, shapes: list[Markup], end_s: float, labels: dict[float, str], marks: list[Markup], time_ticks: int
) -> Markup:
    """`shapes` are in a unit square, and `labels` by their height in it."""
    name, unit_s = next((unit for unit in TIME_UNITS if end_s >= 3 * unit[1]), TIME_UNITS[-1])
    step = _round_step(end_s / unit_s / time_ticks)
    times = [tick * step for tick in range(int(end_s / unit_s / step) + 1)]
    drawing = tag(
        "svg",
        (tag("line", x2="100%", y1=_percent(1 - at), y2=_percent(1 - at)) for at in labels),
        (tag("text", text, x="-6", y=_percent(1 - at), dy="4", class_="y") for at, text in labels.items()),
        (tag("text", f"{at:g} {name}", x=_percent(at * unit_s / end_s), y="100%", dy="15") for at in times),
        tag("svg", shapes, viewBox="0 0 1000 1000", preserveAspectRatio="none"),
        marks,
        role="group" if marks else "img",
        aria_label=title,
    )
    return tag("div", drawing, class_="plot")


def flame_chart(root: FlameNode) -> Markup:
    placed = list(_placed(root, 0, 0, root.ms))
    height = ROW_PX * (1 + max(depth for _, depth, _ in placed))
    frames = (
        # A nested svg clips the text to its frame.
        tag(
            "svg",
            tag("title", f"{node.name}\n{node.detail}".strip() + f"\n{seconds_text(node.ms / 1000)}, {width:.1%}"),
            tag("rect", width="100%", height="100%"),
            tag("text", node.name, x="4", y="14") if width > NARROWEST_LABEL else "",
            x=_percent(left),
            y=str(ROW_PX * depth),
            width=_percent(width),
            height=str(ROW_PX),
            class_=f"{node.kind} {node.phase or ''}",
        )
        for node, depth, left in placed
        for width in [node.ms / root.ms]
    )
    return tag("svg", frames, width="100%", height=str(height), class_="flame", role="img", aria_label="Flame graph")


def _placed(node: FlameNode, depth: int, left: float, whole_ms: float) -> Iterator[tuple[FlameNode, int, float]]:
    if node.ms >= NARROWEST_FRAME * whole_ms:
        yield node, depth, left
        for child in node.children:
            yield from _placed(child, depth + 1, left, whole_ms)
            left += child.ms / whole_ms


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _points(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{1000 * x:.1f},{1000 * (1 - y):.0f}" for x, y in points)


def _percent(share: float) -> str:
    return f"{100 * share:.2f}%"
