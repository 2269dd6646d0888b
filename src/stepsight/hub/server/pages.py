"""The console's and the dashboards' HTML and scripts. They come from the hub's own bundle, never from a dashboard."""

import functools
import html
from pathlib import Path
from typing import Literal

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

import stepsight
from stepsight.hub.errors import UnavailableError

STATIC = Path(stepsight.__file__).parent / "board/static"
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@functools.cache
def _files() -> StaticFiles:
    return StaticFiles(directory=STATIC, check_dir=False)


async def asset(request: Request, name: str) -> Response:
    response = await _files().get_response(name, request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response


async def page(request: Request, name: str) -> Response:
    if not (STATIC / name).exists():
        raise UnavailableError("The pages were not built. Run `npm ci && npm run build` in web/.")
    response = await asset(request, name)
    response.headers["Content-Security-Policy"] = PAGE_POLICY
    return response


def problem_page(kind: Literal["sign-in", "link"], problem: str, status: int) -> Response:
    """The console with an error in its HTML. If the error came in the URL, anyone could forge one."""
    if not (STATIC / "hub.html").exists():
        return PlainTextResponse(problem, status)
    note = f'<meta name="{kind}-problem" content="{html.escape(problem)}"></head>'
    text = (STATIC / "hub.html").read_text().replace("</head>", note)
    return HTMLResponse(text, status, {"Content-Security-Policy": PAGE_POLICY})
