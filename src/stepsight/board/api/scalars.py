"""Routes for a scalar chart's lines, its CSV download, and custom chart layouts."""

import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response, StreamingResponse

from stepsight.board.routing import RouteGroup, TooLargeError
from stepsight.board.state import Dashboard
from stepsight.runs.plugins.layouts import Category, merged_layout
from stepsight.runs.points import SCALARS, TagKey
from stepsight.runs.run import Run
from stepsight.runs.views import exporting
from stepsight.runs.views.downsampling import Axis, SampledLine, View, downsample, origin

routes = RouteGroup()

MAX_COLUMNS_IN_ALL = 5_000_000

# A page requests all its charts at once. Computed concurrently, they would compete for the GIL and all finish late.
one_chart_at_a_time = threading.Lock()


class RunsAndTags(msgspec.Struct):
    runs: Annotated[list[str], msgspec.Meta(max_length=100_000)]
    tags: Annotated[list[str], msgspec.Meta(max_length=1000)]


class ChartQuery(RunsAndTags):
    axis: Axis = "step"
    columns: Annotated[int, msgspec.Meta(ge=1, le=16_384)] = 600
    smoothing: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0
    zoom: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.zoom and self.zoom[0] > self.zoom[1]:
            raise ValueError("a zoom must not end before it starts")


class LineHeader(msgspec.Struct, array_like=True):
    run: str
    tag: str
    superseded: bool
    size: int
    exact: bool
    origin: float


@routes.post("/_api/scalars")
def chart(board: Dashboard, query: ChartQuery) -> Response:
    """The length of a JSON list of LineHeader (8 bytes), that list, and then four columns over all lines' points:

    steps (int64), wall times, values and smoothed values (float64). A page uses them in place, without parsing.
    """
    view = View(query.axis, query.columns, query.smoothing, query.zoom)
    present = list(_present(board, query))
    check_size(len(present), query.columns)
    headers: list[LineHeader] = []
    lines: list[SampledLine] = []
    with one_chart_at_a_time:
        for run, tag in present:
            current = run.series(tag)
            start = origin(current)
            for series in (*current.superseded, current):
                lines.append(line := downsample(series, view, start))
                headers.append(LineHeader(run.name, tag, series is not current, len(line.steps), line.exact, start))
    return columns_response(headers, [line[:4] for line in lines])


def check_size(lines: int, columns: int) -> None:
    if lines * columns > MAX_COLUMNS_IN_ALL:
        raise TooLargeError(f"{lines:,} lines are too many for one chart. Choose fewer runs.")


def columns_response(headers: Sequence[msgspec.Struct], lines: Sequence[Sequence[NDArray[Any]]]) -> Response:
    header = msgspec.json.encode(headers)
    header += b" " * (-len(header) % 8)
    columns = [np.concatenate(column).data for column in zip(*lines, strict=True)]
    return Response(b"".join([struct.pack("<Q", len(header)), header, *columns]), media_type="application/octet-stream")


@routes.post("/_api/scalars/csv")
def download(board: Dashboard, chosen: RunsAndTags) -> Response:
    runs = {run.name: run for run, _ in _present(board, chosen)}
    table = exporting.pieces(runs.values(), set(chosen.tags).__contains__, superseded=True)
    return StreamingResponse(exporting.csv_chunks(table), media_type="text/csv")


@routes.get("/_api/layout")
def layout(board: Dashboard) -> list[Category]:
    return merged_layout(board.runs)


def _present(board: Dashboard, chosen: RunsAndTags) -> Iterator[tuple[Run, str]]:
    """Skips missing runs and tags, since a run may have been deleted after the page's last update."""
    known = board.catalog.snapshot.runs
    keys = [TagKey(SCALARS, tag) for tag in dict.fromkeys(chosen.tags)]
    for name in dict.fromkeys(chosen.runs):
        if listed := known.get(name):
            yield from ((listed.run, key.tag) for key in keys if key in listed.run.keys)
