"""Turns a refusal into the reply that suits who asked: JSON, plain text, or a page of the console."""

from urllib.parse import quote

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response

from stepsight.hub import pages, sso
from stepsight.hub.errors import HubError, NotSignedInError, UnavailableError, explain_invalid

KINDS = (HubError, RequestValidationError, HTTPException, ClientDisconnect)


async def reply_to(request: Request, error: Exception) -> Response:
    status, headers, message = 400, {}, "The request was cut off."
    if isinstance(error, HubError):
        status, headers, message = error.status, error.headers, str(error)
    elif isinstance(error, HTTPException):
        status, headers, message = error.status_code, dict(error.headers or {}), error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 422, _explain(request, error)
    message = message.encode(errors="backslashreplace").decode()
    if request.scope["path"] in (sso.START, sso.CALLBACK):
        return pages.sign_in_page(message, status)
    if not request.scope["path"].startswith(("/w/", "/s/")):
        return JSONResponse({"detail": message}, status, headers)
    # A dashboard's page shows plain text. A person who has followed a link is better served by the console.
    named = request.path_params
    if "workspace" in named and not named.get("path") and "text/html" in request.headers.get("accept", ""):
        if isinstance(error, NotSignedInError):
            return RedirectResponse(f"/?next={quote(request.scope['path'], errors='replace')}", 303)
        if isinstance(error, UnavailableError):
            return RedirectResponse(f"/#/{named['workspace']}/instances/{named['instance']}", 303)
    return PlainTextResponse(message, status, headers)


def _explain(request: Request, error: RequestValidationError) -> str:
    errors = error.errors()
    if errors[0]["type"] == "json_invalid":
        return f"The body is not valid JSON: {errors[0]['ctx']['error']}."
    if tuple(errors[0]["loc"]) == ("body",) and "json" not in request.headers.get("content-type", ""):
        return "Send a JSON body, with `Content-Type: application/json`."
    return explain_invalid({**problem, "loc": problem["loc"][1:] or problem["loc"]} for problem in errors)
