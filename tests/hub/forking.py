"""Starts `stepsight` by forking a process that has already imported the hub, which saves over a second each time.

Run as a script, this file is that fork server. Each fork is a real process with its own environment and signals.
"""

import atexit
import functools
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

_lock = threading.Lock()


@functools.cache
def _server(network_namespace: int) -> socket.socket:
    """One for each network namespace, because the Kubernetes tests move into their cluster's."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


class ForkedProcess:
    """The part of `subprocess.Popen` that the tests use. `setup` is Python code to run before the command."""

    def __init__(self, arguments: list[object], *, setup: str, env: dict[str, str], stderr) -> None:
        self._server = _server(Path("/proc/thread-self/ns/net").stat().st_ino)
        reading, writing = os.pipe()
        request = {"arguments": list(map(str, arguments)), "setup": setup, "env": env}
        self.pid = self._ask(request, writing, stderr.fileno())
        os.close(writing)
        self.stdout, self.returncode = os.fdopen(reading), None

    def _ask(self, request: dict, *descriptors: int) -> int | None:
        with _lock:
            socket.send_fds(self._server, [json.dumps(request).encode()], descriptors)
            return json.loads(self._server.recv(100))

    def poll(self) -> int | None:
        if self.returncode is None:
            self.returncode = self._ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            assert time.monotonic() < deadline, "The process did not exit."
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def _serve() -> dict:
    """Answers requests until the tests end. Returns only in a fork, with the request that it is to run."""
    connection = socket.socket(fileno=0)
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, 1 << 20, 2)
        if not message:
            os._exit(0)
        request = json.loads(message)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif (answer := os.fork()) == 0:
            connection.detach()
            for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), *descriptors)):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return request
        for descriptor in descriptors:
            os.close(descriptor)
        connection.send(json.dumps(answer).encode())


def _main() -> None:
    from sqlalchemy.orm import configure_mappers

    import stepsight.cli.hub
    import stepsight.hub.db.postgresql
    import stepsight.hub.server.main  # noqa: F401
    from stepsight.cli.main import main

    configure_mappers()
    gc.freeze()
    # Ctrl-C reaches the whole test run, and the tests need this process to stop their hubs.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    request = _serve()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout, sys.stderr = (open(number, "w", 1, errors="backslashreplace", closefd=False) for number in (1, 2))  # noqa: SIM115
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = ["stepsight", *request["arguments"]]
    exec(request["setup"], {})
    main()


if __name__ == "__main__":
    _main()
