"""The values in events, through the dashboard's routes: histograms, media, text, graphs, layouts, hparams, health."""

import contextlib
import random
from types import SimpleNamespace

from event_logs import Folder, actions_of, changed, scalar_seeds, value_seeds

from stepsight.board.api import grouped_scalars, health, media, overview, scalars, table
from stepsight.board.routing import reply
from stepsight.board.samples import SeriesQuery, point_names
from stepsight.board.settings import MountSettings, Settings
from stepsight.board.state import Dashboard
from stepsight.board.tensorboard import hparams, routes
from stepsight.board.tensorboard.hparams_download import table_response
from stepsight.model.errors import StepsightError
from stepsight.runs.loading.folder import LogFolder
from stepsight.runs.views import exporting
from stepsight.storage.store import Mount

REQUEST = SimpleNamespace(headers={"range": "bytes=1-"}, query_params={})
ALL_GROUPS = '{"allowedStatuses": [0, 1, 2, 3], "sliceSize": 9}'
MAX_TAGS = 12
# Asking for every tag's charts would repeat the same paths at several times the cost.
TAGS_ASKED = 2

mutate = changed


def seeds():
    yield from scalar_seeds()
    yield from value_seeds()


def check(data):
    folder, board = Folder(), Dashboard(Settings(mounts=[MountSettings("unused")]))
    for action in actions_of(data):
        folder.apply(*action)
    LogFolder(Mount("", folder), board.catalog).refresh()
    for route, *arguments in _requests(board, random.Random(data)):
        with contextlib.suppress(StepsightError):
            reply(route(board, *arguments))


def _requests(board, chance):
    run = board.run(".")
    yield overview._updates_since, -1
    yield table.table, table.TableQuery(list(run.tags("scalars"))[:MAX_TAGS])
    yield health.health, health.Query()
    yield (scalars.layout,)
    if run.tags("hparams"):
        yield (_hparams,)
    for kind, tag in chance.sample(list(run.keys), min(len(run.keys), TAGS_ASKED)):
        series = SeriesQuery(".", tag)
        yield lambda _, kind: routes._describe_tags(run, kind), kind
        if kind == "scalars":
            for axis in ("step", "relative"):
                yield scalars.chart, scalars.ChartQuery(["."], [tag], axis, 2, 0.5)
            against = next(iter(run.tags(kind)))
            yield (
                grouped_scalars.chart,
                grouped_scalars.CurvesQuery(["."], [tag], columns=2, groups=[("g", ["."])], against=against),
            )
            yield _export, tag
        elif kind == "histograms":
            for route in (media.histogram_counts, media.histogram_quantiles):
                yield route, media.HistogramQuery(".", tag, 3)
            yield routes.histogram_series, series
        elif kind in ("images", "audio"):
            yield media.steps, media.StepsQuery(".", tag, kind)
            for point in point_names(board.points(kind, ".", tag)[1])[:2]:
                yield media.sample, media.ShownSampleQuery(".", tag, point, kind=kind), REQUEST
        elif kind == "text":
            yield media.text, media.TextQuery(".", tag)
            yield routes.text, series, REQUEST
        elif kind == "pr_curves":
            yield media.pr_curves, media.PrCurvesQuery(["."], tag)
        elif kind == "graphs":
            yield media.graph, series


def _hparams(board):
    experiment, groups = hparams.experiment(board, "{}", REQUEST), hparams.groups(board, ALL_GROUPS, REQUEST)
    for form in ("json", "csv", "latex"):
        table_response(experiment, groups["sessionGroups"], [True] * 99, form)
    return experiment, groups


def _export(board, tag):
    pieces = list(exporting.pieces(board.runs, tag.__eq__, superseded=True))
    return [len(chunk) for chunks in (exporting.csv_chunks, exporting.jsonl_chunks) for chunk in chunks(pieces)]
