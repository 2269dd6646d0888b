"""Identifies a logged image or audio clip in a URL, and serves its bytes."""

import re
from typing import Annotated

import msgspec
import numpy as np
from starlette.responses import Response

from stepsight.board.state import Dashboard, NoSuchDataError
from stepsight.runs.plugins import media
from stepsight.runs.plugins.fetching import FILE, fetch
from stepsight.runs.points import OFFSET, WALL_TIME, Rows

# The content type is detected from the bytes, because the type that a log declares cannot be trusted.
SIGNATURES = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8": "image/gif",
    rb"BM": "image/bmp",
    rb"RIFF....WEBP": "image/webp",
    rb"<\?xml|<svg": "image/svg+xml",
    rb"RIFF....WAVE": "audio/wav",
    rb"OggS": "audio/ogg",
    rb"fLaC": "audio/flac",
    rb"ID3|\xff[\xe2-\xfb]": "audio/mpeg",
}
IDENTIFYING_ROWS = [FILE, OFFSET, WALL_TIME]


class SeriesQuery(msgspec.Struct):
    run: str
    tag: str


class SampleQuery(SeriesQuery):
    point: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{1,16}(-[0-9a-f]{1,16}){2}\Z")]
    sample: Annotated[int, msgspec.Meta(ge=0)] = 0


def point_names(rows: Rows) -> list[str]:
    """Unlike an index, these names still mean the same point after a restart, so browsers can cache by them."""
    return ["{:x}-{:x}-{:x}".format(*point) for point in rows[IDENTIFYING_ROWS].view(np.uint64).T.tolist()]


def sample_response(board: Dashboard, kind: str, query: SampleQuery, byte_range: str | None = None) -> Response:
    run, rows = board.points(kind, query.run, query.tag)
    wanted = np.array([[int(part, 16)] for part in query.point.split("-")], np.uint64)
    found = np.flatnonzero((rows[IDENTIFYING_ROWS].view(np.uint64) == wanted).all(axis=0))
    if not len(found):
        raise NoSuchDataError("That step is no longer in the logs.")
    (data,) = fetch(run, rows[:, found[:1]])
    content = media.encoded_sample(kind, data, query.sample)
    known = (name for start, name in SIGNATURES.items() if re.match(start, content, re.DOTALL))
    content_type = next(known, "application/octet-stream")
    headers = {"Cache-Control": "private, max-age=3600", "Accept-Ranges": "bytes"}
    # Browsers seek in a clip only if they can ask for a part of it.
    part = re.fullmatch(r"bytes=([0-9]{1,18})-([0-9]{0,18})", byte_range or "")
    start, stop = (int(part[1]), min(int(part[2] or len(content)) + 1, len(content))) if part else (0, 0)
    if start >= stop:
        return Response(content, 200, headers, content_type)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
    return Response(content[start:stop], 206, headers, content_type)
