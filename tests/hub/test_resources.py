import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from board.launching import eventually
from hub.hubs import SampleWorkspace, dashboards_of

CONFIG = """
    currency = "EUR"
    free = { vcpus = 3, memory_gib = 6 }
    instance_types = [{ name = "dear", vcpus = 1, memory_gib = 1, price_per_hour = 3600 }]
    pools = [{ name = "lab", vcpus = 3, memory_gib = 4, users = ["admin", "listed"] }]
"""
PAID = {"type": "pay_as_you_go", "instance_type": "dear"}


@pytest.fixture(scope="module")
def config():
    return CONFIG


def quota(vcpus=1, priority=1, memory_gib=1):
    return {"type": "quota", "pool": "lab", "vcpus": vcpus, "memory_gib": memory_gib, "priority": priority}


def test_a_free_instance_has_a_maximum_size(space):
    for size in ({"vcpus": 2.5}, {"memory_gib": 5}):
        assert "at most 2 vCPUs and 4 GiB" in space.refused(422, resources={"type": "free", **size})


@pytest.mark.both_databases
def test_a_used_up_allowance_names_the_instances_to_stop(hub, space):
    user, elsewhere = space.member("developer"), SampleWorkspace(hub)
    hub.admin.do("PUT", f"{elsewhere.path}/members/{user.name}", {"role": "developer"})
    space.create("first", by=user, resources={"type": "free", "vcpus": 2, "memory_gib": 4})
    elsewhere.create("second", by=user)
    space.create("someone-elses")
    assert space.refused(409, by=user).endswith(f"running instances: {space.name}/first, {elsewhere.name}/second.")
    assert "refused" not in space.statuses()
    elsewhere.act("stop", "second")
    space.create("third", by=user)
    assert "/third" in user.refused(409, "POST", f"{elsewhere.instances}/second/start")
    assert hub.admin.get("info")["free"]["used"] == {"vcpus": 1, "memory_gib": 2}


@pytest.mark.both_databases
def test_fifty_creations_at_once_keep_within_the_free_allowance(space):
    user = space.member("developer")
    with ThreadPoolExecutor(50) as pool:
        replies = list(pool.map(lambda n: user.send("POST", space.instances, space.body(f"b{n}")), range(50)))
    assert sorted(reply.status_code for reply in replies) == [201] * 3 + [409] * 47
    assert len(space.statuses()) == 3


@pytest.mark.both_databases
def test_fifty_creations_at_once_never_exceed_a_quota(hub, space):
    def most_held(done):
        with hub.database() as sql:
            query = (
                "SELECT count(*) FROM instances WHERE pool = 'lab' AND status IN ('starting', 'running', 'stopping')"
            )
            most = 0
            while not done:
                most = max(most, sql(query)[0][0])
                time.sleep(0.001)
            return most

    done = []
    with ThreadPoolExecutor(51) as pool:
        watching = pool.submit(most_held, done)
        try:
            created = list(pool.map(lambda n: space.create(f"b{n}", resources=quota()), range(50)))
            eventually(lambda: sorted(space.statuses().values()), ["queued"] * 47 + ["running"] * 3)
            assert sum(len(dashboards_of(one)) for one in created if one["status"] != "queued") == 3
            list(pool.map(lambda n: space.act("stop", f"b{n}"), range(50)))
            eventually(lambda: set(space.statuses().values()), {"stopped"})
        finally:
            done.append(True)
        assert watching.result() == 3


@pytest.mark.both_databases
def test_parallel_creations_of_one_name_succeed_once(space):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: space.hub.admin.send("POST", space.instances, space.body()), range(8))
    assert sorted(reply.status_code for reply in replies) == [201] + [409] * 7


def test_a_pool_rejects_unlisted_users_and_oversized_instances(space):
    assert "not on the allow-list" in space.refused(403, by=space.member("owner"), resources=quota())
    assert "would never fit" in space.refused(422, resources=quota(memory_gib=5))
    for priority in (0, 10, True):
        assert "priority" in space.refused(422, resources=quota(priority=priority))
    assert space.create(by=space.member("developer", "listed"), resources=quota())["resources"]["pool"] == "lab"


@pytest.mark.both_databases
def test_the_queue_goes_by_priority_and_then_age(space):
    space.run("holder", resources=quota(2))
    first = space.create("old", resources=quota(3, priority=5))
    assert first["status"] == "queued"
    assert first["reason"].endswith("needs 3 vCPUs and 1 GiB, with 1 vCPU and 3 GiB free.")
    space.create("small", resources=quota(1, priority=1))
    space.create("young", resources=quota(3, priority=5))
    space.create("urgent", resources=quota(3, priority=2))
    space.change("urgent", resources=quota(3, priority=9))
    eventually(lambda: space.state("small")["reason"][:21], "Number 4 in the queue")
    order = ["holder", "urgent", "old", "young", "small"]
    for index, name in enumerate(order[:-1]):
        space.act("stop", name)
        space.wait(order[index + 1], "running")
        assert [space.state(later)["status"] for later in order[index + 2 :]] == ["queued"] * (3 - index)


@pytest.mark.both_databases
def test_a_shrunken_pool_is_not_exceeded(hub, space):
    for name, priority in (("lesser", 1), ("greater", 9)):
        space.run(name, resources=quota(priority=priority))
    hub.reconfigure(CONFIG.replace("vcpus = 3, memory_gib = 4", "vcpus = 1, memory_gib = 4"))
    try:
        eventually(space.statuses, {"lesser": "queued", "greater": "running"})
    finally:
        hub.reconfigure(CONFIG)
    space.wait("lesser", "running")


def test_resources_change_only_while_stopped(space):
    space.run()
    assert "Stop it" in space.hub.admin.refused(409, "PATCH", f"{space.instances}/board", {"resources": PAID})
    space.act("stop")
    space.wait("board", "stopped")
    assert space.change(resources=PAID)["resources"]["price_per_hour"] == 3600


@pytest.mark.both_databases
def test_pay_as_you_go_is_metered_only_while_running_and_reminds(hub, space):
    assert "The admin offers: dear" in space.refused(422, resources={**PAID, "instance_type": "cheap"})
    assert "3600 EUR an hour" in space.run(resources=PAID)["reminder"]
    seen_running = time.time()
    assert space.change(auto_stop={"idle_seconds": 600})["reminder"] is None
    started = datetime.fromisoformat(space.state()["started_at"])
    time.sleep(1.5)
    at_least = time.time() - seen_running
    space.act("stop")
    at_most = time.time() - started.timestamp()
    time.sleep(1.2)
    hub.admin.do("DELETE", f"{space.instances}/board")
    report = hub.admin.get(f"{space.path}/usage", since="2000-01-01T00:00:00Z")
    assert at_least <= report["seconds"] <= at_most + 0.002
    assert report["cost"] == pytest.approx(report["seconds"], abs=0.001)
    assert [(line["instance"], line["plan"]) for line in report["items"]] == [("board", "dear")]
    window = {"since": started + timedelta(seconds=0.25), "until": started + timedelta(seconds=0.75)}
    assert hub.admin.get(f"{space.path}/usage", **{key: at.isoformat() for key, at in window.items()})["seconds"] == 0.5


def test_the_price_shown_is_the_one_billed_before_and_after_the_catalogue_changes(hub, space):
    def shown():
        resources = space.state()["resources"]
        return resources["price_per_hour"], resources["memory_gib"]

    space.run(resources=PAID)
    hub.reconfigure(CONFIG.replace("1, price_per_hour = 3600", "2, price_per_hour = 1234.5678"))
    try:
        space.change(resources=PAID)
        assert shown() == (3600, 1)
        space.act("stop")
        assert shown() == (1234.5678, 2)
        assert "1234.5678 EUR" in space.act("start")["reminder"]
    finally:
        hub.reconfigure(CONFIG)
    space.wait("board", "running")
    eventually(
        lambda: sorted(line["price_per_hour"] for line in hub.admin.get(f"{space.path}/usage")["items"])[0], 1234.5678
    )


def test_an_expired_stop_time_does_not_block_other_auto_stop_changes(hub, space):
    space.create()
    space.act("stop")
    space.wait("board", "stopped")
    with hub.database() as sql:
        sql("UPDATE instances SET stop_at = 1e9 WHERE name = 'board'")
    assert space.state()["auto_stop"]["at"] is None
    assert space.change(auto_stop={"at": "2001-09-09T01:46:40Z", "idle_seconds": 60})["auto_stop"]["idle_seconds"] == 60
    assert space.act("start")["stops_at"] is None
