"""Turns an error into the reply that suits the client: JSON, plain text, or a page of the console."""

from urllib.parse import quote

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from stepsight.hub.api.form_errors import explain_for_form
from stepsight.hub.errors import HubError, NotSignedInError, UnavailableError, explain_invalid
from stepsight.hub.server import pages
from stepsight.hub.sso import flow

HANDLED_ERRORS = (HubError, RequestValidationError, HTTPException, ClientDisconnect)


async def handle_error(request: Request, error: Exception) -> Response:
    status, headers, message = 400, {}, "The request was cut off."
    if isinstance(error, HubError):
        status, headers, message = error.status, error.headers, str(error)
    elif isinstance(error, HTTPException):
        status, headers, message = error.status_code, dict(error.headers or {}), error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 422, _explain(request, error)
    message = message.encode(errors="backslashreplace").decode()
    path = request.scope["path"]
    if path in (flow.START, flow.CALLBACK):
        return pages.problem_page("sign-in", message, status)
    if _is_page_navigation(request):
        return _page_for(request, error, message, status)
    if path.startswith(("/w/", "/s/")):
        # A dashboard's page shows plain text.
        return PlainTextResponse(message, status, headers)
    if isinstance(error, RequestValidationError):
        plainly = explain_for_form(error.errors()).encode(errors="backslashreplace").decode()
        return JSONResponse({"detail": message, "message": plainly}, status, headers)
    return JSONResponse({"detail": message}, status, headers)


def _is_page_navigation(request: Request) -> bool:
    is_data = request.scope["path"].startswith(("/api/", "/_static/", "/metrics")) or request.path_params.get("path")
    return request.method == "GET" and not is_data and "text/html" in request.headers.get("accept", "")


def _page_for(request: Request, error: Exception, message: str, status: int) -> Response:
    named = request.path_params
    if "workspace" in named and isinstance(error, NotSignedInError):
        return RedirectResponse(f"/?next={quote(request.scope['path'], errors='replace')}", 303)
    if "workspace" in named and isinstance(error, UnavailableError):
        return RedirectResponse(f"/#/{named['workspace']}/instances/{named['instance']}", 303)
    return pages.problem_page("link", message if isinstance(error, HubError) else "There is no such page.", status)


def _explain(request: Request, error: RequestValidationError) -> str:
    errors = error.errors()
    if errors[0]["type"] == "json_invalid":
        return f"The body is not valid JSON: {errors[0]['ctx']['error']}."
    if tuple(errors[0]["loc"]) == ("body",) and "json" not in request.headers.get("content-type", ""):
        return "Send a JSON body, with `Content-Type: application/json`."
    return explain_invalid({**problem, "loc": problem["loc"][1:] or problem["loc"]} for problem in errors)
