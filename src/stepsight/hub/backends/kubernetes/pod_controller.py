"""One board's pod, followed by one task from its creation or adoption until it is gone."""

import asyncio
import contextlib
import logging
import random
import re
import time
from dataclasses import replace

import aiohttp
import msgspec
from lightkube import AsyncClient
from lightkube.resources.core_v1 import Pod

from stepsight.hub.backends.base import Key, Launch, Observation, log_line
from stepsight.hub.backends.kubernetes import pod_status, pods
from stepsight.hub.backends.kubernetes.api import CallError, pause_after
from stepsight.hub.backends.kubernetes.names import pod_name
from stepsight.hub.backends.kubernetes.namespace_client import EXISTS, Place
from stepsight.hub.backends.kubernetes.pod_status import Ending
from stepsight.hub.backends.kubernetes.policies import PORT
from stepsight.hub.backends.protocol import ANSWERS_WITHIN_S, LONGEST_STATUS, SILENT, STATUS_PATH, Status
from stepsight.hub.backends.sources import Bucket
from stepsight.hub.errors import HubError

ASK_WHILE_STARTING_S = 0.2
# A pod that is pending for longer gets its events read, and again as often.
SLOW_START_S = 10
LONGEST_RETRY_PAUSE_S = 15
GONE_WITHIN_S = 30
UPGRADED = "Restarting to take up the hub's new release or settings."
STOPPED = Ending("Stopped.")
# Refusals that pass by themselves: a quota's room or its count, a new namespace's account, a class just made.
PASSING = re.compile(
    r"exceeded quota|status unknown for quota|looking up service account|no PriorityClass|being terminated"
)

logger = logging.getLogger("stepsight")


class PodBoard:
    """Other threads may read `seen`. All else is for the backend's event loop."""

    def __init__(self, key: Key, place: Place, launch: Launch | None) -> None:
        """Without a launch, it is a pod that was found."""
        self.key, self._place, self._commons, self._launch = key, place, place.commons, launch
        self.seen = Observation("starting")
        self.looked_at = asyncio.Event()
        """Set once `seen` says how it really is."""
        self._news = asyncio.Event()
        self._pod: Pod | None = None
        self._known_since: float | None = None
        """When the pod was first known to exist."""
        self._may_exist = launch is None
        self._gone = self._stopped = self._has_secret = False
        self._answered_at = self._events_read_at = time.monotonic()
        self._warning: str | None = None
        self._ran = ""

    def stop(self) -> None:
        self._stopped = True
        self._news.set()

    def notice(self, pod: Pod, gone: bool) -> None:
        self._pod, self._gone, self._may_exist = pod, gone, True
        self._known_since = self._known_since or time.monotonic()
        self._news.set()

    def notice_absence(self, listed_at: float) -> None:
        """A list says nothing of a pod that was made after it was asked for."""
        if self._known_since is not None and self._known_since < listed_at:
            self._gone = True
            self._news.set()

    async def live(self) -> None:
        try:
            ending = await self._follow()
        except Exception as error:
            logger.exception("Following the pod %s failed", pod_name(self.key))
            ending = Ending(f"The hub failed with {type(error).__name__}. This is a bug; its log has the details.")
        self.looked_at.set()
        log = await self._last_words()
        await self._remove()
        self._show(Observation("ended", *ending, log=self._ran + log + log_line(ending.reason)))

    async def _follow(self) -> Ending:
        failures = 0
        while not self._stopped:
            self._news.clear()
            if ending := (self._pod and pod_status.ending(self._pod)) or (pod_status.DELETED if self._gone else None):
                return ending
            try:
                ending = await self._provide() or await self._examine()
                failures, pause = 0, self._pause()
            except CallError as error:
                ending = self._take_refusal(error)
                failures, pause = failures + 1, pause_after(failures, LONGEST_RETRY_PAUSE_S)
            if ending:
                return ending
            self.looked_at.set()
            await self._sleep(pause)
        return STOPPED

    async def _provide(self) -> Ending | None:
        """The pod comes first, so that it owns its Secret from the start, and no key is ever left behind."""
        launch, place = self._launch, self._place
        if launch and self._known_since is None:
            try:
                for source in launch.sources:
                    if isinstance(source, Bucket) and source.security_group:
                        await asyncio.to_thread(source.check)
            except HubError as error:
                return Ending(str(error), hopeless=True)
            await place.apply_policies()
            await place.ensure_class(pods.priority_class(launch, self._commons.owner))
            await place.write(self._create, unless=EXISTS)
            self._known_since = self._known_since or (time.monotonic() if self._may_exist else None)
        if (
            self._pod is None
            or self._has_secret
            or self._stopped
            or (not launch and pod_status.state(self._pod).running)
        ):
            return None
        if (secret := pods.secret(self._pod, launch, self._commons.owner)) is None:
            return Ending("Its pod was replaced by one that the hub did not make.", disrupted=True)
        # For a pod that was found, a dry run tells whether the hub that made it got as far as its Secret.
        made = await place.write(lambda client: client.create(secret, dry_run=not launch), unless=EXISTS)
        self._has_secret = True
        return Ending("The hub was restarted during its launch.", disrupted=True) if made and not launch else None

    async def _create(self, client: AsyncClient) -> None:
        assert self._launch
        if not self._stopped:
            self._may_exist = True  # Also if the answer is lost.
            pod = pods.pod(self._launch, self._commons.owner, self._commons.settings, self._commons.revision)
            made = await client.create(pod)
            self._pod = self._pod or made

    def _take_refusal(self, error: CallError) -> Ending | None:
        if "no PriorityClass" in str(error):
            self._place.api.priority_classes.clear()
        if error.code in (400, 403, 413, 422) and not error.lacks_access and not PASSING.search(str(error)):
            return Ending(f"The cluster refused it: {error}", hopeless=True)
        self._show(Observation("starting", self._place.api.explain(error, self._place.namespace)))
        return None

    async def _examine(self) -> Ending | None:
        if (pod := self._pod) is None:
            return None
        if not (pod_status.state(pod).running and pod.status and (host := pod.status.podIP)):
            self._answered_at = time.monotonic()
            self._show(Observation("starting", pod_status.delay(pod) or await self._delay_in_events(pod)))
            return None
        address = f"http://{f'[{host}]' if ':' in host else host}:{PORT}"
        if status := await self._ask(address):
            self._answered_at = time.monotonic()
            self._ran = self._ran or log_line("Running.")
            is_current = pod.metadata and (pod.metadata.annotations or {}).get(pods.REVISION) == self._commons.revision
            outdated = None if is_current else UPGRADED
            self._show(
                Observation(
                    "running", status.warning, address=address, active_at=status.last_activity, outdated=outdated
                )
            )
        elif time.monotonic() - self._answered_at > ANSWERS_WITHIN_S:
            if pod_status.is_ready(pod):
                # The kubelet gets answers, so the fault lies between here and there, and a restart would not mend it.
                advice = "Check the routes to pods, and kubernetes.hub_namespace or hub_addresses."
                self._show(replace(self.seen, reason=f"Waiting for an answer from {address}, which is ready. {advice}"))
            elif (container := pod_status.container(pod)) and container.started:
                return Ending(SILENT)
        elif self.seen.phase == "starting":
            self._show(Observation("starting"))
        return None

    async def _delay_in_events(self, pod: Pod) -> str | None:
        """A volume that does not mount leaves no trace in the pod's status."""
        assert pod.metadata and pod.spec
        if pod.spec.nodeName and time.monotonic() - self._events_read_at >= SLOW_START_S:
            self._events_read_at = time.monotonic()
            self._warning = await self._place.last_warning(str(pod.metadata.uid))
        return self._warning and f"Waiting for its node: {pod_status.quoted(self._warning)}"

    async def _ask(self, address: str) -> Status | None:
        headers = {"Authorization": f"Bearer {self._commons.secret_of(*self.key)}"}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            async with self._commons.http.get(address + STATUS_PATH, headers=headers, allow_redirects=False) as reply:
                if (reply.content_length or LONGEST_STATUS) < LONGEST_STATUS:
                    return msgspec.json.decode(await reply.read(), type=Status)
        return None

    def _pause(self) -> float:
        if self._pod is None or not pod_status.state(self._pod).running:
            return SLOW_START_S
        if self.seen.phase == "starting" and self.seen.reason is None:
            return ASK_WHILE_STARTING_S
        return self._commons.ask_every_s * random.uniform(0.8, 1)

    async def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()

    async def _last_words(self) -> str:
        state = self._pod and pod_status.state(self._pod)
        if state and (state.running or state.terminated) and not self._gone:
            with contextlib.suppress(CallError):
                return await self._place.api.read_log(self._place.namespace, self.key)
        return ""

    async def _remove(self) -> None:
        """Until the server says that it is gone, however long that server is away."""
        failures, began = 0, time.monotonic()
        while self._may_exist and not self._gone:
            # A node that is down never confirms. Since a board writes nothing, there is no harm in not waiting.
            forced = bool(
                self._pod and pod_status.is_terminating(self._pod) and time.monotonic() - began > GONE_WITHIN_S
            )
            try:
                if not await self._place.delete(Pod, pod_name(self.key), 0 if forced else None) or forced:
                    return
                until = time.monotonic() + GONE_WITHIN_S
            except CallError as error:
                if error.lacks_access and self._known_since is None:
                    return
                until, failures = time.monotonic() + pause_after(failures), failures + 1
            while not self._gone and time.monotonic() <= until:
                self._news.clear()
                await self._sleep(until - time.monotonic())

    def _show(self, seen: Observation) -> None:
        before, self.seen = self.seen, seen
        if (before.phase, before.reason) != (seen.phase, seen.reason):
            self._commons.wake()
