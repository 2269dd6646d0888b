"""The lines of a chart whose runs are grouped, or whose horizontal axis is a metric."""

from typing import Annotated

import msgspec
from starlette.responses import Response

from stepsight.board.routing import RouteGroup
from stepsight.board.scalars import ChartQuery, check_size, columns_response, one_chart_at_a_time
from stepsight.board.state import Board
from stepsight.runs.curves import Curve, Drawn, Spread, along, mean, reduced
from stepsight.runs.downsampling import View, origin
from stepsight.runs.run import Run
from stepsight.runs.tracks import SCALARS, Key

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
    """How many runs a mean is over; 0 for a single run's line."""
    doubles_back: bool


@routes.post("/_api/curves")
def chart(board: Board, query: CurvesQuery) -> Response:
    """As `/_api/scalars`, with CurveHeader and the columns of Drawn. Superseded points are left out."""
    view = View(query.axis, query.columns, query.smoothing, query.zoom)
    known = board.catalog.snapshot.runs
    tags = list(dict.fromkeys(query.tags))
    check_size((len(query.runs) + sum(len(names) for _, names in query.groups)) * len(tags), 1)
    headers: list[CurveHeader] = []
    lines: list[Drawn] = []

    def curves_of(names: list[str], tag: str) -> list[tuple[Run, Curve]]:
        needed = {Key(SCALARS, name) for name in (tag, query.against) if name is not None}
        runs = [known[name].run for name in dict.fromkeys(names) if name in known]
        curves = [
            (run, along(run.series(tag), view, None if query.against is None else run.series(query.against)))
            for run in runs
            if needed <= run.keys.keys()
        ]
        return [(run, curve) for run, curve in curves if len(curve.xs)]

    def add(name: str, tag: str, line: Drawn, start: float, members: int, doubles_back: bool) -> None:
        check_size(len(lines) + 1, query.columns)
        headers.append(CurveHeader(name, tag, len(line.xs), line.exact, start, members, doubles_back))
        lines.append(line)

    with one_chart_at_a_time:
        for tag in tags:
            alone = list(query.runs)
            for name, names in query.groups:
                members = curves_of(names, tag)
                # A run that passes an x twice has no one value there to average.
                alone += [run.name for run, curve in members if curve.doubles_back]
                if averaged := [curve for _, curve in members if not curve.doubles_back]:
                    add(name, tag, mean(averaged, view, query.spread), 0, len(averaged), False)
            for run, curve in curves_of(alone, tag):
                add(run.name, tag, reduced(curve, view), origin(run.series(tag)), 0, curve.doubles_back)
    return columns_response(headers, [line[:-1] for line in lines])
