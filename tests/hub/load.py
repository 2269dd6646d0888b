"""Keeps two replicas busy while one is killed, on any backend."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from board.launching import eventually
from hub.hubs import SampleWorkspace, dashboards_of

# Room for one free instance and two pooled ones.
CONFIG = """
    free = { vcpus = 0.5, memory_gib = 2 }
    instance_types = [{ name = "small", vcpus = 0.5, memory_gib = 0.25, price_per_hour = 1 }]
    pools = [{ name = "lab", vcpus = 0.5, memory_gib = 8, users = ["admin"] }]
"""
SMALL = {"type": "free", "vcpus": 0.5, "memory_gib": 0.25}
POOLED = {"type": "quota", "pool": "lab", "vcpus": 0.25, "memory_gib": 0.25}
PAID = {"type": "pay_as_you_go", "instance_type": "small"}
HOLDERS = "SELECT count(*) FROM instances WHERE resource_type = :type AND status IN "


def is_leader(hub):
    return hub.metrics()["leader"] == 1


def shorten_lease(hub) -> float | None:
    """Lets the other replica's lease expire within a second, instead of 15. Returns when it expires."""
    soon = time.time() + 1
    with hub.database() as sql:
        # On a slow machine it may have expired already, and belong to `hub`.
        shorten = "UPDATE facts SET until = least(until, :soon) WHERE name = 'reconciler' AND value NOT LIKE :own"
        rows = sql(f"{shorten} RETURNING until", soon=soon, own=f"%:{hub.data}#%")
    return rows[0][0] if rows else None


def kill_under_load(leader, other) -> tuple[float, float]:
    """Checks that nothing is exceeded, doubled or lost. The instance `paid` is meant to run throughout.

    Returns when the leader was killed, and when its lease expired.
    """
    space, done = SampleWorkspace(other), threading.Event()
    paid = space.run("paid", resources=PAID)
    # Whether each instance should be on, or None if the last request for it went unanswered.
    wanted, known, answers = {}, {"paid": paid}, []

    def keep_busy(number):
        chance, resources = random.Random(number), POOLED if number % 2 else SMALL
        while not done.wait(chance.choice((0.02, 0.1, 0.6))):
            hub, name, turn_on = (
                chance.choice((leader, other)),
                f"b{number}-{chance.randrange(2)}",
                chance.random() < 0.6,
            )
            before, wanted[name] = wanted.get(name), None
            with contextlib.suppress(httpx.TransportError):
                reply = hub.admin.send("POST", f"{space.instances}/{name}/{'start' if turn_on else 'stop'}")
                if reply.status_code == 404:
                    reply, turn_on = (
                        hub.admin.send("POST", space.instances, space.body(name, resources=resources)),
                        True,
                    )
                answers.append(reply.status_code)
                if reply.is_success:
                    known[name] = reply.json()
                wanted[name] = turn_on if reply.is_success else before

    def watch():
        most = {"quota": 0, "free": 0, "boards": 0}
        with other.database() as sql:
            while not done.wait(0.02):
                seen = {
                    "quota": sql(HOLDERS + "('starting', 'running', 'stopping')", type="quota")[0][0],
                    "free": sql(HOLDERS + "('starting', 'running')", type="free")[0][0],
                    "boards": len(dashboards_of(random.choice(list(known.values())))),
                }
                most = {key: max(most[key], seen[key]) for key in most}
        return most

    with ThreadPoolExecutor(7) as pool:
        workers, watching = [pool.submit(keep_busy, number) for number in range(6)], pool.submit(watch)
        try:
            eventually(lambda: len(answers) > 60, True)
            leader.kill()
            killed_at, answered = time.time(), len(answers)
            eventually(lambda: len(answers) > answered + 10, True)
            expired_at = shorten_lease(other) or killed_at + 10
            eventually(lambda: is_leader(other), True)
            eventually(lambda: other.admin.send("GET", f"{paid['url']}data/runs").status_code, 200, 60)
        finally:
            done.set()
    assert [worker.result() for worker in workers] == [None] * 6
    assert watching.result() == {"quota": 2, "free": 1, "boards": 1}
    assert set(answers) == {200, 201, 409}
    eventually(lambda: set(space.statuses().values()) <= {"running", "queued", "stopped"}, True, 60)
    statuses = space.statuses()
    for name, instance in known.items():
        assert wanted.get(name) in (None, statuses[name] != "stopped"), name
        assert len(dashboards_of(instance)) == (statuses[name] == "running"), name
    space.clear()
    return killed_at, expired_at
