"""Routes for charts that average groups of runs, or have a metric on the horizontal axis."""

from typing import Annotated

import msgspec
import numpy as np
from starlette.responses import Response

from stepsight.board.api.scalars import ChartQuery, check_size, columns_response, one_chart_at_a_time
from stepsight.board.routing import RouteGroup
from stepsight.board.state import Dashboard
from stepsight.runs.points import SCALARS, TagKey
from stepsight.runs.run import Run
from stepsight.runs.views.derived_series import ChartLine, RunCurve, Spread, curve_along, downsample_curve, mean
from stepsight.runs.views.downsampling import Axis, View, origin

routes = RouteGroup()


class CurvesQuery(ChartQuery):
    """`runs` are drawn one by one, whether or not they are also in a group."""

    groups: Annotated[list[tuple[str, list[str]]], msgspec.Meta(max_length=100_000)] = msgspec.field(
        default_factory=list
    )
    spread: Spread = "deviation"
    against: str | None = None
    """The tag on the horizontal axis, in place of `axis`."""


class CurveHeader(msgspec.Struct, array_like=True):
    name: str
    tag: str
    size: int
    exact: bool
    origin: float
    members: int
    """How many runs were averaged. 0 for a single run's line."""
    doubles_back: bool


@routes.post("/_api/curves")
def chart(board: Dashboard, query: CurvesQuery) -> Response:
    """Like `/_api/scalars`, but with CurveHeader and the columns of ChartLine. Superseded points are left out."""
    view = View(query.axis, query.columns, query.smoothing, query.zoom)
    known = board.catalog.snapshot.runs
    tags = list(dict.fromkeys(query.tags))
    check_size((len(query.runs) + sum(len(names) for _, names in query.groups)) * len(tags), 1)
    headers: list[CurveHeader] = []
    lines: list[ChartLine] = []

    def curves_of(names: list[str], tag: str) -> list[tuple[Run, RunCurve]]:
        runs = [known[name].run for name in dict.fromkeys(names) if name in known]
        return [(run, curve) for run in runs if (curve := _curve(run, tag, view, query.against))]

    def add(name: str, tag: str, line: ChartLine, start: float, members: int, doubles_back: bool) -> None:
        check_size(len(lines) + 1, query.columns)
        headers.append(CurveHeader(name, tag, len(line.xs), line.exact, start, members, doubles_back))
        lines.append(line)

    with one_chart_at_a_time:
        for tag in tags:
            alone = list(query.runs)
            for name, names in query.groups:
                members = curves_of(names, tag)
                # A run that passes the same x twice has no single value to average there, so it is drawn alone.
                alone += [run.name for run, curve in members if curve.doubles_back]
                if averaged := [curve for _, curve in members if not curve.doubles_back]:
                    add(name, tag, mean(averaged, view, query.spread), 0, len(averaged), False)
            for run, curve in curves_of(alone, tag):
                add(run.name, tag, downsample_curve(curve, view), origin(run.series(tag)), 0, curve.doubles_back)
    return columns_response(headers, [line[:-1] for line in lines])


class PositionsQuery(msgspec.Struct):
    steps: Annotated[list[tuple[str, str, float]], msgspec.Meta(max_length=100_000)]
    """Each item is a run, a tag and a step."""
    axis: Axis = "step"
    against: str | None = None


@routes.post("/_api/places")
def positions(board: Dashboard, query: PositionsQuery) -> list[float | None]:
    """The x of the point nearest to each step, or None if its line does not reach that step."""
    view, known = View(query.axis, 1, 0, None), board.catalog.snapshot.runs

    def position(name: str, tag: str, step: float) -> float | None:
        curve = _curve(known[name].run, tag, view, query.against) if name in known else None
        if curve is None or not curve.steps.min() <= step <= curve.steps.max():
            return None
        return float(curve.xs[np.abs(curve.steps - step).argmin()])

    with one_chart_at_a_time:
        return [position(*one) for one in query.steps]


def _curve(run: Run, tag: str, view: View, against: str | None) -> RunCurve | None:
    """None if the run has no point to draw."""
    if any(TagKey(SCALARS, name) not in run.keys for name in (tag, against) if name is not None):
        return None
    curve = curve_along(run.series(tag), view, None if against is None else run.series(against))
    return curve if len(curve.xs) else None
