"""Builds the web app from the route groups and the static files."""

from importlib import import_module
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from stepsight.board.guard import PAGE_POLICY, SecurityMiddleware
from stepsight.board.state import Dashboard

# Each module that has a RouteGroup called `routes`, with the prefix of its paths. The first prefix that matches wins.
ROUTE_GROUPS = {
    "tensorboard.hparams": "/data/plugin/hparams/",
    "tensorboard.routes": "/data/",
    "api.profile": "/_api/profile/",
    "api.profile_timeline": "/_api/profile/",
    "api.whole_run": "/_api/run/",
    **{f"api.{name}": "/_api/" for name in ("overview", "scalars", "media", "table", "grouped_scalars", "health")},
}
STATIC = Path(__file__).with_name("static")


def build_app(board: Dashboard, *, on_loopback: bool) -> ASGIApp:
    routes: list[BaseRoute] = [Route("/", _page), Mount("/_static", StaticFiles(directory=STATIC, check_dir=False))]
    routes += [Route(start + "{rest:path}", _LazyRouter(start)) for start in dict.fromkeys(ROUTE_GROUPS.values())]
    app = Starlette(routes=routes)
    app.router.redirect_slashes = False
    app.state.board = board
    return SecurityMiddleware(app, board.settings, on_loopback=on_loopback)


class _LazyRouter:
    """Imports its route modules on their first request. Importing all takes as long as reading 5 million points."""

    def __init__(self, start: str) -> None:
        self._names = [name for name in ROUTE_GROUPS if ROUTE_GROUPS[name] == start]
        self._router: Router | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._router = self._router or await run_in_threadpool(self._load)
        await self._router(scope, receive, send)

    def _load(self) -> Router:
        groups = [import_module(f"stepsight.board.{name}").routes for name in self._names]
        return Router([route for group in groups for route in group.routes], redirect_slashes=False)


async def _page(request: Request) -> Response:
    """The page is identical for every dashboard and has only relative links, so a proxy can serve its own copy."""
    page = STATIC / "board.html"
    if not page.exists():
        return PlainTextResponse("The pages were not built. Run `npm ci && npm run build` in web/.", 503)
    return FileResponse(page, headers={"Content-Security-Policy": PAGE_POLICY})
