"""Puts the groups of routes and the page's files together."""

from importlib import import_module
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from stepsight.board.guard import PAGE_POLICY, Guard
from stepsight.board.state import Board

# Modules of this package, each with a RouteGroup called `routes`. All load at start: import heavy things lazily.
ROUTE_GROUPS = (
    "overview",
    "scalars",
    "media",
    "tensorboard",
    "hparams",
    "table",
    "curves",
    "health",
    "profile",
    "profile_timeline",
)
STATIC = Path(__file__).with_name("static")


def build_app(board: Board, *, on_loopback: bool) -> ASGIApp:
    routes: list[BaseRoute] = [Route("/", _page), Mount("/_static", StaticFiles(directory=STATIC, check_dir=False))]
    for name in ROUTE_GROUPS:
        routes += import_module(f"stepsight.board.{name}").routes.routes
    app = Starlette(routes=routes)
    app.router.redirect_slashes = False
    app.state.board = board
    return Guard(app, board.settings, on_loopback=on_loopback)


async def _page(request: Request) -> Response:
    """The same bytes for every board, with relative links only, so that a proxy can serve its own copy."""
    page = STATIC / "board.html"
    if not page.exists():
        return PlainTextResponse("The pages were not built. Run `npm ci && npm run build` in web/.", 503)
    return FileResponse(page, headers={"Content-Security-Policy": PAGE_POLICY})
