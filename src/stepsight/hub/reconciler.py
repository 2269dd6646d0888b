"""Moves the backend towards what the database wants, and writes down what it finds.

Each pass decides in one transaction and acts only after the commit. So wherever the hub dies, the next one finds
either a launch that it can give up for a new generation, or a board that nobody wants.
"""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from stepsight.hub import admission, audit, lifecycle, metering
from stepsight.hub.backends.base import LONGEST_LOG, Key, Launch, Observation, log_line
from stepsight.hub.config import Config
from stepsight.hub.database import locked
from stepsight.hub.errors import HubError
from stepsight.hub.mounts import sources_of
from stepsight.hub.sources import Bucket
from stepsight.hub.state import Hub
from stepsight.hub.tables import Instance, Job
from stepsight.hub.words import ACTIVE, WANTED

TICK_S = 1.0
# Lets the wake-ups of a burst of requests share one pass.
SHORTEST_PAUSE_S = 0.02
LEASE_S = 15.0
MOST_CRASHES = 5
STEADY_AFTER_S = 300.0
LONGEST_START_S = 600

logger = logging.getLogger("stepsight")


@dataclass
class _Pass:
    session: Session
    now: float
    boards: dict[Key, Observation]
    launches: list[Launch] = field(default_factory=list)
    keep: set[Key] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.alive = {key.instance_id for key, board in self.boards.items() if board.phase != "ended"}


class Reconciler:
    def __init__(self, hub: Hub, holder: str) -> None:
        """`holder` names the lease's owner. Hubs that could run at the same time must not share one."""
        self._hub, self._holder = hub, holder
        self._checked: Config | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._loop, name="stepsight-reconcile", daemon=True)
        self.healthy = True

    def start(self) -> None:
        """The first pass is made here, so that no request is told that a dead hub's boards are running."""
        self.reconcile()
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._hub.changed.set()
        self._thread.join()

    def _loop(self) -> None:
        while not self._stopping:
            self._hub.changed.wait(TICK_S)
            self._hub.changed.clear()
            try:
                self.reconcile()
                self.healthy = True
            except Exception:
                # A full disk, say. Boards keep running, and the next pass may succeed.
                if self.healthy:
                    logger.exception("Instances cannot be started or stopped just now")
                self.healthy = False
            time.sleep(SHORTEST_PAUSE_S)

    def reconcile(self) -> None:
        backend, config = self._hub.backend, self._hub.config
        boards = backend.observe()
        with self._hub.database.write() as session:
            work = _Pass(session, time.time(), boards)
            if not self._hold_lease(work):
                return
            self._decide(work, config)
        self._checked = config
        for key in boards.keys() - work.keep:
            backend.stop(key)
        for launch in work.launches:
            backend.start(launch)

    def _hold_lease(self, work: _Pass) -> bool:
        lease = locked(work.session, "reconciler")
        left = (lease.until or 0) - work.now
        if lease.value != self._holder and left > 0:
            return False
        if left < LEASE_S / 2:
            lease.value, lease.until = self._holder, work.now + LEASE_S
        return True

    def _decide(self, work: _Pass, config: Config) -> None:
        session = work.session
        instances = session.scalars(select(Instance).where(Instance.status.in_(ACTIVE))).all()
        running = {key.instance_id for key, board in work.boards.items() if board.phase == "running"}
        metering.extend(session, running, work.now)
        if config is not self._checked:
            self._apply_config(work, config, instances)
        for instance in instances:
            if instance.status in WANTED and instance.launched_at is not None:
                self._follow(work, instance)
            if (deadline := lifecycle.next_deadline(instance)) and deadline.at <= work.now:
                lifecycle.stop(session, instance, deadline.reason)
                _record(work, instance, "auto_stop")
                if instance.stop_at is not None and instance.stop_at <= work.now:
                    instance.stop_at = None
            if instance.status == "stopping":
                self._finish_stopping(work, instance)
        waiting = {instance.pool for instance in instances if instance.status == "queued"}
        for pool in (pool for pool in config.pools if pool.name in waiting):
            admission.advance_queue(session, pool)
        for instance in instances:
            if instance.status in WANTED and instance.launched_at is not None:
                work.keep.add(Key(instance.id, instance.generation))
            elif (
                instance.status == "starting" and instance.id not in work.alive and (instance.retry_at or 0) <= work.now
            ):
                self._launch(work, instance)
        session.execute(update(Job).where(Job.state == "running", Job.lost_at < work.now).values(state="lost"))

    def _apply_config(self, work: _Pass, config: Config, instances: Sequence[Instance]) -> None:
        """Hold what is already admitted to settings that may have become stricter."""
        for instance in instances:
            launch = self._plan(work, instance) if instance.status != "stopping" else None
            has_rules = launch and any(
                isinstance(source, Bucket) and source.security_group for source in launch.sources
            )
            before = self._checked
            if (
                before
                and instance.status in WANTED
                and (
                    (has_rules and before.networks != config.networks)
                    or not set(before.mount_roots) <= set(config.mount_roots)
                )
            ):
                # Only a launch looks at addresses and folders.
                lifecycle.relaunch(work.session, instance, "Restarting to take up the admin's new settings.")
        for pool in config.pools:
            for instance in admission.overflow(work.session, pool):
                lifecycle.relaunch(work.session, instance, None)
                instance.status, instance.started_at = "queued", None

    def _follow(self, work: _Pass, instance: Instance) -> None:
        board = work.boards.get(Key(instance.id, instance.generation))
        if board is None:
            lifecycle.relaunch(work.session, instance, "Starting again after the hub was restarted.")
        elif board.phase == "ended":
            self._handle_end(work, instance, board)
        elif board.outdated:
            lifecycle.relaunch(work.session, instance, "Restarting, since a mounted folder was replaced.")
        elif board.phase == "running":
            if instance.status == "starting":
                instance.status, instance.reason, instance.address = "running", None, board.address
                instance.started_at = instance.started_at or work.now
                metering.begin(work.session, instance, work.now)
            instance.warning = board.reason
            if board.active_at and board.active_at > (instance.active_at or 0):
                instance.active_at = min(board.active_at, work.now)
            if work.now - (instance.launched_at or 0) > STEADY_AFTER_S:
                instance.crashes = 0
        elif work.now - (instance.launched_at or 0) > LONGEST_START_S:
            _keep_log(instance, board.log)
            self._fail(work, instance, f"It did not start within {LONGEST_START_S // 60} minutes. {board.reason or ''}")

    def _handle_end(self, work: _Pass, instance: Instance, board: Observation) -> None:
        _keep_log(instance, board.log)
        instance.crashes += 1
        if board.hopeless:
            self._fail(work, instance, str(board.reason))
        elif instance.crashes >= MOST_CRASHES:
            self._fail(work, instance, f"{board.reason} Gave up after {MOST_CRASHES} tries.")
        else:
            pause = 2 ** (instance.crashes - 1)
            reason = f"{board.reason} Trying again after {pause} s (try {instance.crashes + 1} of {MOST_CRASHES})."
            lifecycle.relaunch(work.session, instance, reason, retry_at=work.now + pause)
            _record(work, instance, "restart_instance")

    def _finish_stopping(self, work: _Pass, instance: Instance) -> None:
        if instance.id in work.alive:
            return
        if board := work.boards.get(Key(instance.id, instance.generation)):
            _keep_log(instance, board.log)
        instance.status = "stopped"
        if instance.name is None:
            work.session.delete(instance)

    def _launch(self, work: _Pass, instance: Instance) -> None:
        if launch := self._plan(work, instance):
            instance.generation, instance.launched_at = launch.key.generation, work.now
            work.launches.append(launch)

    def _plan(self, work: _Pass, instance: Instance) -> Launch | None:
        """The next generation, unless the config no longer allows the instance, which then fails."""
        hub, key = self._hub, Key(instance.id, instance.generation + 1)
        try:
            admission.check_entitlement(hub.config, instance, instance.owner)
            sources = sources_of(hub, instance, instance.workspace.name)
        except HubError as error:
            self._fail(work, instance, str(error))
            return None
        return Launch(
            key=key,
            workspace=instance.workspace.name,
            name=str(instance.name),
            region=instance.region,
            size=instance.size,
            sources=sources,
            secret=hub.vault.board_secret(*key),
        )

    def _fail(self, work: _Pass, instance: Instance, reason: str) -> None:
        lifecycle.fail(work.session, instance, reason.strip())
        if not instance.log.endswith(f"{reason}\n"):
            _keep_log(instance, log_line(reason))
        _record(work, instance, "fail_instance")


def _keep_log(instance: Instance, text: str) -> None:
    instance.log = (instance.log + text)[-LONGEST_LOG:]


def _record(work: _Pass, instance: Instance, action: str) -> None:
    audit.record(work.session, action, str(instance.name), workspace=instance.workspace, detail=instance.reason or "")
