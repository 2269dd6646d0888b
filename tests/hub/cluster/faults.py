"""A proxy between a hub and the real API server that injects outages, throttling and lost replies."""

import asyncio
import contextlib
import json
import ssl
import threading
from collections.abc import Iterator

import aiohttp
from aiohttp import web
from hub.cluster.cluster import NODE_ADDRESS, SERVER, Cluster

EXPIRED = {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410, "message": "too old"}


class FaultProxy:
    """`mode` is `open`, `down`, `throttling`, `deaf` (watches lose their events) or `expiring` (they end)."""

    def __init__(self, cluster: Cluster) -> None:
        self.mode, self.refused = "open", 0
        self.lose_answers_to: set[str] = set()
        """The next POST of each of these kinds is carried out, but not answered."""
        self.failing: set[str] = set()
        """Every POST of these kinds gets a 500."""
        self._trust = ssl.create_default_context(cafile=cluster.folder / "certs/apiserver.crt")

    async def start(self) -> None:
        self._session = aiohttp.ClientSession(
            SERVER, connector=aiohttp.TCPConnector(ssl=self._trust, limit=0), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._session.close()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.mode in ("down", "throttling"):
            self.refused += 1
            if self.mode == "throttling":
                return web.Response(status=429, text="Too many requests", headers={"Retry-After": "2"})
            return _hang_up(request)
        kind = request.path.rpartition("/")[2] if request.method == "POST" else None
        if kind in self.failing:
            return web.Response(status=500, text=f"No {kind} today")
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        body = await request.read()
        async with self._session.request(request.method, request.path_qs, headers=headers, data=body) as reply:
            if kind in self.lose_answers_to:
                self.lose_answers_to.remove(kind)
                return _hang_up(request)
            if "watch" not in request.query or reply.status != 200:
                return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
            await (stream := web.StreamResponse()).prepare(request)
            while self.mode not in ("down", "expiring") and not reply.content.at_eof():
                with contextlib.suppress(TimeoutError):
                    piece = await asyncio.wait_for(reply.content.readany(), 0.1)
                    await stream.write(piece * (self.mode != "deaf"))
            if self.mode == "down":
                return _hang_up(request)
            await stream.write(json.dumps({"type": "ERROR", "object": EXPIRED}).encode() + b"\n")
            return stream


def _hang_up(request: web.BaseRequest) -> web.Response:
    request.transport.abort()
    return web.Response()


@contextlib.contextmanager
def _loop_in_thread() -> Iterator:
    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(30)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


@contextlib.contextmanager
def running_fault_proxy(cluster: Cluster) -> Iterator[FaultProxy]:
    with _loop_in_thread() as run:
        run((fault_proxy := FaultProxy(cluster)).start())
        try:
            yield fault_proxy
        finally:
            run(fault_proxy.stop())


@contextlib.contextmanager
def open_to_pods(port: int) -> Iterator[None]:
    """Offers a test server's loopback port at the node's address too."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while piece := await reader.read(1 << 16):
                writer.write(piece)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, requests), copy(answers, writer))

    async def close(server: asyncio.Server) -> None:
        server.close()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0.05)

    with _loop_in_thread() as run:
        server = run(asyncio.start_server(connect, NODE_ADDRESS, port))
        try:
            yield
        finally:
            run(close(server))
