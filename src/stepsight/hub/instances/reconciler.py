"""Moves the backend towards what the database wants, and writes down what it finds.

Each pass decides in one transaction and acts only after the commit. So wherever the hub dies, the next one finds
either a launch that it can give up for a new generation, or a board that nobody wants.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.orm import Session, selectinload

from stepsight.hub.backends.base import LONGEST_LOG, Key, Launch, Observation, Overseer, Site, Trouble, log_line
from stepsight.hub.backends.sources import Bucket
from stepsight.hub.config.schema import Config
from stepsight.hub.db import audit, clock
from stepsight.hub.db.lease import Lease
from stepsight.hub.db.tables import Instance, Job
from stepsight.hub.errors import HubError
from stepsight.hub.instances import admission, lifecycle, metering
from stepsight.hub.instances.mounts import sources_of
from stepsight.hub.observability import metrics
from stepsight.hub.state import Hub
from stepsight.hub.types import ACTIVE, WANTED
from stepsight.model.errors import StepsightError

TICK_S = 1.0
# Lets the wake-ups of a burst of requests share one pass.
SHORTEST_PAUSE_S = 0.02
# A pass holds the database's lock, and takes longer with more instances. Requests get the rest of the time.
PAUSE_PER_PASS = 4
STOPS_WITHIN_S = 10
MOST_CRASHES = 5
STEADY_AFTER_S = 300.0
LONGEST_START_S = 600
# How a backend begins to say what a launch is held up by.
WAITING = "Waiting for "

logger = logging.getLogger("stepsight")


@dataclass
class _Pass:
    session: Session
    now: float
    boards: dict[Key, Observation]
    troubles: dict[Site, Trouble]
    launches: list[Launch] = field(default_factory=list)
    keep: set[Key] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.alive = {key.instance_id for key, board in self.boards.items() if board.phase != "ended"}

    def trouble_of(self, instance: Instance) -> Trouble | None:
        return self.troubles.get(Site(instance.region, instance.workspace.name)) if self.troubles else None

    def is_blind_to(self, instance: Instance) -> bool:
        """Then a board that was not observed may be there all the same."""
        return bool((trouble := self.trouble_of(instance)) and trouble.blind)


class Reconciler:
    """Every replica has one. Those without the lease only wait for it."""

    def __init__(
        self,
        hub: Hub,
        lease: Lease,
        *,
        overseer: Overseer | None = None,
        on_gain: Callable[[], None] = lambda: None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        self._hub, self._lease, self._on_gain, self._on_loss = hub, lease, on_gain, on_loss
        self._overseer = overseer
        self._leading = self._stopping = False
        self._checked: Config | None = None
        self._last_seen: dict[Key, Observation] = {}
        self._thread = threading.Thread(target=self._loop, name="stepsight-reconcile", daemon=True)
        self.healthy = True

    def start(self) -> None:
        """The first pass is made here, so that no request is told that a dead hub's boards are running."""
        self.reconcile()
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._hub.changed.set()
        self._thread.join(STOPS_WITHIN_S)

    def _loop(self) -> None:
        while not self._stopping:
            self._hub.changed.wait(TICK_S)
            self._hub.changed.clear()
            began = time.monotonic()
            try:
                self.reconcile()
                if not self.healthy:
                    logger.info("Instances can be started and stopped again.")
                self.healthy = True
            except Exception as error:
                # A full disk, say. Boards keep running, and the next pass may succeed.
                if self.healthy:
                    is_bug = not isinstance(error, StepsightError)
                    logger.error("Instances cannot be started or stopped just now. %s", error, exc_info=is_bug)
                self.healthy = False
                metrics.reconcile_failures.inc()
            pause = min(max(SHORTEST_PAUSE_S, (time.monotonic() - began) * PAUSE_PER_PASS), TICK_S)
            time.sleep(pause if self._leading else TICK_S / 2)

    def reconcile(self) -> None:
        if not self._leading:
            if not self._lease.renew(taking=True):
                return
            if self._lease.rival:
                logger.info("This replica now reconciles, in place of %s.", self._lease.rival)
            self._on_gain()
            self._leading, self._checked, self._last_seen = True, None, {}
        with metrics.reconcile_seconds.time():
            self._leading = self._make_pass()
        if not self._leading:
            logger.warning("This replica was silent for too long, and %s now reconciles.", self._lease.rival)
            self._on_loss()

    def _make_pass(self) -> bool:
        """False if another replica has had the lease meanwhile, and so whatever this one knows is out of date."""
        backend, config = self._hub.backend, self._hub.config
        with self._lease.writing() as session:
            if session is None:
                return False
            # In this order: a site that is not blind by now stays so, and is wholly in what is observed next.
            troubles = self._overseer.attend(session, config) if self._overseer else {}
            boards = backend.observe()
            self._decide(work := _Pass(session, clock.now(), boards, troubles), config)
        self._checked, self._last_seen = config, boards
        acts = [partial(backend.stop, key) for key in boards.keys() - work.keep]
        for act in (*acts, *(partial(backend.start, launch) for launch in work.launches)):
            if not self._lease.held and not self._lease.renew():
                return False
            act()
        return True

    def _decide(self, work: _Pass, config: Config) -> None:
        session = work.session
        # A new config is checked against every mount.
        loading = [] if config is self._checked else [selectinload(Instance.mounts)]
        instances = session.scalars(select(Instance).where(Instance.status.in_(ACTIVE)).options(*loading)).all()
        running = {key.instance_id for key, board in work.boards.items() if board.phase == "running"}
        metering.extend(session, running, work.now)
        if config is not self._checked:
            self._apply_config(work, config, instances)
        for instance in instances:
            if is_blind := work.is_blind_to(instance):
                _tell_trouble(work, instance)
            elif instance.status in WANTED and instance.launched_at is not None:
                self._follow(work, instance)
            if (deadline := lifecycle.next_deadline(instance, use_is_known=not is_blind)) and deadline.at <= work.now:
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
                instance.status == "starting"
                and instance.id not in work.alive
                and (instance.retry_at or 0) <= work.now
                and not work.is_blind_to(instance)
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
        key = Key(instance.id, instance.generation)
        board, before = work.boards.get(key), self._last_seen.get(key)
        if board and board.log != (before.log if before else ""):
            instance.board_log = board.log
        if board is None:
            cause = "since its pod is gone" if self._overseer else "after the hub was restarted"
            lifecycle.relaunch(work.session, instance, f"Starting again {cause}.")
        elif board.phase == "ended":
            self._handle_end(work, instance, board)
        elif board.outdated:
            lifecycle.relaunch(work.session, instance, board.outdated)
        elif board.phase == "running":
            if instance.status == "starting":
                instance.status, instance.reason, instance.address = "running", None, board.address
                instance.started_at = instance.started_at or work.now
                metering.begin(work.session, instance, work.now)
            # Even setting a column to the value that it has makes the session look through the whole row.
            if instance.warning != board.reason:
                instance.warning = board.reason
            if board.active_at and before and board.active_at != before.active_at:
                instance.active_at = work.now  # The board's clock may be set differently.
            elif board.active_at and not before:
                instance.active_at = max(instance.active_at or 0, min(board.active_at, work.now))
            if instance.crashes and work.now - (instance.launched_at or 0) > STEADY_AFTER_S:
                instance.crashes = 0
        elif instance.status == "running":
            instance.warning = board.reason  # It answered the replica before, and has yet to answer this one.
        elif work.now - (instance.launched_at or 0) > LONGEST_START_S:
            _keep_log(instance, board.log)
            self._fail(work, instance, f"It did not start within {LONGEST_START_S // 60} minutes. {board.reason or ''}")
        else:
            _tell_wait(instance, board.reason)

    def _handle_end(self, work: _Pass, instance: Instance, board: Observation) -> None:
        _keep_log(instance, board.log)
        instance.crashes += not board.disrupted
        if board.disrupted:
            lifecycle.relaunch(work.session, instance, board.reason, retry_at=work.now + 1)
            _record(work, instance, "restart_instance")
        elif board.hopeless:
            self._fail(work, instance, str(board.reason))
        elif instance.crashes >= MOST_CRASHES:
            self._fail(work, instance, f"{board.reason} Gave up after {MOST_CRASHES} tries.")
        else:
            pause = 2 ** (instance.crashes - 1)
            reason = f"{board.reason} Trying again after {pause} s (try {instance.crashes + 1} of {MOST_CRASHES})."
            lifecycle.relaunch(work.session, instance, reason, retry_at=work.now + pause)
            _record(work, instance, "restart_instance")

    def _finish_stopping(self, work: _Pass, instance: Instance) -> None:
        trouble = work.trouble_of(instance)
        # Where we have no access we could wait for ever. A pod that is there goes once access is back.
        may_be_unseen = trouble and trouble.blind and not trouble.lasting and instance.generation > 0
        if instance.id in work.alive or may_be_unseen:
            instance.warning = (trouble and trouble.reason) or None
            return
        if board := work.boards.get(Key(instance.id, instance.generation)):
            _keep_log(instance, board.log)
        instance.status, instance.warning = "stopped", None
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
            pool=instance.pool,
            priority=instance.priority,
            security_group=(instance.network, str(instance.security_group)) if instance.network else None,
        )

    def _fail(self, work: _Pass, instance: Instance, reason: str) -> None:
        lifecycle.fail(work.session, instance, reason.strip())
        if not instance.log.endswith(f"{reason}\n"):
            _keep_log(instance, log_line(reason))
        _record(work, instance, "fail_instance")


def _tell_trouble(work: _Pass, instance: Instance) -> None:
    reason = (trouble := work.trouble_of(instance)) and trouble.reason
    if reason and instance.status == "starting":
        _tell_wait(instance, reason)
    elif reason and instance.status == "running":
        instance.warning = reason


def _tell_wait(instance: Instance, wait: str | None) -> None:
    """After the reason why it is starting again, which would otherwise be gone before anyone had read it."""
    instance.reason = f"{(instance.reason or '').partition(WAITING)[0].strip()} {wait or ''}".strip() or None


def _keep_log(instance: Instance, text: str) -> None:
    instance.log = (instance.log + text)[-LONGEST_LOG:]


def _record(work: _Pass, instance: Instance, action: str) -> None:
    audit.record(work.session, action, str(instance.name), workspace=instance.workspace, detail=instance.reason or "")
