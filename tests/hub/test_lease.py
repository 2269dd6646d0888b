"""The lease and the reconciler in this process, where a replica can be paused at a chosen instant."""

import time
from contextlib import ExitStack

import pytest
from sqlalchemy import select

from stepsight.hub.backends.base import DashboardKey, Observation
from stepsight.hub.config.environment import Secrets
from stepsight.hub.config.schema import Config
from stepsight.hub.db import clock, data_folder, lease
from stepsight.hub.db.database import key_value_row
from stepsight.hub.db.lease import Lease
from stepsight.hub.db.tables import Instance, Usage, User, Workspace
from stepsight.hub.errors import DatabaseDownError
from stepsight.hub.instances import lifecycle
from stepsight.hub.instances.reconciler import Reconciler
from stepsight.hub.state import Hub

pytestmark = pytest.mark.both_databases


class PersistentFakeBackend:
    """A backend whose dashboards outlive a replica, as pods do."""

    def __init__(self):
        self.limits, self.dashboards, self.started, self.during_next_start = [], {}, [], int

    def start(self, launch):
        self.dashboards[launch.key] = Observation("running", address="http://board.test")
        self.started.append(launch.key)
        during, self.during_next_start = self.during_next_start, int
        during()

    def stop(self, key):
        self.dashboards.pop(key, None)

    def observe(self):
        return dict(self.dashboards)


class ReplicaPair:
    def __init__(self, folder, database, vault, monkeypatch):
        self.database, self.backend, self._monkeypatch = database, PersistentFakeBackend(), monkeypatch
        self.leases = [Lease(database, name) for name in "ab"]
        self.first, self.second = (
            Reconciler(Hub(Config(), folder, database, vault, self.backend), one) for one in self.leases
        )
        with database.write() as session:
            shared = {"workspace": Workspace(name="w"), "owner": User(name="u"), "visibility": "private"}
            shared |= {"region": "local", "resource_type": "free", "millicpus": 1000, "memory_mib": 1024}
            session.add_all(Instance(id=name, name=name, status="starting", **shared) for name in "xy")

    def expire_lease(self):
        with self.database.write() as session:
            key_value_row(session, lease.NAME).until = clock.now() - 1
        steady = time.monotonic
        self._monkeypatch.setattr(lease, "time", type("", (), {"monotonic": lambda: steady() + lease.DURATION_S}))

    def take_over(self):
        self.expire_lease()
        self.second.reconcile()

    def read(self, *columns):
        with self.database.read() as session:
            return sorted(map(tuple, session.execute(select(*columns))))


@pytest.fixture
def replicas(tmp_path, new_database, monkeypatch):
    with ExitStack() as stack:
        opened = stack.enter_context(data_folder.opened(tmp_path, Secrets(*new_database().values())))
        yield ReplicaPair(tmp_path, *opened, monkeypatch)


def test_only_the_holder_acts_and_a_takeover_keeps_dashboards_and_billing(replicas):
    replicas.first.reconcile()
    replicas.backend.dashboards[DashboardKey("unwanted", 1)] = Observation("running")
    replicas.second.reconcile()
    assert len(replicas.backend.dashboards) == 3
    replicas.first.reconcile()
    before = replicas.read(Usage.id, Usage.until)
    replicas.take_over()
    assert [one.held for one in replicas.leases] == [False, True]
    assert sorted(replicas.backend.started) == sorted(replicas.backend.dashboards) == [("x", 1), ("y", 1)]
    for (old, old_end), (new, new_end) in zip(before, replicas.read(Usage.id, Usage.until), strict=True):
        assert (old, old_end < new_end) == (new, True)


def test_a_leader_paused_between_two_launches_makes_no_more(replicas):
    replicas.backend.during_next_start = replicas.take_over
    replicas.first.reconcile()
    replicas.second.reconcile()
    replicas.second.reconcile()
    assert sorted(key.instance_id for key in replicas.backend.started) == ["x", "y"]
    assert replicas.read(Instance.status) == [("running",)] * 2


def test_a_lease_taken_by_another_replica_stays_lost_after_its_release(replicas):
    replicas.first.reconcile()
    replicas.take_over()
    replicas.leases[1].release()
    assert [replicas.leases[0].renew(taking=taking) for taking in (False, True)] == [False, True]


def test_a_slow_leader_that_was_not_replaced_continues(replicas):
    replicas.backend.during_next_start = replicas.expire_lease
    replicas.first.reconcile()
    assert sorted(replicas.backend.started) == [("x", 1), ("y", 1)]


def test_after_an_outage_the_holder_goes_first(replicas, monkeypatch):
    replicas.first.reconcile()
    replicas.expire_lease()
    with pytest.raises(DatabaseDownError), replicas.leases[1].writing():
        raise DatabaseDownError
    monkeypatch.setattr(lease, "HOLDERS_HEAD_START_S", 3600)
    assert [one.renew(taking=True) for one in reversed(replicas.leases)] == [False, True]


def test_a_stop_bills_no_time_in_which_nobody_saw_the_dashboard(replicas):
    replicas.first.reconcile()
    replicas.first.reconcile()
    with replicas.database.write() as session:
        for usage in session.scalars(select(Usage)):
            usage.since, usage.until = 100, 200
        lifecycle.stop(session, session.get(Instance, "x"))
    assert replicas.read(Usage.until) == [(200,)] * 2
