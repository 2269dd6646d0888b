"""One workspace in one cluster: its boards, its Jobs and its policies, for as long as this replica reconciles."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod

from stepsight.hub.backends.base import Key, Launch, Trouble
from stepsight.hub.backends.kubernetes.api import CallError
from stepsight.hub.backends.kubernetes.informer import Mirror
from stepsight.hub.backends.kubernetes.jobs import Jobs, describe_job
from stepsight.hub.backends.kubernetes.names import key_of
from stepsight.hub.backends.kubernetes.namespace_client import Place
from stepsight.hub.backends.kubernetes.pod_controller import PodBoard
from stepsight.hub.backends.protocol import STATUS_WITHIN_S

TEND_EVERY_S, TEND_AFTER_FAILURE_S = 1, 15

logger = logging.getLogger("stepsight")


class Namespace:
    """Its public methods and attributes are for the reconciler's thread."""

    def __init__(self, place: Place, loop: asyncio.AbstractEventLoop) -> None:
        self.place, self._loop = place, loop
        self.boards: dict[Key, PodBoard] = {}
        self.jobs: Jobs | None = None
        """By uid, once they have been listed. Replaced whole."""
        self.surveyed = False
        """Whether every pod that was there has been looked at. It never turns false again."""
        self.retired = self.cleared = False
        """Whether its workspace was deleted, and whether nothing of ours is left since."""
        self.pods = Mirror(Pod, place.namespace, place.commons.owner.selector, self._take_pods, self._take_pod)
        self._jobs = Mirror(Job, place.namespace, None, self._take_jobs, self._take_job)
        self._present: dict[Key, Pod] = {}
        self._listed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._life = asyncio.run_coroutine_threadsafe(self._live(), loop)

    @property
    def trouble(self) -> Trouble | None:
        if error := self.pods.error:
            return Trouble(self.place.api.explain(error, self.place.namespace), not self.surveyed, self.pods.is_refused)
        return None if self.surveyed else Trouble("", blind=True, lasting=False)

    def start(self, launch: Launch) -> None:
        board = PodBoard(launch.key, self.place, launch)
        if self.boards.setdefault(launch.key, board) is board:
            self._loop.call_soon_threadsafe(lambda: self._spawn(board.live()))

    def stop(self, key: Key) -> None:
        if self.boards[key].seen.phase != "ended":
            self._loop.call_soon_threadsafe(self.boards[key].stop)
        else:
            del self.boards[key]
            self._loop.call_soon_threadsafe(self._take_late_pod, key)

    def leave(self) -> None:
        """The pods go on running."""
        self._life.cancel()

    async def _live(self) -> None:
        client = self.place.api.new_client()
        try:
            self._spawn(self.pods.run(client))
            await self._listed.wait()
            self._spawn(self._jobs.run(client))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * STATUS_WITHIN_S):
                    for board in list(self.boards.values()):
                        await board.looked_at.wait()
            self.surveyed = True
            self.place.commons.wake()
            await self._tend()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await client.close()

    async def _tend(self) -> None:
        """Policies follow the config, and go after the last board of a deleted workspace."""
        while True:
            try:
                if self.retired and not self.boards:
                    self.place.policies = []
                    await self.place.apply_policies()
                    self.cleared = True
                    return
                await self.place.apply_policies(if_any=not self.boards)
            except CallError as error:
                if not error.is_outage:
                    logger.warning("Cannot update the policies of the namespace %s: %s", self.place.namespace, error)
                await asyncio.sleep(TEND_AFTER_FAILURE_S)
            await asyncio.sleep(TEND_EVERY_S)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _take_pods(self, pods: list[Pod], listed_at: float) -> None:
        self._present = {}
        for pod in pods:
            self._take_pod(pod, False)
        for key, board in self.boards.copy().items():
            if key not in self._present:
                board.notice_absence(listed_at)
        self._listed.set()

    def _take_pod(self, pod: Pod, gone: bool) -> None:
        if not pod.metadata or (key := key_of(pod.metadata)) is None:
            return
        if gone:
            self._present.pop(key, None)
        else:
            self._present[key] = pod
        # With no grace period left, only someone's finalizer keeps it.
        if key not in self.boards and not gone and pod.metadata.deletionGracePeriodSeconds != 0:
            found = PodBoard(key, self.place, None)
            if self.boards.setdefault(key, found) is found:
                self._spawn(found.live())
        if board := self.boards.get(key):
            board.notice(pod, gone)

    def _take_late_pod(self, key: Key) -> None:
        """A creation whose answer was lost can land after the deletion that was meant to undo it."""
        if pod := self._present.get(key):
            self._take_pod(pod, False)

    def _take_jobs(self, jobs: list[Job], listed_at: float) -> None:
        self.jobs = {job.uid: job for job in map(describe_job, jobs)}

    def _take_job(self, job: Job, gone: bool) -> None:
        described = describe_job(job)
        others = {uid: other for uid, other in (self.jobs or {}).items() if uid != described.uid}
        self.jobs = others if gone else {**others, described.uid: described}
