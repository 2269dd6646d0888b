"""Two replicas on real PostgreSQL. One is killed, paused or set to another time; or the database goes away."""

import contextlib
import http.client
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psutil
import pytest
from board.launching import eventually
from hub.hubs import PASSWORD, Caller, RunningHub, SampleWorkspace, dashboards_of
from hub.load import CONFIG, SMALL, is_leader, kill_under_load, shorten_lease
from hub.postgres import DATABASE_PASSWORD

WRITERS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted"


def signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@pytest.fixture(scope="module")
def replicas(tmp_path_factory, postgres):
    """They start at the same moment on an empty database, with clocks two hours apart."""
    env = {"STEPSIGHT_HUB_DATABASE_URL": postgres.new_database(), "STEPSIGHT_HUB_SECRET_KEY": "k" * 32}
    with RunningHub(tmp_path_factory.mktemp("replicas"), CONFIG, **env) as first, first.replica() as second:
        for hub, ahead in ((first, 3600), (second, -3600)):
            hub.setup += f"import time; right = time.time; time.time = lambda: right() + {ahead}"
            hub.launch()
        first.await_start()
        second.await_start()
        yield first, second


@pytest.fixture
def pair(replicas):
    """The leader and the other, with no instances."""
    for hub in replicas:
        if hub.process.poll() is not None:
            hub.start()
    eventually(lambda: sum(map(is_leader, replicas)), 1)
    admin = replicas[0].admin
    for workspace in admin.get("workspaces")["items"]:
        for instance in admin.get(path := f"workspaces/{workspace['name']}/instances")["items"]:
            admin.do("DELETE", f"{path}/{instance['name']}")
    return sorted(replicas, key=is_leader, reverse=True)


def test_either_replica_serves_everything_and_a_shutdown_hands_over_at_once(pair):
    leader, other = pair
    assert other.admin.get("audit", action="create_user", target="admin")["total"] == 1
    assert not (other.data / "secret.key").exists()
    space = SampleWorkspace(other)
    instance = space.run(resources=SMALL, auto_stop={"idle_seconds": 600})
    for key in ("created_at", "started_at"):
        assert datetime.fromisoformat(instance[key]).timestamp() == pytest.approx(time.time(), abs=120)
    assert space.steps() == list(range(10))
    eventually(lambda: "Running." in other.admin.get(f"{space.instances}/board/logs")["text"], True)
    assert other.admin.send("POST", f"{instance['url']}_api/activity").is_success
    eventually(lambda: space.state()["stops_at"] > instance["stops_at"], True)
    assert leader.anonymous.get(other.admin.do("POST", f"{space.instances}/board/shares", {})["url"] + "data/runs")

    user = leader.user(password=PASSWORD)
    cookie = leader.anonymous.send("POST", "session", {"name": user.name, "password": PASSWORD}).headers["set-cookie"]
    assert other.anonymous.send("GET", "session", headers={"Cookie": cookie.partition(";")[0]}).is_success
    guesses = [hub.anonymous.send("POST", "session", {"name": user.name, "password": "x"}) for hub in pair * 3]
    assert [reply.status_code for reply in guesses] == [401] * 5 + [429]

    news = other.admin.get(path := f"{instance['url']}_api/news")
    with contextlib.closing(http.client.HTTPConnection(other.url.removeprefix("http://"), timeout=60)) as page:
        path += f"?epoch={news['epoch']}&version={news['version']}&wait=30"
        page.request("GET", path, headers={"Authorization": f"Bearer {other.admin.token}"})
        space.runs()
        other.stop()
        assert page.getresponse().status in (200, 503)
    assert leader.admin.get(f"{instance['url']}data/runs") == ["train"]
    other.start()
    leader.stop()
    with other.database() as sql:
        assert sql("SELECT 1 FROM facts WHERE until IS NOT NULL AND value LIKE :own", own=f"%{leader.data}#%") == []
    eventually(lambda: is_leader(other), True)
    eventually(lambda: other.admin.send("GET", f"{instance['url']}data/runs").status_code, 200)

    with other.replica() as far:
        far.setup += "import socket; socket.gethostname = lambda: 'another-machine'"
        far.launch()
        assert (far.await_exit(), "Run all replicas on one machine" in far.stderr) == (2, True)


def test_uniqueness_quotas_and_last_owners_hold_under_races_between_replicas(pair):
    space = SampleWorkspace(pair[0])

    def race(*requests):
        """Sends the requests at once, alternating between the replicas."""
        gate = threading.Barrier(len(requests))

        def send(hub, request):
            gate.wait()
            return Caller(hub, "", request[0].token).send(*request[1:]).status_code

        with ThreadPoolExecutor(len(requests)) as pool:
            return sorted(pool.map(send, itertools.cycle(pair), requests))

    admin = pair[0].admin
    assert race(*[(admin, "POST", "users", {"name": "one"})] * 8) == [201] + [409] * 7
    assert (
        race(*[(admin, "POST", space.instances, space.body(f"b{n}", resources=SMALL)) for n in range(12)])
        == [201] + [409] * 11
    )
    space.clear()
    for number in range(4):
        dataset, mounts = f"d{number}", [{"type": "dataset", "dataset": f"d{number}"}]
        admin.do("POST", f"{space.path}/datasets", {"name": dataset, "uri": str(space.folder)})
        mounting = (admin, "POST", space.instances, space.body(mounts=mounts, resources=SMALL))
        assert race(mounting, (admin, "DELETE", f"{space.path}/datasets/{dataset}")) in ([201, 409], [204, 422])
        space.clear()
    users = [admin, pair[0].user()]
    for _ in range(4):
        for user in users:
            admin.do("PUT", f"{space.path}/members/{user.name}", {"role": "owner"})
            admin.do("PATCH", f"users/{user.name}", {"admin": True})
        assert race(*[(user, "DELETE", f"{space.path}/members/{user.name}") for user in users]) == [204, 409]
        assert race(*[(user, "PATCH", f"users/{user.name}", {"admin": False}) for user in users]) == [200, 409]
        admin = next(user for user in users if user.get("session")["user"]["admin"])
    admin.do("PATCH", "users/admin", {"admin": True})


def test_the_leader_is_killed_under_load_and_nothing_is_exceeded_doubled_or_lost(pair):
    killed_at, expired_at = kill_under_load(*pair)
    with pair[1].database() as sql:
        before, after = sql("SELECT since, until FROM usage WHERE instance = 'paid' ORDER BY since")
    assert before[1] <= killed_at < expired_at <= after[0]


def test_a_leader_paused_in_a_write_blocks_nobody_and_steps_down(pair):
    leader, other = pair
    space = SampleWorkspace(other)
    instance = space.run(resources=SMALL)
    (old_dashboard,) = dashboards_of(instance)
    with other.database() as sql:
        # Only the leader reads this table. The lock traps it inside a write, where it can then be paused.
        sql("BEGIN; LOCK TABLE instances")
        eventually(lambda: sql("SELECT count(*) FROM pg_locks WHERE relation IS NOT NULL AND NOT granted"), [(1,)])
        leader.process.send_signal(signal.SIGSTOP)
        sql("COMMIT")
        assert sql(WRITERS) == [(1,)]
    other.admin.do("POST", "users", {"name": "patient"})
    shorten_lease(other)
    eventually(lambda: is_leader(other), True)
    eventually(lambda: [dashboard != old_dashboard for dashboard in dashboards_of(instance)], [True])
    space.wait("board", "running")
    dashboards = dashboards_of(instance)
    leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: "was silent for too long" in leader.stderr, True)
    assert (is_leader(leader), is_leader(other), dashboards_of(instance)) == (False, True, dashboards)
    assert leader.admin.get(f"{instance['url']}data/runs") == ["train"]


def test_a_database_outage_is_reported_and_restarts_no_dashboard(pair, postgres):
    space = SampleWorkspace(pair[1])
    dashboards = dashboards_of(instance := space.run(resources=SMALL))
    frozen = [server := psutil.Process(postgres.process.pid), *server.children()]
    try:
        signal_all(frozen, signal.SIGSTOP)
        assert "cannot be used" in pair[0].anonymous.refused(503, "GET", "/readyz")
        assert pair[0].anonymous.get("/livez") == {"status": "ok"}
    finally:
        signal_all(frozen, signal.SIGCONT)
    postgres.stop()
    try:
        for hub in pair:
            assert hub.anonymous.get("/livez") == {"status": "ok"}
            for path in ("/readyz", "info"):
                assert hub.admin.refused(503, "GET", path).startswith("The hub's database cannot be used")
            eventually(lambda hub=hub: hub.anonymous.send("GET", "/healthz").status_code, 503)
    finally:
        postgres.start()
    for hub in pair:
        assert hub.anonymous.get("/readyz") == {"status": "ok"}
        assert hub.admin.get(f"{instance['url']}data/runs") == ["train"]
        eventually(lambda hub=hub: hub.anonymous.send("GET", "/healthz").status_code, 200)
        assert "Cannot use the PostgreSQL database" in hub.stderr
        assert DATABASE_PASSWORD not in hub.stderr
    assert ([is_leader(hub) for hub in pair], dashboards_of(instance)) == ([True, False], dashboards)
