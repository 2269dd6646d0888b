"""The hub is killed, and another takes its place."""

import contextlib
import random
import threading
import time
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from board.launching import eventually
from hub.hubs import SampleWorkspace, dashboards_of, processes_of, running_hub

PAID = {"type": "pay_as_you_go", "instance_type": "small"}


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_dashboards_exit_and_restart_with_the_hub_and_the_gap_is_not_billed(own_hub, sandbox):
    hub = own_hub(f'local.sandbox = "{sandbox}"')
    space = SampleWorkspace(hub)
    instance = space.run(resources=PAID)
    started = datetime.fromisoformat(instance["started_at"]).timestamp()
    eventually(lambda: space.seconds_billed() > 1, True)
    billed = space.seconds_billed()
    dashboards_of(instance)[0].suspend()  # Even a suspended dashboard must exit.
    hub.kill()
    killed = time.time()
    eventually(lambda: processes_of(instance), [])
    time.sleep(1)
    restarted = time.time()
    hub.start()
    assert space.wait("board", "running")["started_at"] == instance["started_at"]
    assert space.steps() == list(range(10))
    assert len(dashboards_of(instance)) == 1
    assert billed <= space.seconds_billed() <= (killed - started) + (time.time() - restarted)
    hub.stop()
    assert processes_of(instance) == []


def test_deadlines_that_passed_meanwhile_are_honoured_without_a_launch(own_hub):
    hub = own_hub()
    space = SampleWorkspace(hub)
    for name in ("at", "after", "idle", "stays"):
        space.create(name)
    eventually(lambda: set(space.statuses().values()), {"running"})
    space.change("at", auto_stop={"at": (datetime.now(UTC) + timedelta(seconds=50)).isoformat()})
    space.change("after", auto_stop={"after_seconds": space.state("after")["running_seconds"] + 50})
    space.change("idle", auto_stop={"idle_seconds": 50})
    hub.kill()
    with hub.database() as sql:  # As if the hub had been down for a minute.
        sql("UPDATE instances SET stop_at = stop_at - 60, started_at = started_at - 60, active_at = active_at - 60")
    hub.start()
    for name in ("at", "after", "idle"):
        state = space.state(name)
        assert (state["status"], state["reason"][:12], processes_of(state)) == ("stopped", "Auto-stopped", [])
    space.wait("stays", "running")


def test_repeated_kills_during_starts_and_stops_lose_nothing(own_hub):
    hub = own_hub('pools = [{ name = "lab", vcpus = 2, memory_gib = 8, users = ["admin"] }]')
    space, chance = SampleWorkspace(hub), random.Random(7)
    # Whether each instance should be on, or None if the last request for it went unanswered.
    wanted: dict[str, bool | None] = {}
    known = {}

    def keep_busy():
        with contextlib.suppress(httpx.TransportError):
            while True:
                name, turn_on = f"b{chance.randrange(5)}", chance.random() < 0.6
                wanted[name] = None
                if name not in space.statuses():
                    known[name], turn_on = space.create(name, resources={"type": "quota", "pool": "lab"}), True
                else:
                    known[name] = space.act("start" if turn_on else "stop", name)
                wanted[name] = turn_on
                time.sleep(chance.choice((0, 0.01, 0.05, 0.2)))

    for _ in range(6):
        (worker := threading.Thread(target=keep_busy)).start()
        time.sleep(chance.uniform(0.05, 1.2))
        hub.kill()
        worker.join()
        hub.start()
        statuses = space.statuses()
        assert known.keys() <= statuses.keys()
        for name, is_on in wanted.items():
            if is_on is not None:
                assert statuses[name] in (("queued", "starting", "running") if is_on else ("stopped",)), name
        assert sum(status in ("starting", "running", "stopping") for status in statuses.values()) <= 2
        assert all(len(dashboards_of(instance)) <= 1 for instance in known.values())
    eventually(lambda: set(space.statuses().values()) <= {"running", "queued", "stopped"}, True)
    assert len(known) >= 3
    for name, status in space.statuses().items():
        instance = space.state(name)
        assert len(dashboards_of(instance)) == bool(processes_of(instance)) == (status == "running")
        assert status != "running" or space.runs(name) == ["train"]


def test_a_backup_of_a_running_hub_restores_everything(own_hub, tmp_path, minio):
    config = f'endpoints = [{{ url = "{minio.endpoint}" }}]'
    hub = own_hub(config)
    space = SampleWorkspace(hub)
    keys = {"access_key_id": minio.key, "secret_access_key": minio.secret}
    space.run(mounts=[{"type": "object_store", "uri": "s3://logs", "credentials": keys}])
    assert "Another hub is already serving" in hub.command("serve", "--data-dir", hub.data, "--port=0").stderr
    assert space.state()["status"] == "running"
    target = tmp_path / "restored/data"
    assert hub.command("backup", "--data-dir", hub.data, target).returncode == 0
    assert "exists" in hub.command("backup", "--data-dir", hub.data, target).stderr
    assert (target / "hub.toml").read_text() == config
    hub.stop()
    with running_hub(target.parent, config) as space.hub:
        space.wait("board", "running")

    (target / "secret.key").unlink()
    keyless = hub.command("serve", "--data-dir", target, "--port=0", STEPSIGHT_HUB_DATABASE_URL="")
    assert (keyless.returncode, "restore it from the same backup" in keyless.stderr) == (2, True)
    assert not (target / "secret.key").exists()
