"""TensorBoard's data routes, with the same response formats so that existing scripts work. They return every point."""

import asyncio
import csv
import io
from importlib.metadata import version
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from stepsight.board.routing import BadRequestError, RouteGroup, read_body
from stepsight.board.samples import SampleQuery, SeriesQuery, point_names, sample_response
from stepsight.board.state import Dashboard
from stepsight.board.tensorboard.markdown import markdown_html, table_html
from stepsight.runs.json_numbers import json_numbers
from stepsight.runs.plugins import histograms, media
from stepsight.runs.plugins.fetching import fetch
from stepsight.runs.points import (
    AUDIO,
    HISTOGRAMS,
    HPARAMS,
    IMAGES,
    PR_CURVES,
    SCALARS,
    STEP,
    TEXT,
    VALUE,
    WALL_TIME,
    Rows,
    TagKey,
    floats,
)
from stepsight.runs.run import Run

PLUGIN = "/data/plugin"
PLUGIN_KINDS = {kind: kind for kind in (SCALARS, IMAGES, AUDIO, HISTOGRAMS, TEXT, PR_CURVES)}
PLUGIN_KINDS["distributions"] = HISTOGRAMS
MAX_CATCH_UP_S = 10.0


async def catch_up(board: Dashboard) -> None:
    """Waits for a pending scan, because a script cannot tell half-loaded logs from complete ones."""
    board.watch()
    while not board.stopping and any(0 < (follower.behind_s() or 0) < MAX_CATCH_UP_S for follower in board.followers):
        await asyncio.sleep(0.01)


routes = RouteGroup(before=catch_up)


class ScalarsQuery(SeriesQuery):
    format: Literal["json", "csv"] = "json"


class SamplesQuery(SeriesQuery):
    sample: Annotated[int, msgspec.Meta(ge=0, le=2**31)] = 0


@routes.get("/data/runs")
def runs(board: Dashboard) -> list[str]:
    begun = (run for run in board.runs if run.keys or run.started < float("inf"))
    return [run.name for run in sorted(begun, key=lambda run: (run.started, run.name))]


@routes.get("/data/logdir")
def logdir(board: Dashboard) -> dict[str, str]:
    return {"logdir": board.location}


@routes.get("/data/environment")
def environment(board: Dashboard) -> dict[str, object]:
    return {
        "version": version("stepsight"),
        "data_location": board.location,
        "window_title": board.settings.title,
        "experiment_name": "",
        "experiment_description": "",
        "creation_time": 0,
        "debug": {},
    }


@routes.get("/data/plugins_listing")
def plugins_listing(board: Dashboard) -> dict[str, object]:
    kinds = {key.kind for run in board.runs for key in run.keys}
    kinds.update(HPARAMS for run in board.runs if run.has_plain_hparams)
    fixed = {"disable_reload": False, "remove_dom": False, "loading_mechanism": {"type": "NONE"}}
    plugins = PLUGIN_KINDS | {HPARAMS: HPARAMS}
    return {name: {"enabled": kind in kinds, "tab_name": name, **fixed} for name, kind in plugins.items()}


def _add_tags_route(plugin: str, kind: str) -> None:
    @routes.get(f"{PLUGIN}/{plugin}/tags")
    def tags(board: Dashboard) -> dict[str, object]:
        return {run.name: described for run in board.runs if (described := _describe_tags(run, kind))}


for _plugin, _kind in PLUGIN_KINDS.items():
    _add_tags_route(_plugin, _kind)


def _describe_tags(run: Run, kind: str) -> list[str] | dict[str, dict[str, object]]:
    if kind == TEXT:
        return list(run.tags(kind))
    described: dict[str, dict[str, object]] = {}
    for tag, metadata in run.tags(kind).items():
        described[tag] = {"displayName": metadata.display_name, "description": markdown_html(metadata.description)}
        if kind in (IMAGES, AUDIO):
            counts = media.sample_counts(kind, run.attempts(TagKey(kind, tag)).current)
            described[tag]["samples"] = int(counts.max(initial=0))
    return described


@routes.get(f"{PLUGIN}/scalars/scalars")
def scalars(board: Dashboard, query: ScalarsQuery) -> object:
    _, rows = board.points(SCALARS, query.run, query.tag)
    if query.format == "json":
        return scalar_points(rows)
    table = io.StringIO()
    columns = (floats(rows[WALL_TIME]).tolist(), rows[STEP].tolist(), floats(rows[VALUE]).tolist())
    csv.writer(table).writerows([("Wall time", "Step", "Value"), *zip(*columns, strict=True)])
    return Response(table.getvalue(), media_type="text/csv")


@routes.post(f"{PLUGIN}/scalars/scalars_multirun")
async def scalars_multirun(board: Dashboard, request: Request) -> object:
    form = _form_fields(request.headers.get("content-type", ""), await read_body(request))
    tags = [value for name, value in form if name == "tag"]
    if len(tags) != 1:
        raise BadRequestError("The form must hold one `tag`, and any number of `runs`.")
    key, wanted = TagKey(SCALARS, tags[0]), {value for name, value in form if name == "runs"}
    chosen = [run for run in board.runs if run.name in wanted and key in run.keys]
    return await run_in_threadpool(
        lambda: {run.name: msgspec.Raw(msgspec.json.encode(scalar_points(run.attempts(key).current))) for run in chosen}
    )


@routes.get(f"{PLUGIN}/histograms/histograms")
def histogram_series(board: Dashboard, query: SeriesQuery) -> object:
    run, rows = board.points(HISTOGRAMS, query.run, query.tag)
    return _timed(rows, [[json_numbers(bucket) for bucket in media.buckets(data)] for data in fetch(run, rows)])


@routes.get(f"{PLUGIN}/distributions/distributions")
def distributions(board: Dashboard, query: SeriesQuery) -> object:
    run, rows = board.points(HISTOGRAMS, query.run, query.tag)
    quantiles = (json_numbers(histograms.quantiles(media.buckets(data))) for data in fetch(run, rows))
    return _timed(rows, [list(zip(histograms.BASIS_POINTS, values, strict=True)) for values in quantiles])


@routes.get(f"{PLUGIN}/images/images")
def images(board: Dashboard, query: SamplesQuery) -> object:
    _, rows = _with_sample(board, IMAGES, query)
    return _records(rows, [{"query": _sample_query(query, name)} for name in point_names(rows)])


@routes.get(f"{PLUGIN}/images/individualImage")
def image(board: Dashboard, query: SampleQuery) -> Response:
    return sample_response(board, IMAGES, query)


@routes.get(f"{PLUGIN}/audio/audio")
def audio(board: Dashboard, query: SamplesQuery) -> object:
    _, rows = _with_sample(board, AUDIO, query)
    fixed = {"label": "", "contentType": "audio/wav"}
    return _records(rows, [{**fixed, "query": _sample_query(query, name)} for name in point_names(rows)])


@routes.get(f"{PLUGIN}/audio/individualAudio")
def clip(board: Dashboard, query: SampleQuery, request: Request) -> Response:
    return sample_response(board, AUDIO, query, request.headers.get("range"))


@routes.get(f"{PLUGIN}/text/text")
def text(board: Dashboard, query: SeriesQuery, request: Request) -> object:
    run, rows = board.points(TEXT, query.run, query.tag)
    markdown = request.query_params.get("markdown") != "false"
    tables = map(media.text_table, fetch(run, rows))
    return _records(rows, [{"text": table_html(table, markdown=markdown)} for table in tables])


@routes.get(f"{PLUGIN}/pr_curves/pr_curves")
def pr_curves(board: Dashboard, request: Request) -> object:
    names, tag = request.query_params.getlist("run"), request.query_params.get("tag")
    if not names or tag is None:
        raise BadRequestError("Give a `tag` and at least one `run`.")
    series = [board.points(PR_CURVES, name, tag) for name in dict.fromkeys(names)]
    return {run.name: _records(rows, [media.pr_curve(data) for data in fetch(run, rows)]) for run, rows in series}


def scalar_points(rows: Rows) -> list[tuple[Any, ...]]:
    return _timed(rows, json_numbers(floats(rows[VALUE])))


def _timed(rows: Rows, values: list[Any]) -> list[tuple[Any, ...]]:
    return list(zip(json_numbers(floats(rows[WALL_TIME])), rows[STEP].tolist(), values, strict=True))


def _records(rows: Rows, fields: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"wall_time": wall_time, "step": step, **more} for wall_time, step, more in _timed(rows, fields)]


def _with_sample(board: Dashboard, kind: str, query: SamplesQuery) -> tuple[Run, Rows]:
    run, rows = board.points(kind, query.run, query.tag)
    return run, rows[:, media.sample_counts(kind, rows) > query.sample]


def _sample_query(query: SamplesQuery, point: str) -> str:
    return urlencode({"run": query.run, "tag": query.tag, "point": point, "sample": query.sample})


def _form_fields(content_type: str, body: bytes) -> list[tuple[str, str]]:
    if not content_type.startswith("multipart/"):
        return parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    from email import policy
    from email.parser import BytesParser

    message = BytesParser(policy=policy.HTTP).parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
    fields = [(part.get_param("name", header="content-disposition"), part) for part in message.iter_parts()]
    contents = [(str(name), part.get_payload(decode=True)) for name, part in fields]
    return [(name, content.decode(errors="replace")) for name, content in contents if isinstance(content, bytes)]
