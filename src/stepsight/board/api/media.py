"""Routes for histograms, media, text and graphs. Steps are sent as text, since JavaScript rounds above 2^53."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from stepsight.board.routing import RouteGroup
from stepsight.board.samples import SampleQuery, SeriesQuery, point_names, sample_response
from stepsight.board.state import Dashboard
from stepsight.runs.plugins import histograms, media
from stepsight.runs.plugins.fetching import fetch
from stepsight.runs.plugins.graph_model import Node
from stepsight.runs.plugins.graphs import graph_nodes
from stepsight.runs.points import GRAPHS, HISTOGRAMS, PR_CURVES, STEP, TEXT, WALL_TIME, Rows, TagKey, floats

routes = RouteGroup()

BINS = 48
MAX_TEXT_LENGTH = 200_000
MAX_CELLS = 5_000

Step = Annotated[str, msgspec.Meta(pattern=r"^-?[0-9]{1,19}\Z")]


class HistogramQuery(SeriesQuery):
    most: Annotated[int, msgspec.Meta(ge=2, le=2000)]
    low: float = float("-inf")
    high: float = float("inf")


class StepsQuery(SeriesQuery):
    kind: Literal["images", "audio"]


class ShownSampleQuery(SampleQuery, kw_only=True):
    kind: Literal["images", "audio"]


class TextQuery(SeriesQuery):
    step: Step | None = None
    repeat: Annotated[int, msgspec.Meta(ge=0)] = 0


class PrCurvesQuery(msgspec.Struct):
    runs: list[str]
    tag: str
    step: Step | None = None


@routes.get("/_api/histograms")
def histogram_counts(board: Dashboard, query: HistogramQuery) -> dict[str, object]:
    tables, about = _sample_histograms(board, query)
    edges, counts = histograms.on_one_grid(tables, BINS)
    return {**about, "edges": edges.tolist(), "counts": [row.tolist() for row in counts]}


@routes.get("/_api/distributions")
def histogram_quantiles(board: Dashboard, query: HistogramQuery) -> dict[str, object]:
    tables, about = _sample_histograms(board, query)
    return {**about, "quantiles": [histograms.quantiles(table).tolist() for table in tables]}


def _sample_histograms(board: Dashboard, query: HistogramQuery) -> tuple[list[histograms.Floats], dict[str, object]]:
    """Picks up to `most` evenly spaced histograms between the steps `low` and `high`, always including the last."""
    run, rows = board.points(HISTOGRAMS, query.run, query.tag)
    rows = rows[:, (rows[STEP] >= query.low) & (rows[STEP] <= query.high)]
    total = rows.shape[1]
    if total > query.most:
        # A power of two keeps the choice steady while a run grows.
        stride = 2 ** math.ceil(math.log2((total - 1) / (query.most - 1)))
        rows = rows[:, [*range(0, total - 1, stride), total - 1]]
    tables = [media.buckets(data) for data in fetch(run, rows)]
    return tables, {**_times(rows), "total": total, "nonFinite": [not np.isfinite(table).all() for table in tables]}


@routes.get("/_api/steps")
def steps(board: Dashboard, query: StepsQuery) -> dict[str, object]:
    _, rows = board.points(query.kind, query.run, query.tag)
    return {**_times(rows), "points": point_names(rows), "samples": media.sample_counts(query.kind, rows).tolist()}


@routes.get("/_api/sample")
def sample(board: Dashboard, query: ShownSampleQuery, request: Request) -> Response:
    return sample_response(board, query.kind, query, request.headers.get("range"))


@routes.get("/_api/text")
def text(board: Dashboard, query: TextQuery) -> dict[str, object]:
    """All steps, and the text at one of them (the last by default). A missing step gives the one before it."""
    run, rows = board.points(TEXT, query.run, query.tag)
    index = rows.shape[1] - 1
    if query.step is not None:
        before, up_to = (int(np.count_nonzero(has(rows[STEP], int(query.step)))) for has in (np.less, np.less_equal))
        index = max(0, min(before + query.repeat, up_to - 1))
    rank, cells = next(map(media.text_table, fetch(run, rows[:, index : index + 1])), (0, []))
    kept = _shortened(cells)
    return {**_times(rows), "rank": rank, "cells": kept, "shortened": kept != cells}


def _shortened(cells: list[list[str]]) -> list[list[str]]:
    kept: list[list[str]] = []
    room = MAX_TEXT_LENGTH
    for whole in cells[: max(1, MAX_CELLS // len(cells[0]))] if cells else []:
        row = whole[:MAX_CELLS]
        if sum(map(len, row)) > room:
            return [*kept, [cell[: room // len(row)] for cell in row]]
        kept.append(row)
        room -= sum(map(len, row))
    return kept


@routes.post("/_api/pr_curves")
def pr_curves(board: Dashboard, query: PrCurvesQuery) -> dict[str, object]:
    """All steps of the runs, and each run's last curve at or before `step`. Too early a step means the first."""
    key, known = TagKey(PR_CURVES, query.tag), board.catalog.snapshot.runs
    runs = (known[name].run for name in dict.fromkeys(query.runs) if name in known)
    points = {run: run.attempts(key).current for run in runs if key in run.keys}
    steps = sorted({step for rows in points.values() for step in rows[STEP].tolist()})
    curves = []
    for run, rows in points.items():
        last = (rows[:, rows[STEP] <= max(int(query.step), steps[0])] if query.step and steps else rows)[:, -1:]
        for data in fetch(run, last):
            curves.append({"run": run.name, "step": str(last[STEP, 0]), **media.pr_curve(data)})
    return {"steps": [str(step) for step in steps], "curves": curves}


@routes.get("/_api/graph")
def graph(board: Dashboard, query: SeriesQuery) -> list[Node]:
    run = board.run(query.run)
    board.points(GRAPHS, query.run, query.tag)
    key = TagKey(GRAPHS, query.tag)
    # A graph is logged once, usually at step 0, so a restart does not make it obsolete.
    number, points = [(number, file.tags[key]) for number, file in enumerate(run.files) if key in file.tags][-1]
    (data,) = fetch(run, np.vstack([points.rows[:, -1:], [[number]]]))
    return graph_nodes(points.metadata.plugin, data)


def _times(rows: Rows) -> dict[str, object]:
    return {"steps": [str(step) for step in rows[STEP].tolist()], "wallTimes": floats(rows[WALL_TIME]).tolist()}
