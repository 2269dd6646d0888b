"""Watches one workspace's namespace in one cluster while this replica leads: its pods, Jobs and policies."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod

from stepsight.hub.backends.base import DashboardKey, LaunchSpec, SiteProblem
from stepsight.hub.backends.kubernetes.api import ApiCallError
from stepsight.hub.backends.kubernetes.informer import Informer
from stepsight.hub.backends.kubernetes.jobs import Jobs, describe_job
from stepsight.hub.backends.kubernetes.names import key_of
from stepsight.hub.backends.kubernetes.namespace_client import NamespaceClient
from stepsight.hub.backends.kubernetes.pod_controller import PodController
from stepsight.hub.backends.protocol import STATUS_TIMEOUT_S

POLICY_CHECK_INTERVAL_S, POLICY_RETRY_DELAY_S = 1, 15

logger = logging.getLogger("stepsight")


class NamespaceWatcher:
    """Its public methods and attributes are for the reconciler's thread."""

    def __init__(self, api_client: NamespaceClient, loop: asyncio.AbstractEventLoop) -> None:
        self.api_client, self._loop = api_client, loop
        self.dashboards: dict[DashboardKey, PodController] = {}
        self.jobs: Jobs | None = None
        """By uid, or None until the first list. Replaced, never mutated."""
        self.synced = False
        """Whether every pod of the first list has been checked. It never turns false again."""
        self.workspace_deleted = self.cleaned_up = False
        """Whether the workspace was deleted, and whether all our objects have since been removed."""
        self.pods = Informer(
            Pod, api_client.namespace, api_client.shared.owner.selector, self._on_pod_list, self._on_pod_event
        )
        self._jobs = Informer(Job, api_client.namespace, None, self._on_job_list, self._on_job_event)
        self._present: dict[DashboardKey, Pod] = {}
        self._listed = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._main_task = asyncio.run_coroutine_threadsafe(self._run(), loop)

    @property
    def problem(self) -> SiteProblem | None:
        if error := self.pods.error:
            return SiteProblem(
                self.api_client.api.explain(error, self.api_client.namespace), not self.synced, self.pods.is_forbidden
            )
        return None if self.synced else SiteProblem("", unobserved=True, permanent=False)

    def start(self, launch: LaunchSpec) -> None:
        dashboard = PodController(launch.key, self.api_client, launch)
        if self.dashboards.setdefault(launch.key, dashboard) is dashboard:
            self._loop.call_soon_threadsafe(lambda: self._spawn(dashboard.run()))

    def stop(self, key: DashboardKey) -> None:
        if self.dashboards[key].observation.phase != "ended":
            self._loop.call_soon_threadsafe(self.dashboards[key].stop)
        else:
            del self.dashboards[key]
            self._loop.call_soon_threadsafe(self._adopt_late_pod, key)

    def close(self) -> None:
        """Stop watching. The pods keep running."""
        self._main_task.cancel()

    async def _run(self) -> None:
        client = self.api_client.api.new_client()
        try:
            self._spawn(self.pods.run(client))
            await self._listed.wait()
            self._spawn(self._jobs.run(client))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * STATUS_TIMEOUT_S):
                    for dashboard in list(self.dashboards.values()):
                        await dashboard.checked.wait()
            self.synced = True
            self.api_client.shared.wake()
            await self._maintain_policies()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await client.close()

    async def _maintain_policies(self) -> None:
        """Keeps the policies in line with the config, and removes them after a deleted workspace's last dashboard."""
        while True:
            try:
                if self.workspace_deleted and not self.dashboards:
                    self.api_client.policies = []
                    await self.api_client.apply_policies()
                    self.cleaned_up = True
                    return
                await self.api_client.apply_policies(if_any=not self.dashboards)
            except ApiCallError as error:
                if not error.is_outage:
                    logger.warning(
                        "Cannot update the policies of the namespace %s: %s", self.api_client.namespace, error
                    )
                await asyncio.sleep(POLICY_RETRY_DELAY_S)
            await asyncio.sleep(POLICY_CHECK_INTERVAL_S)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _on_pod_list(self, pods: list[Pod], listed_at: float) -> None:
        self._present = {}
        for pod in pods:
            self._on_pod_event(pod, False)
        for key, dashboard in self.dashboards.copy().items():
            if key not in self._present:
                dashboard.on_missing_from_list(listed_at)
        self._listed.set()

    def _on_pod_event(self, pod: Pod, gone: bool) -> None:
        if not pod.metadata or (key := key_of(pod.metadata)) is None:
            return
        if gone:
            self._present.pop(key, None)
        else:
            self._present[key] = pod
        # A pod with no grace period left is only being kept by someone's finalizer, so do not adopt it.
        if key not in self.dashboards and not gone and pod.metadata.deletionGracePeriodSeconds != 0:
            found = PodController(key, self.api_client, None)
            if self.dashboards.setdefault(key, found) is found:
                self._spawn(found.run())
        if dashboard := self.dashboards.get(key):
            dashboard.on_pod_event(pod, gone)

    def _adopt_late_pod(self, key: DashboardKey) -> None:
        """A create call whose reply was lost can take effect after the delete that was meant to undo it."""
        if pod := self._present.get(key):
            self._on_pod_event(pod, False)

    def _on_job_list(self, jobs: list[Job], listed_at: float) -> None:
        self.jobs = {job.uid: job for job in map(describe_job, jobs)}

    def _on_job_event(self, job: Job, gone: bool) -> None:
        described = describe_job(job)
        others = {uid: other for uid, other in (self.jobs or {}).items() if uid != described.uid}
        self.jobs = others if gone else {**others, described.uid: described}
