"""A real PostgreSQL server on loopback, with a password, and a locale that sorts unlike SQLite."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from board.launching import eventually

DATABASE_PASSWORD = "the-database-password"
MEMORY = Path("/dev/shm")
# PostgreSQL refuses to run as root.
AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}


class Postgres:
    def __init__(self, programs: Path, folder: Path) -> None:
        self._programs, self._folder, self._numbers = programs, folder, itertools.count(1)
        self.port = free_port()
        (folder / "password").write_text(DATABASE_PASSWORD)
        for path in (folder, folder / "password") if AS_USER else ():
            os.chown(path, 65534, 65534)
        flags = ["--username=root", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--encoding=UTF8"]
        flags += ["--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"]
        subprocess.run(
            [programs / "initdb", *flags, "data"], cwd=folder, check=True, capture_output=True, timeout=120, **AS_USER
        )

    def start(self) -> None:
        flags = ["-h127.0.0.1", f"-p{self.port}", "-k", "", "-cfsync=off", "-cshared_buffers=16MB"]
        self.process = subprocess.Popen(
            [self._programs / "postgres", "-Ddata", *flags], cwd=self._folder, stderr=subprocess.DEVNULL, **AS_USER
        )
        eventually(self._is_ready, True, 60)

    def stop(self) -> None:
        """Stops without a clean shutdown, like a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(30)

    def new_database(self, options: str = "") -> str:
        """Returns the new database's URL. Its owner is an ordinary user, as on a managed server."""
        name = f"hub{next(self._numbers)}"
        self.execute(f"CREATE USER {name} PASSWORD '{DATABASE_PASSWORD}'")
        self.execute(f"CREATE DATABASE {name} OWNER {name} {options}")
        return self._url(name, name)

    def execute(self, statement: str) -> None:
        with psycopg.connect(self._url("root", "postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _url(self, user: str, database: str) -> str:
        return f"postgresql://{user}:{DATABASE_PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _is_ready(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError):
            self.execute("SELECT 1")
            return True
        return False


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running_postgres() -> Iterator[Postgres]:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("needs PostgreSQL; .ci/services installs it")
    # Not under pytest's folder, which is closed to the server's user. Each database is 300 files, so memory is faster.
    has_room = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 2 << 30
    with tempfile.TemporaryDirectory(dir=MEMORY if has_room else None) as folder:
        server = Postgres(Path(found).resolve().parent, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()
