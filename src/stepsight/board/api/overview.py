"""The runs and their tags, as they change; and the board's own status.

A page asks for what changed since the version it has, and the request waits until something does. Plain JSON
replies pass through every proxy, which streams and WebSockets do not.
"""

import asyncio
import contextlib
import math
from typing import Annotated

import msgspec
from starlette.concurrency import run_in_threadpool

from stepsight.board.routing import RouteGroup
from stepsight.board.state import Board
from stepsight.runs.loading.catalog import Listed
from stepsight.runs.plugins.hparams import START
from stepsight.runs.points import EMBEDDINGS, HPARAMS, Notice
from stepsight.runs.run import Run, natural_order

routes = RouteGroup()


class Known(msgspec.Struct):
    epoch: str = ""
    version: int = 0
    wait: Annotated[float, msgspec.Meta(ge=0, le=30)] = 0


class RunNews(msgspec.Struct, rename="camel"):
    name: str
    version: int
    started: float | None
    last_written: float | None
    notices: list[Notice]
    tag_set: int | None
    """An index into `tag_sets`, if the tags changed. The runs of a sweep share one."""


TagSet = dict[str, dict[str, str]]
"""By kind, each tag's description."""


class News(msgspec.Struct, rename="camel"):
    epoch: str
    version: int
    title: str
    location: str
    loading: bool
    live: bool
    notices: list[Notice]
    names: list[str] | None
    """Of all runs, in order, if any came or went."""
    runs: list[RunNews]
    tag_sets: list[TagSet]


@routes.get("/_api/news")
async def news(board: Board, known: Known) -> News:
    board.watch()
    since = known.version if known.epoch == board.epoch else -1
    await _wait_for_change(board, since, known.wait)
    return await run_in_threadpool(_news_since, board, since)


@routes.post("/_api/activity")
async def activity(board: Board) -> None:
    """Pages call this when they are opened, clicked or typed in. A forgotten tab only asks for news."""
    board.note_activity()


@routes.get("/_api/status")
async def status(board: Board) -> dict[str, object]:
    """For a launcher. Asking does not count as watching."""
    snapshot = board.catalog.snapshot
    return {
        "ready": not snapshot.loading,
        "last_activity": board.last_activity,
        "runs": len(snapshot.runs),
        "held_bytes": board.catalog.held_bytes,
        "problems": [notice.text for notices in snapshot.notices.values() for notice in notices],
    }


async def _wait_for_change(board: Board, version: int, seconds: float) -> None:
    changed, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(changed.set)

    board.catalog.listeners.append(wake)
    try:
        if board.catalog.snapshot.version == version and not board.stopping:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), seconds)
    finally:
        board.catalog.listeners.remove(wake)


def _news_since(board: Board, since: int) -> News:
    snapshot = board.catalog.snapshot
    numbers: dict[object, int] = {}
    tag_sets: list[TagSet] = []

    def describe(listed: Listed) -> RunNews:
        run, number = listed.run, None
        if listed.tags_version > since:
            number = numbers.setdefault(
                (tuple(run.keys.items()), run.has_embeddings, run.has_plain_hparams), len(numbers)
            )
            if number == len(tag_sets):
                tag_sets.append(_tag_set(run))
        return RunNews(run.name, listed.version, _finite(run.started), _finite(run.last_written), run.notices, number)

    return News(
        epoch=board.epoch,
        version=snapshot.version,
        title=board.settings.title,
        location=board.location,
        loading=bool(snapshot.loading),
        live=board.settings.reload_interval != 0,
        notices=[notice for notices in snapshot.notices.values() for notice in notices],
        names=sorted(snapshot.runs, key=natural_order) if snapshot.names_version > since else None,
        runs=[describe(listed) for listed in snapshot.runs.values() if listed.version > since],
        tag_sets=tag_sets,
    )


def _tag_set(run: Run) -> TagSet:
    kinds: TagSet = {EMBEDDINGS: {"projector_config.pbtxt": ""}} if run.has_embeddings else {}
    if run.has_plain_hparams:
        kinds[HPARAMS] = {START.tag: ""}
    for key, metadata in run.keys.items():
        kinds.setdefault(key.kind, {})[key.tag] = metadata.description
    return kinds


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None
