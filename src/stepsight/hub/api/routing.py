"""Turns plain functions into guarded routes.

    routes = RouteGroup("things")

    @routes.post("/workspaces/{workspace}/things", Need.DEVELOPER)
    def create_thing(call: Call, body: NewThing) -> ThingView: ...

The caller is authorised before the request is parsed, and again in the transaction in which the function runs.
Anything but a GET gets a writing transaction, and an entry in the audit log under the function's name.
"""

import inspect
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

from fastapi import FastAPI
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from stepsight.hub.api.schemas import Problem
from stepsight.hub.auth.access import Grant, Need, as_key, authorise
from stepsight.hub.auth.callers import SAFE_METHODS
from stepsight.hub.db import audit
from stepsight.hub.errors import ForbiddenError
from stepsight.hub.state import Hub

PREFIX = "/api/v1"
Handler = TypeVar("Handler", bound=Callable[..., Any])


class Call(Grant):
    """One request: who makes it, what its path names, and its transaction."""

    def __init__(self, request: Request, response: Response, need: Need, action: str) -> None:
        self.request, self.response = request, response
        self.hub: Hub = request.app.state.hub
        self.config = self.hub.config
        self.address = request.client.host if request.client else ""
        self.action: str | None = action
        """What the audit log calls this; None leaves it out."""
        self.target = as_key(next(reversed(request.path_params.values()), ""))
        self.detail = ""
        self._need = need
        self._transaction = ExitStack()

    def begin_writing(self) -> None:
        """Swap the snapshot for a writing transaction. Whatever was loaded before must be loaded again."""
        self._transaction.close()
        self.session = self._transaction.enter_context(self.hub.database.write())
        authorise(self.hub, self.session, self.request, self._need, self)

    @contextmanager
    def running(self, *, writing: bool) -> Iterator[None]:
        with self._transaction:
            if writing:
                self.begin_writing()
            else:
                self.session = self._transaction.enter_context(self.hub.database.read())
                authorise(self.hub, self.session, self.request, self._need, self)
            yield

    def record(self, outcome: str) -> None:
        if self.action:
            audit.record(
                self.session,
                self.action,
                self.target,
                actor=self.user.name if hasattr(self, "user") else None,
                address=self.address,
                workspace=getattr(self, "workspace", None),
                outcome=outcome,
                detail=self.detail,
            )


@contextmanager
def _recording_refusals(call: Call) -> Iterator[None]:
    try:
        yield
    except ForbiddenError as error:
        # Only those of known users, so that a stranger cannot fill the log.
        if hasattr(call, "user") and call.request.method not in SAFE_METHODS:
            with call.hub.database.write() as call.session:
                # The rollback has emptied them.
                call.session.add_all(filter(None, (call.user, getattr(call, "workspace", None))))
                call.detail = str(error)
                call.record("refused")
        raise


def guarded(route_need: Need) -> type[APIRoute]:
    """The class of every route of the hub. It leaves what the caller was granted in `request.state.grant`."""

    class GuardedRoute(APIRoute):
        need = route_need

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            handle = super().get_route_handler()

            async def guard(request: Request) -> Response:
                if self.need is Need.NOTHING:
                    # It reads nothing, and a probe must not wait for a thread while the database holds them all.
                    request.state.grant = admit(request, self.need, self.name)
                else:
                    request.state.grant = await run_in_threadpool(admit, request, self.need, self.name)
                return await handle(request)

            return guard

    return GuardedRoute


def admit(request: Request, need: Need, action: str) -> Call:
    call = Call(request, Response(), need, action)
    with _recording_refusals(call), call.running(writing=False):
        return call


class _Declared(NamedTuple):
    method: str
    path: str
    need: Need
    handler: Callable[..., Any]
    status: int
    slow: bool


class RouteGroup:
    """With `slow`, a function starts on a snapshot, and calls `begin_writing` once its slow checks are done."""

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._declared: list[_Declared] = []

    def get(self, path: str, need: Need) -> Callable[[Handler], Handler]:
        return self._declare("GET", path, need, 200, False)

    def post(self, path: str, need: Need, *, status: int = 201, slow: bool = False) -> Callable[[Handler], Handler]:
        return self._declare("POST", path, need, status, slow)

    def put(self, path: str, need: Need) -> Callable[[Handler], Handler]:
        return self._declare("PUT", path, need, 200, False)

    def patch(self, path: str, need: Need, *, slow: bool = False) -> Callable[[Handler], Handler]:
        return self._declare("PATCH", path, need, 200, slow)

    def delete(self, path: str, need: Need) -> Callable[[Handler], Handler]:
        return self._declare("DELETE", path, need, 204, False)

    def _declare(self, method: str, path: str, need: Need, status: int, slow: bool) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self._declared.append(_Declared(method, PREFIX + path, need, handler, status, slow))
            return handler

        return add

    def add_to(self, app: FastAPI) -> None:
        for route in self._declared:
            app.router.add_api_route(
                route.path,
                _endpoint(route),
                methods=[route.method],
                name=route.handler.__name__,
                operation_id=route.handler.__name__,
                description=f"{inspect.getdoc(route.handler) or ''}\n\nWho may: {route.need.value.lower()}.".strip(),
                status_code=route.status,
                tags=[self._tag],
                responses={"4XX": {"model": Problem, "description": "Refused, with the reason"}},
                route_class_override=guarded(route.need),
                openapi_extra=None if route.need is Need.NOTHING else {"security": [{"token": []}]},
            )


def _endpoint(route: _Declared) -> Callable[..., Any]:
    signature = inspect.signature(route.handler)
    own = list(signature.parameters)[1:]
    changes = route.method not in SAFE_METHODS

    def endpoint(request: Request, response: Response, **arguments: Any) -> Any:
        call = Call(request, response, route.need, route.handler.__name__)
        with _recording_refusals(call), call.running(writing=changes and not route.slow):
            result = route.handler(call, **{name: arguments[name] for name in own})
            if changes:
                call.record("done")
        if changes:
            call.hub.changed.set()
        return result

    # FastAPI reads a signature to learn what to parse and document.
    kinds = {"request": Request, "response": Response, **dict.fromkeys(re.findall(r"{(\w+)}", route.path), str)}
    parameters = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kinds[name]) for name in kinds
    }
    parameters |= {name: signature.parameters[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in own}
    endpoint.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    return endpoint
