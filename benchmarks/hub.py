"""Measures a real hub. See docs/figures.md. Exits with 1 if a target is missed.

python benchmarks/hub.py
"""

import http.client
import json
import os
import re
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles

from dashboard_logs import TAGS, write_sweep

from stepsight.hub.db.vault import Vault

STARTS, PAIRS, LISTS, ON_RECORD = 10, 1000, 30, 10_000
INSTANCES = "/api/v1/workspaces/bench/instances"
QUERIES = ("", "page=200", "status=stopped", "owner=admin", "dataset=logs", "search=old-99", "dataset=logs&page=200")


class Client:
    """One connection that is kept open, as a browser's is."""

    def __init__(self, address: int | str, token: str) -> None:
        self.address, self._headers = address, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._connection = http.client.HTTPConnection("127.0.0.1", address if isinstance(address, int) else None)
        if isinstance(address, str):
            self._connection.sock = socket.socket(socket.AF_UNIX)
            self._connection.sock.connect(address)

    def timed(self, path: str, body: object = None, method: str | None = None) -> tuple[float, bytes]:
        started, content = time.perf_counter(), None if body is None else json.dumps(body).encode()
        self._connection.request(method or ("GET" if body is None else "POST"), path, content, self._headers)
        reply = self._connection.getresponse()
        data = reply.read()
        assert reply.status < 300, (reply.status, data)
        return time.perf_counter() - started, data

    def ask(self, path: str, body: object = None, method: str | None = None):
        return json.loads(self.timed(path, body, method)[1] or "null")


@contextmanager
def running_hub(folder: Path) -> Iterator[Client]:
    token = secrets.token_hex(16)
    command = [sys.executable, "-m", "stepsight", "hub", "serve", "--port=0"]
    command += ["--data-dir", folder / "hub", "--mount-root", folder / "logs"]
    env = {**os.environ, "STEPSIGHT_HUB_ADMIN_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as hub:
        try:
            yield Client(int(re.search(r":(\d+)/", hub.stdout.readline())[1]), token)
        finally:
            hub.terminate()


def new_member(admin: Client, name: str, role: str) -> Client:
    admin.ask("/api/v1/users", {"name": name})
    admin.ask(f"/api/v1/workspaces/bench/members/{name}", {"role": role}, "PUT")
    return Client(admin.address, admin.ask(f"/api/v1/users/{name}/tokens", {})["token"])


def create_to_running(admin: Client, name: str) -> float:
    """Until the API says `running`, and the dashboard has listed every run through the proxy."""
    started = time.perf_counter()
    mounts = [{"type": "dataset", "dataset": "logs"}]
    url = admin.ask(INSTANCES, {"name": name, "mounts": mounts, "visibility": "workspace"})["url"]
    while (status := admin.ask(f"{INSTANCES}/{name}")["status"]) != "running":
        assert status == "starting", status
        time.sleep(0.02)
    assert len(admin.ask(f"{url}data/runs")) == 10
    return time.perf_counter() - started


def added_by_proxy(folder: Path, viewer: Client, path: str, body: object) -> tuple[float, float, float]:
    """The medians directly and through the hub, and the 99th percentile through it, asking the two by turns."""
    with closing(sqlite3.connect(folder / "hub/hub.db")) as database:
        *key, address = database.execute("SELECT id, generation, address FROM instances WHERE name = 'b'").fetchone()
    board = Client(
        address.removeprefix("unix:"), Vault((folder / "hub/secret.key").read_bytes()).dashboard_secret(*key)
    )
    direct, proxied = [], []
    for _ in range(PAIRS):
        (one, expected), (other, got) = board.timed(path, body), viewer.timed(f"/w/bench/b{path}", body)
        assert got == expected
        direct.append(one)
        proxied.append(other)
    return median(direct), median(proxied), quantiles(proxied, n=100)[-1]


def fill_record(folder: Path) -> None:
    """Stopped copies of the one instance, each with its mount; every other one is private."""
    with closing(sqlite3.connect(folder / "hub/hub.db", timeout=30)) as database, database:
        database.row_factory = sqlite3.Row
        instance, mount = (
            dict(database.execute(f"SELECT * FROM {table}").fetchone()) for table in ("instances", "mounts")
        )
        for number in range(1, ON_RECORD):
            own = {"id": f"board-{secrets.token_hex(6)}", "name": f"old-{number}", "status": "stopped"}
            own |= {"created_at": instance["created_at"] - number, "visibility": ("workspace", "private")[number % 2]}
            own["log"] = "A line of what its board once printed.\n" * 10
            for table, row in (
                ("instances", instance | own),
                ("mounts", mount | {"id": number, "instance_id": own["id"]}),
            ):
                database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", list(row.values()))


def verdict(what: str, seconds: float, target: float, more: str) -> bool:
    print(
        f"{what}: {seconds * 1000:.1f} ms ({more}); target {target * 1000:g} ms{'' if seconds < target else ': MISSED'}"
    )
    return seconds < target


def main() -> None:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        write_sweep((folder := Path(scratch)) / "logs", runs=10, steps=1000, distinct=2)
        with running_hub(folder) as admin:
            admin.ask("/api/v1/workspaces", {"name": "bench"})
            admin.ask("/api/v1/workspaces/bench/datasets", {"name": "logs", "uri": (folder / "logs").as_uri()})
            viewer = new_member(admin, "viewer", "viewer")

            starts = []
            for number in range(STARTS):
                if number:
                    admin.ask(f"{INSTANCES}/b", method="DELETE")
                starts.append(create_to_running(admin, "b"))
            met.append(verdict("Create to running, slowest", max(starts), 2, f"median {median(starts) * 1000:.0f} ms"))

            chart = {"runs": viewer.ask("/w/bench/b/data/runs"), "tags": [TAGS[0]]}
            for what, path, body in (("the list of runs", "/data/runs", None), ("a chart", "/_api/scalars", chart)):
                direct, proxied, tail = added_by_proxy(folder, viewer, path, body)
                more = f"{len(viewer.timed(f'/w/bench/b{path}', body)[1]):,} bytes, direct {direct * 1000:.1f} ms"
                more += f", 99th percentile through the hub {tail * 1000:.1f} ms"
                met.append(verdict(f"The proxy adds, for {what}", proxied - direct, 0.005, more))

            fill_record(folder)
            assert admin.ask(INSTANCES)["total"] == ON_RECORD
            times = {
                f"{who} ?{query}": median(client.timed(f"{INSTANCES}?{query}")[0] for _ in range(LISTS))
                for who, client in (("owner", admin), ("viewer", viewer))
                for query in QUERIES
            }
            slowest = max(times, key=times.get)
            more = f"{slowest}; the first page takes {times['owner ?'] * 1000:.1f} ms"
            met.append(verdict(f"The list of {ON_RECORD:,}, slowest query", times[slowest], 0.1, more))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
