"""Runs the real command, and talks to it over HTTP."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

import pytest

STEPSIGHT = (sys.executable, "-m", "stepsight")
# Without TensorFlow, TensorBoard starts in a second and leaves the machine to the other tests.
WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None; from tensorboard.main import run_main; run_main()"
Result = TypeVar("Result")


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Any

    def request(self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
        """`path` is relative to the URL that was printed, unless it starts with a slash."""
        address = urlsplit(self.url)
        connection = http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)
        try:
            target = path if path.startswith("/") else address.path + path
            connection.request("GET" if body is None else "POST", target, body, dict(headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path: str, **query: object) -> Any:
        """The JSON reply, or None for a 404."""
        reply = self.request(f"{path}?{urlencode(query, doseq=True)}")
        assert reply.status in (200, 404), reply
        return json.loads(reply.body) if reply.status == 200 else None

    def steps(self, run: str, tag: str = "loss") -> list[int]:
        return [step for _, step, _ in self.get("data/plugin/scalars/scalars", run=run, tag=tag) or []]

    @property
    def stderr(self) -> str:
        self.log.seek(0)
        return self.log.read()


@contextmanager
def running(*command: object, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=log, text=True, env={**os.environ, **(env or {})}
        ) as process,
    ):
        try:
            announced = re.search(r" at (\S+)", process.stdout.readline())
            server = Server(announced[1] if announced else "", process, log)
            assert announced, server.stderr
            yield server
            assert "Traceback" not in server.stderr, server.stderr
        finally:
            process.kill()


@contextmanager
def tensorboard(logdir: object) -> Iterator[Server]:
    """With its Python loader: the Rust one drops doubles, mislabels audio and adds an inverted, empty bucket."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [f"--logdir={logdir}", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]
    command = [sys.executable, "-P", "-c", WITHOUT_TENSORFLOW, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Press CTRL+C" in line for line in process.stderr)
            yield Server(f"http://127.0.0.1:{port}/", process, None)
        finally:
            process.kill()


@pytest.fixture
def serve() -> Iterator[Callable[..., Server]]:
    """`serve("--logdir", folder)` starts a dashboard on a free port, until the test ends."""
    with ExitStack() as stack:
        yield lambda *flags, env=None: stack.enter_context(running(*STEPSIGHT, "--port=0", *flags, env=env))


@pytest.fixture(scope="module")
def real_board(real_logs) -> Iterator[Server]:
    with running(*STEPSIGHT, "--port=0", "--logdir", real_logs) as server:
        yield server


def eventually(look: Callable[[], Result], wanted: Result, seconds: float = 30) -> None:
    began = time.monotonic()
    while (seen := look()) != wanted and (waited := time.monotonic() - began) < seconds:
        # Asking a hub every 30 ms takes a sixth of a core from the other workers, so a long wait asks less often.
        time.sleep(min(0.03 + waited / 10, 0.15))
    assert seen == wanted
