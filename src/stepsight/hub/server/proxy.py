"""The reverse proxy, through which all requests reach a dashboard.

A dashboard parses untrusted files and shares the hub's origin, so the proxy does not trust it. It never gets the
caller's credentials, and only replies with a listed content type are passed back.

It uses aiohttp because that parses HTTP in C. Clients that are not on a hot path use httpx2.
"""

import time
from collections.abc import AsyncIterator
from urllib.parse import quote

import aiohttp
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from yarl import URL

from stepsight.hub.api.routing import authorise_request
from stepsight.hub.auth.callers import SAFE_METHODS
from stepsight.hub.db.tables import Instance
from stepsight.hub.errors import BadUpstreamError, UnavailableError
from stepsight.hub.server import pages

REQUEST_HEADERS = ("accept", "content-type", "range", "if-none-match")
RESPONSE_HEADERS = ("content-type", "content-length", "content-range", "accept-ranges", "etag")
DATA_TYPES = {
    *("application/json", "application/octet-stream", "application/x-latex", "text/plain", "text/csv"),
    *(f"image/{kind}" for kind in ("png", "jpeg", "gif", "bmp", "webp", "svg+xml")),
    *(f"audio/{kind}" for kind in ("wav", "ogg", "flac", "mpeg")),
}
STATUSES_WITHOUT_BODY = (204, 304)
MAX_BUFFERED_REPLY_BYTES = 1 << 20
# Check access again after a slow reply: it may have been revoked during a long poll.
CHECK_AGAIN_AFTER_S = 1.0
# An unused client is closed after this long, which is longer than any request can last.
CLIENT_IDLE_TIMEOUT_S = 3600
TIMEOUT = aiohttp.ClientTimeout(total=CLIENT_IDLE_TIMEOUT_S / 2, connect=10, sock_read=300)


class Proxy:
    def __init__(self) -> None:
        self._clients: dict[str, tuple[aiohttp.ClientSession, float]] = {}

    async def add_slash(self, request: Request) -> Response:
        query = request.scope["query_string"].decode("latin-1")
        return RedirectResponse(f"{quote(request.scope['path'])}/{'?' * bool(query)}{query}")

    async def serve(self, request: Request) -> Response:
        grant, path = request.state.grant, request.path_params["path"]
        instance: Instance = grant.instance
        if path.startswith("_static/") and request.method in SAFE_METHODS:
            return await pages.asset(request, path.removeprefix("_static/"))
        if instance.status != "running" or not instance.address:
            raise UnavailableError(f"This dashboard is not running: it is {instance.status}.")
        if not path:
            return await pages.page(request, "board.html")
        asked_at = time.monotonic()
        reply = await self._send_upstream(request, instance, instance.address, path)
        try:
            if time.monotonic() - asked_at > CHECK_AGAIN_AFTER_S:
                await run_in_threadpool(authorise_request, request, request.scope["route"].permission, "")
            return await _forward_reply(reply)
        except BaseException:
            reply.close()
            raise

    async def _send_upstream(
        self, request: Request, instance: Instance, address: str, path: str
    ) -> aiohttp.ClientResponse:
        secret = request.app.state.hub.vault.dashboard_secret(instance.id, instance.generation)
        headers = {name: request.headers[name] for name in REQUEST_HEADERS if name in request.headers}
        origin = "http://dashboard" if address.startswith("unix:") else address
        query = quote(request.scope["query_string"], safe="%&=+,:/@")
        try:
            return await (await self._client(address)).request(
                request.method,
                URL(f"{origin}/{quote(path, errors='replace')}?{query}", encoded=True),
                headers={**headers, "Authorization": f"Bearer {secret}"},
                data=await request.body() or None,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, TimeoutError):
            raise UnavailableError("The dashboard does not answer just now.") from None

    async def _client(self, address: str) -> aiohttp.ClientSession:
        now = time.monotonic()
        if known := self._clients.get(address):
            self._clients[address] = known[0], now
            return known[0]
        client = aiohttp.ClientSession(
            # Every open page holds a connection for its long poll, so their number is not limited.
            connector=aiohttp.UnixConnector(address.removeprefix("unix:"), limit=0)
            if address.startswith("unix:")
            else aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=TIMEOUT,
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "User-Agent"),
        )
        self._clients[address] = client, now
        await self.close(unused_since=now - CLIENT_IDLE_TIMEOUT_S)
        return client

    async def close(self, unused_since: float = float("inf")) -> None:
        unused = [address for address, (_, used_at) in self._clients.items() if used_at < unused_since]
        for client, _ in [self._clients.pop(address) for address in unused]:
            await client.close()


async def _forward_reply(reply: aiohttp.ClientResponse) -> Response:
    content_type = reply.headers.get("content-type", "")
    # Browsers use the last of several types, so a comma could smuggle in a forbidden one.
    is_data = content_type.partition(";")[0].strip().lower() in DATA_TYPES and "," not in content_type
    if reply.status not in STATUSES_WITHOUT_BODY and (not is_data or 300 <= reply.status < 400 or reply.status > 599):
        raise BadUpstreamError("The dashboard answered with something that the hub does not pass on.")
    headers = {name: value for name in RESPONSE_HEADERS if (value := reply.headers.get(name, "")) and value.isascii()}
    if "content-disposition" in reply.headers:
        headers["content-disposition"] = "attachment"  # Drop the file name that the dashboard chose.
    is_cacheable = "max-age" in reply.headers.get("cache-control", "")
    headers["cache-control"] = "private, max-age=3600" if is_cacheable else "private, no-cache"
    if reply.content_length is None or reply.content_length > MAX_BUFFERED_REPLY_BYTES:
        return StreamingResponse(_chunks(reply), reply.status, headers)
    try:
        return Response(await reply.read(), reply.status, headers)
    except (aiohttp.ClientError, TimeoutError):
        raise UnavailableError("The dashboard's answer was cut off.") from None


async def _chunks(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """Aborts if the dashboard disconnects, so that a truncated download does not look complete."""
    async with reply:
        async for chunk in reply.content.iter_any():
            yield chunk
