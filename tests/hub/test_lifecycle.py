"""What every backend must do. These tests run here on processes, and in test_kubernetes_lifecycle.py on pods."""

import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from board.launching import eventually
from hub.hubs import dashboards_of, processes_of
from runs.events import scalars, write

pytestmark = pytest.mark.both_databases


def soon(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def skip_wait(hub, instance, *, until):
    """Checks that the next try is due no sooner than `until`, and makes it due now."""
    with hub.database() as sql:
        [(due,)] = sql("SELECT retry_at FROM instances WHERE id = :id", id=instance["id"])
        assert due >= until
        sql("UPDATE instances SET retry_at = 0 WHERE id = :id", id=instance["id"])


def test_create_stop_start_and_delete(hub, space):
    created = space.create(resources={"type": "free"})
    assert (created["status"], created["running_seconds"], created["url"]) == ("starting", 0, f"/w/{space.name}/board/")
    space.wait("board", "running")
    assert space.steps() == list(range(10))
    (first,) = dashboards_of(created)
    eventually(lambda: space.state()["running_seconds"] >= 2, True)
    assert space.act("start")["running_seconds"] >= 2
    assert dashboards_of(created) == [first]

    space.act("stop")
    assert space.wait("board", "stopped")["running_seconds"] == 0
    assert processes_of(created) == []
    assert space.act("stop")["status"] == "stopped"
    assert hub.admin.send("GET", f"{created['url']}data/runs").status_code == 503

    asked = time.time()
    space.act("start")
    assert space.wait("board", "running")["running_seconds"] <= time.time() - asked
    assert "board" in hub.admin.refused(409, "DELETE", space.path)
    hub.admin.do("DELETE", f"{space.instances}/board")
    hub.admin.refused(404, "GET", f"{space.instances}/board")
    assert space.create()["id"] != created["id"]
    eventually(lambda: processes_of(created), [])


def test_a_workspace_can_be_deleted_right_after_its_last_instance(hub, space):
    instance = space.run()
    space.clear()
    hub.admin.do("DELETE", space.path)
    eventually(lambda: processes_of(instance), [])
    assert space.name in {line["workspace"] for line in hub.admin.get("usage")["items"]}
    hub.admin.do("POST", "workspaces", {"name": space.name})
    assert hub.admin.get(f"{space.path}/datasets")["total"] == space.seconds_billed() == 0


def test_rapid_stops_and_starts_leave_one_dashboard(space):
    instance = space.create()
    for pause in (0, 0.01, 0.03, 0.05, 0.1, 0.2, 0):
        space.act("stop")
        space.act("start")
        time.sleep(pause)
        assert len(dashboards_of(instance)) <= 1
    space.wait("board", "running")
    assert len(dashboards_of(instance)) == 1
    assert space.runs() == ["train"]


def test_changing_the_description_or_visibility_does_not_restart_the_dashboard(space):
    instance = space.run()
    before = dashboards_of(instance)
    changed = space.change(description="<b>note</b>", visibility="workspace", mounts=space.body()["mounts"])
    assert (changed["status"], changed["description"], changed["visibility"]) == ("running", "<b>note</b>", "workspace")
    assert dashboards_of(instance) == before
    space.hub.admin.refused(
        422, "PATCH", f"{space.instances}/board", {"description": "lost", "auto_stop": {"at": soon(-1)}}
    )
    assert space.state()["description"] == "<b>note</b>"


def test_a_dataset_that_is_deleted_and_written_anew_is_followed(space):
    instance = space.run()

    def runs():
        return space.hub.admin.send("GET", f"{instance['url']}data/runs").text

    assert runs() == '["train"]'
    shutil.rmtree(space.folder)
    eventually(runs, "[]")
    write(space.folder / "exp/again", scalars(range(2)))
    eventually(runs, '["again"]')


def test_a_crashed_dashboard_restarts_with_growing_pauses_and_then_fails(space):
    instance = space.run()
    for tries, pause in ((2, 1), (3, 2), (4, 4), (5, 8)):
        dashboard, killed = dashboards_of(instance)[0], time.time()
        dashboard.kill()
        assert space.wait("board", "starting")["reason"] == (
            f"It was killed by signal 9. Trying again after {pause} s (try {tries} of 5)."
        )
        if pause > 1:
            skip_wait(space.hub, instance, until=killed + pause)
        assert space.wait("board", "running")["started_at"] == instance["started_at"]
        assert pause > 1 or time.time() - killed >= pause
    dashboards_of(instance)[0].kill()
    assert space.wait("board", "failed")["reason"] == "It was killed by signal 9. Gave up after 5 tries."
    log = space.hub.admin.get(f"{space.instances}/board/logs")["text"]
    assert log.count("hub: Running.\n") == log.count("hub: It was killed by signal 9.\n") == 5
    assert space.seconds_billed() < time.time() - datetime.fromisoformat(instance["started_at"]).timestamp() - 1
    space.act("start")
    assert space.wait("board", "running")["reason"] is None


def test_auto_stop_at_a_time_and_after_a_duration(space):
    assert "already passed" in space.refused(422, auto_stop={"at": soon(-5)})
    assert "timezone" in space.refused(422, auto_stop={"at": "2999-01-01T00:00:00"})
    space.create("timed", auto_stop={"at": (at := soon(2))})
    space.create("brief", auto_stop={"after_seconds": 2})
    timed = space.wait("timed", "stopped")
    assert datetime.now(UTC) >= datetime.fromisoformat(at)
    assert (timed["reason"], timed["auto_stop"]["at"]) == ("Auto-stopped at the time set.", None)
    assert space.wait("brief", "stopped")["reason"] == "Auto-stopped after running for 2 seconds."
    for name in ("timed", "brief"):
        space.act("start", name)
    again = space.wait("brief", "running")
    assert datetime.fromisoformat(again["stops_at"]) - datetime.fromisoformat(again["started_at"]) == timedelta(
        seconds=2
    )
    space.wait("brief", "stopped")
    assert space.wait("timed", "running")["stops_at"] is None


def test_user_activity_resets_the_idle_timer_and_polling_does_not(hub, space):
    for name in ("used", "forgotten"):
        space.run(name)
    for name in ("used", "forgotten"):
        space.change(name, auto_stop={"idle_seconds": 4})

    def both_tabs():
        hub.admin.send("POST", f"/w/{space.name}/used/_api/activity")
        for path in ("", "_api/news", "data/runs"):
            hub.admin.send("GET", f"/w/{space.name}/forgotten/{path}")
        return space.statuses()

    eventually(both_tabs, {"used": "running", "forgotten": "stopped"})
    with hub.database() as sql:
        # Skips the idle time. Repeated, because a last report of activity may still be on its way.
        backdate = "UPDATE instances SET started_at = started_at - 4, active_at = active_at - 4 WHERE name = 'used'"
        eventually(lambda: sql(backdate) or space.state("used")["status"] != "running", True)
    assert space.wait("used", "stopped")["reason"] == "Auto-stopped after being idle for 4 seconds."
    assert hub.admin.get(f"{space.path}/audit", action="auto_stop")["total"] == 2


def test_the_list_filters_and_pages(hub, space):
    other = space.member("developer")
    for name in ("a_1", "ab1", "b2", "B3", "c4"):
        space.create(name, by=other if name == "c4" else None)
        space.act("stop", name)
    space.run("paid", resources={"type": "pay_as_you_go", "instance_type": "small"})

    def names(**query):
        return [item["name"] for item in hub.admin.get(space.instances, **query)["items"]]

    assert names(page_size=4) + names(page_size=4, page=2) == ["paid", "c4", "B3", "b2", "ab1", "a_1"]
    assert hub.admin.get(space.instances, page=9)["total"] == 6
    assert names(search="a_") == ["a_1"]
    assert names(search="%") == names(dataset="absent") == names(owner="' OR 1=1 --") == []
    assert names(search="b") == ["B3", "b2", "ab1"]
    assert names(owner=other.name) == ["c4"]
    assert names(status="running") == names(resources="pay_as_you_go") == ["paid"]
