"""The lease and the reconciler in this process, where a replica can be paused at a chosen instant."""

import time
from contextlib import ExitStack

import pytest
from sqlalchemy import select

from stepsight.hub.backends.base import Key, Observation
from stepsight.hub.config.environment import Secrets
from stepsight.hub.config.schema import Config
from stepsight.hub.db import clock, data_folder, lease
from stepsight.hub.db.database import fact
from stepsight.hub.db.lease import Lease
from stepsight.hub.db.tables import Instance, Usage, User, Workspace
from stepsight.hub.errors import DatabaseDownError
from stepsight.hub.instances import lifecycle
from stepsight.hub.instances.reconciler import Reconciler
from stepsight.hub.state import Hub

pytestmark = pytest.mark.both_databases


class LastingBackend:
    """Its boards outlive a replica, as pods do."""

    def __init__(self):
        self.limits, self.boards, self.started, self.during_next_start = [], {}, [], int

    def start(self, launch):
        self.boards[launch.key] = Observation("running", address="http://board.test")
        self.started.append(launch.key)
        during, self.during_next_start = self.during_next_start, int
        during()

    def stop(self, key):
        self.boards.pop(key, None)

    def observe(self):
        return dict(self.boards)


class Team:
    def __init__(self, folder, database, vault, monkeypatch):
        self.database, self.backend, self._monkeypatch = database, LastingBackend(), monkeypatch
        self.leases = [Lease(database, name) for name in "ab"]
        self.first, self.second = (
            Reconciler(Hub(Config(), folder, database, vault, self.backend), one) for one in self.leases
        )
        with database.write() as session:
            shared = {"workspace": Workspace(name="w"), "owner": User(name="u"), "visibility": "private"}
            shared |= {"region": "local", "resource_type": "free", "millicpus": 1000, "memory_mib": 1024}
            session.add_all(Instance(id=name, name=name, status="starting", **shared) for name in "xy")

    def outlast_the_lease(self):
        with self.database.write() as session:
            fact(session, lease.NAME).until = clock.now() - 1
        steady = time.monotonic
        self._monkeypatch.setattr(lease, "time", type("", (), {"monotonic": lambda: steady() + lease.LASTS_S}))

    def take_over(self):
        self.outlast_the_lease()
        self.second.reconcile()

    def read(self, *columns):
        with self.database.read() as session:
            return sorted(map(tuple, session.execute(select(*columns))))


@pytest.fixture
def team(tmp_path, new_database, monkeypatch):
    with ExitStack() as stack:
        opened = stack.enter_context(data_folder.opened(tmp_path, Secrets(*new_database().values())))
        yield Team(tmp_path, *opened, monkeypatch)


def test_only_the_holder_acts_and_a_takeover_keeps_lasting_boards_and_their_bill(team):
    team.first.reconcile()
    team.backend.boards[Key("unwanted", 1)] = Observation("running")
    team.second.reconcile()
    assert len(team.backend.boards) == 3
    team.first.reconcile()
    before = team.read(Usage.id, Usage.until)
    team.take_over()
    assert [one.held for one in team.leases] == [False, True]
    assert sorted(team.backend.started) == sorted(team.backend.boards) == [("x", 1), ("y", 1)]
    for (old, old_end), (new, new_end) in zip(before, team.read(Usage.id, Usage.until), strict=True):
        assert (old, old_end < new_end) == (new, True)


def test_a_leader_paused_between_two_launches_makes_no_more(team):
    team.backend.during_next_start = team.take_over
    team.first.reconcile()
    team.second.reconcile()
    team.second.reconcile()
    assert sorted(key.instance_id for key in team.backend.started) == ["x", "y"]
    assert team.read(Instance.status) == [("running",)] * 2


def test_a_lease_that_another_had_meanwhile_counts_as_lost_even_if_it_is_free_again(team):
    team.first.reconcile()
    team.take_over()
    team.leases[1].release()
    assert [team.leases[0].renew(taking=taking) for taking in (False, True)] == [False, True]


def test_a_slow_leader_whom_nobody_replaced_goes_on(team):
    team.backend.during_next_start = team.outlast_the_lease
    team.first.reconcile()
    assert sorted(team.backend.started) == [("x", 1), ("y", 1)]


def test_after_an_outage_the_holder_goes_first(team, monkeypatch):
    team.first.reconcile()
    team.outlast_the_lease()
    with pytest.raises(DatabaseDownError), team.leases[1].writing():
        raise DatabaseDownError
    monkeypatch.setattr(lease, "HOLDERS_HEAD_START_S", 3600)
    assert [one.renew(taking=True) for one in reversed(team.leases)] == [False, True]


def test_a_stop_bills_no_time_in_which_nobody_saw_the_board(team):
    team.first.reconcile()
    team.first.reconcile()
    with team.database.write() as session:
        for usage in session.scalars(select(Usage)):
            usage.since, usage.until = 100, 200
        lifecycle.stop(session, session.get(Instance, "x"))
    assert team.read(Usage.until) == [(200,)] * 2
