"""Runs real hubs, and talks to them as their users do."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx
import psutil
import sqlalchemy
from board.launching import STEPSIGHT, eventually
from hub.forking import ForkedProcess
from runs.events import scalars, write

from stepsight.hub.db.tables import Base

ADMIN_TOKEN = "the-first-admins-token"
PASSWORD = "correct horse battery"
# The real settings take 0.1 s for each hash.
FAST_PASSWORDS = """
import argon2
from stepsight.hub.auth import passwords
passwords._hasher = argon2.PasswordHasher(time_cost=1, memory_cost=8192)
"""
_numbers = itertools.count(1)


def own_environment(**more: str) -> dict[str, str]:
    """The environment without the variables that would point a test at a real hub or store."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "STEPSIGHT_HUB"))} | more


class Caller:
    """Paths are relative to /api/v1 unless they start with a slash."""

    def __init__(self, hub: "RunningHub", name: str, token: str | None) -> None:
        self.hub, self.name, self.token = hub, name, token

    def send(self, method: str, path: str, body: object = None, *, headers=None, **options: Any) -> httpx.Response:
        url = self.hub.url + (path if path.startswith("/") else f"/api/v1/{path}")
        own = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self.hub.http.send(httpx.Request(method, url, json=body, headers=own | (headers or {}), **options))

    def do(self, method: str, path: str, body: object = None, **query: object) -> Any:
        reply = self.send(method, path, body, params=query or None)
        assert reply.is_success, (reply.status_code, reply.text)
        return reply.json() if reply.content else None

    def get(self, path: str, **query: object) -> Any:
        return self.do("GET", path, **query)

    def refused(self, status: int, method: str, path: str, body: object = None) -> str:
        reply = self.send(method, path, body)
        assert reply.status_code == status, reply.text
        return reply.json()["detail"]


class SampleWorkspace:
    """A workspace with the dataset `logs`, whose run `exp/train` has the steps 0 to 9."""

    def __init__(self, hub: "RunningHub", name: str | None = None) -> None:
        self.hub, self.name = hub, name or f"space{next(_numbers)}"
        self.path, (self.folder, uri) = f"workspaces/{self.name}", hub.new_storage(self.name)
        self.instances = f"{self.path}/instances"
        write(self.folder / "exp/train", scalars(range(10)))
        hub.admin.do("POST", "workspaces", {"name": self.name})
        hub.admin.do("POST", f"{self.path}/datasets", {"name": "logs", "uri": uri})

    def member(self, role: str, name: str | None = None, password: str | None = None) -> Caller:
        user = self.hub.user(name, password)
        self.hub.admin.do("PUT", f"{self.path}/members/{user.name}", {"role": role})
        return user

    def body(self, name: str = "board", **fields: object) -> dict[str, Any]:
        return {"name": name, "mounts": [{"type": "dataset", "dataset": "logs", "path": "exp"}], **fields}

    def create(self, name: str = "board", *, by: Caller | None = None, **fields: object) -> Any:
        return (by or self.hub.admin).do("POST", self.instances, self.body(name, **fields))

    def run(self, name: str = "board", **fields: Any) -> Any:
        self.create(name, **fields)
        return self.wait(name, "running")

    def refused(self, status: int, *, by: Caller | None = None, **fields: object) -> str:
        return (by or self.hub.admin).refused(status, "POST", self.instances, self.body("refused", **fields))

    def state(self, name: str = "board") -> Any:
        return self.hub.admin.get(f"{self.instances}/{name}")

    def statuses(self) -> dict[str, str]:
        return {item["name"]: item["status"] for item in self.hub.admin.get(self.instances, page_size=500)["items"]}

    def act(self, verb: str, name: str = "board") -> Any:
        return self.hub.admin.do("POST", f"{self.instances}/{name}/{verb}")

    def change(self, name: str = "board", **fields: object) -> Any:
        return self.hub.admin.do("PATCH", f"{self.instances}/{name}", fields)

    def wait(self, name: str, status: str) -> Any:
        try:
            eventually(lambda: self.state(name)["status"], status, 60)
        except AssertionError:
            raise AssertionError(f"It never became {status}: {self.state(name)}") from None
        return self.state(name)

    def runs(self, name: str = "board") -> list[str]:
        return sorted(self.hub.admin.get(f"/w/{self.name}/{name}/data/runs"))

    def steps(self, name: str = "board", run: str = "train") -> list[int]:
        points = self.hub.admin.get(f"/w/{self.name}/{name}/data/plugin/scalars/scalars", run=run, tag="loss")
        return [step for _, step, _ in points]

    def seconds_billed(self) -> float:
        return self.hub.admin.get(f"{self.path}/usage", since="2000-01-01T00:00:00Z")["seconds"]

    def clear(self) -> None:
        for name in self.statuses():
            self.hub.admin.do("DELETE", f"{self.instances}/{name}")


class RunningHub:
    def __init__(self, folder: Path, config: str = "", **env: str) -> None:
        self.data, self.root, self._log = folder / "data", folder / "root", folder / "hub.log"
        for made in (self.data, self.root):
            made.mkdir(parents=True, exist_ok=True)
        (self.data / "hub.toml").write_text(config)
        self.env = own_environment(**{"STEPSIGHT_HUB_ADMIN_TOKEN": ADMIN_TOKEN, **env})
        # It speaks plain HTTP, and loading certificates would take 0.1 s.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(trust_env=False, verify=False, timeout=60, limits=limits)
        self.admin, self.anonymous = Caller(self, "admin", ADMIN_TOKEN), Caller(self, "stranger", None)
        # By default the hub is forked, and runs `setup` first. Setting `program` starts that from scratch instead.
        self.program, self.setup, self.flags = None, FAST_PASSWORDS, ["--port=0"]
        self.process: subprocess.Popen | ForkedProcess | None = None

    def __enter__(self) -> "RunningHub":
        return self

    def __exit__(self, failure: type | None, *details: object) -> None:
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.stop()
        self.http.close()
        assert failure or not self.process or "Traceback" not in self.stderr, self.stderr

    def new_storage(self, workspace: str) -> tuple[Path, str]:
        """A folder for the workspace's logs, and its URI."""
        return self.root / workspace, (self.root / workspace).as_uri()

    def replica(self) -> "RunningHub":
        """Another hub with the same variables, key, config and mount root, not yet started."""
        other = RunningHub(self.data.parent / f"r{next(_numbers)}", (self.data / "hub.toml").read_text())
        other.root, other.env = self.root, dict(self.env)
        if (self.data / "secret.key").exists():
            shutil.copy(self.data / "secret.key", other.data)
        return other

    def start(self) -> None:
        self.launch()
        self.await_start()

    def launch(self) -> None:
        words = ["hub", "serve", "--data-dir", self.data, "--mount-root", self.root, *self.flags]
        with self._log.open("a") as log:
            if self.program:
                command = [*self.program, *words]
                self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=self.env)
            else:
                self.process = ForkedProcess(words, setup=self.setup, env=self.env, stderr=log)

    def await_start(self) -> None:
        self.printed = ""
        while not (announced := re.search(r" at (http\S+)/", self.printed)):
            self.printed += (line := self.process.stdout.readline())
            assert line, self.stderr
        self.url = announced[1]

    def kill(self) -> None:
        self.process.send_signal(signal.SIGKILL)
        self.await_exit()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGTERM)
        assert self.await_exit() == 0, self.stderr

    def await_exit(self) -> int:
        with self.process.stdout:
            return self.process.wait(60)

    def reconfigure(self, config: str) -> None:
        (self.data / "hub.toml").write_text(config)
        told = self.stderr.count("\n")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.stderr.count("\n"), told + 1)

    @property
    def stderr(self) -> str:
        return self._log.read_text()

    def command(self, *words: object, **env: str) -> subprocess.CompletedProcess:
        """`stepsight hub ...`, with this hub's variables."""
        line = [*STEPSIGHT, "hub", *map(str, words)]
        run = subprocess.run(line, capture_output=True, text=True, env=self.env | env, timeout=60)
        assert "Traceback" not in run.stderr, run.stderr
        return run

    @contextlib.contextmanager
    def database(self) -> Iterator[Callable[..., list]]:
        """Direct database access: `sql("SELECT ... = :id", id=...)` returns the rows, and commits."""
        url = self.env.get("STEPSIGHT_HUB_DATABASE_URL") or f"sqlite:///{self.data}/hub.db"
        engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:

            def sql(statement: str, **values: object) -> list:
                result = connection.execute(sqlalchemy.text(statement), values)
                return [tuple(row) for row in result] if result.returns_rows else []

            yield sql

    def stored(self) -> str:
        """Everything in the database as text, to search for leaked secrets."""
        with self.database() as sql:
            rows = [sql(f"SELECT * FROM {table}") for table in Base.metadata.tables]
        return repr(rows) + "".join(path.read_bytes().decode("latin-1") for path in self.data.glob("hub.db*"))

    def metrics(self) -> dict[str, float]:
        lines = self.admin.send("GET", "/metrics").text.splitlines()
        samples = (line.rpartition(" ") for line in lines if line.startswith("stepsight_hub_"))
        return {name.removeprefix("stepsight_hub_"): float(value) for name, _, value in samples}

    def user(self, name: str | None = None, password: str | None = None) -> Caller:
        name = name or f"user{next(_numbers)}"
        self.admin.do("POST", "users", {"name": name, "password": password})
        return Caller(self, name, self.admin.do("POST", f"users/{name}/tokens", {})["token"])

    def limits(self) -> dict[str, str]:
        return {limit["name"]: limit["enforcement"] for limit in self.admin.get("info")["limits"]}


def processes_of(instance: dict[str, Any]) -> list[psutil.Process]:
    """Finds them by the instance's id in their launch file's path or pod name. The dashboard comes last."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if not (words := process.cmdline()) or not words[-1].endswith("launch.json"):
                continue
            if f"{instance['id']}-" in (process.environ().get("HOSTNAME", "") if "/etc/" in words[-1] else words[-1]):
                found.append((-len(words), process.pid, process))
    return [process for *_, process in sorted(found)]


def dashboards_of(instance: dict[str, Any]) -> list[psutil.Process]:
    """The dashboard processes, without the sandbox's own."""
    dashboards = []
    for process in processes_of(instance):
        with contextlib.suppress(psutil.Error):
            dashboards += [process] * (process.cmdline()[1:3] == ["-P", "-m"])
    return dashboards


@contextlib.contextmanager
def running_hub(folder: Path, config: str = "", *, program=None, **env: str) -> Iterator[RunningHub]:
    with RunningHub(folder, config, **env) as hub:
        hub.program = program
        hub.start()
        yield hub
