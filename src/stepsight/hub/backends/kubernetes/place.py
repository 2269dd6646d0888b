"""What the boards of one namespace share, and the calls that they make there."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from lightkube import AsyncClient
from lightkube.resources.core_v1 import Event, ResourceQuota
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.resources.scheduling_v1 import PriorityClass

from stepsight.hub.backends.base import Key
from stepsight.hub.backends.kubernetes.api import Api, CallError, call_errors
from stepsight.hub.backends.kubernetes.names import Owner, pod_name
from stepsight.hub.backends.kubernetes.pods import CONTAINER, revision
from stepsight.hub.backends.kubernetes.policies import Policy
from stepsight.hub.backends.kubernetes.settings import Kubernetes
from stepsight.hub.backends.status import shown_log

Result = TypeVar("Result")
LOG_LINES, LOG_WITHIN_S = 400, 5
# Puts back what was deleted or edited by hand.
APPLY_EVERY_S = 300
EXISTS, MISSING = 409, 404


@dataclass
class Commons:
    """The same for every namespace."""

    settings: Kubernetes
    owner: Owner
    wake: Callable[[], None]
    may_write: Callable[[], bool]
    """False once another replica may have taken over."""
    secret_of: Callable[[str, int], str]
    http: aiohttp.ClientSession
    ask_every_s: float = 1.0
    revision: str = field(init=False)

    def __post_init__(self) -> None:
        self.revision = revision(self.settings)


class Place:
    def __init__(self, commons: Commons, api: Api, namespace: str) -> None:
        self.commons, self.api, self.namespace = commons, api, namespace
        self.policies: list[Policy] = []
        """Those that should be there. Replaced whole."""
        self._applied: list[Policy] | None = None
        self._applied_at = 0.0
        self._applying = asyncio.Lock()

    async def write(self, make: Callable[[AsyncClient], Awaitable[Result]], *, unless: int = 0) -> Result | None:
        """None if the answer is the code `unless`."""

        async def while_leading(client: AsyncClient) -> Result:
            while not self.commons.may_write():
                await asyncio.sleep(0.1)
            return await make(client)

        try:
            return await self.api.call(while_leading)
        except CallError as error:
            if error.code != unless:
                raise
        return None

    async def apply_policies(self) -> None:
        """Does nothing while they are fresh."""
        async with self._applying:
            wanted = self.policies
            if wanted is self._applied and time.monotonic() - self._applied_at < APPLY_EVERY_S:
                return
            for policy in wanted:
                await self._apply(policy)
            for kind in (ResourceQuota, NetworkPolicy):
                kept = {policy.metadata.name for policy in wanted if isinstance(policy, kind) and policy.metadata}
                for found in await self._list(kind, labels=self.commons.owner.selector):
                    if found.metadata.name not in kept:
                        await self.delete(kind, found.metadata.name)
            self._applied, self._applied_at = wanted, time.monotonic()

    async def _apply(self, policy: Any) -> None:
        await self.write(lambda client: client.apply(policy, namespace=self.namespace, force=True))

    async def _list(self, kind: Any, **selectors: Any) -> list[Any]:
        async def fetch(client: AsyncClient) -> list[Any]:
            return [item async for item in client.list(kind, namespace=self.namespace, **selectors)]

        return await self.api.call(fetch)

    async def delete(self, kind: Any, name: str, grace_s: int | None = None) -> bool:
        """Whether it was there."""

        async def ask(client: AsyncClient) -> bool:
            await client.delete(kind, name, namespace=self.namespace, grace_period=grace_s)
            return True

        return bool(await self.write(ask, unless=MISSING))

    async def ensure_class(self, wanted: PriorityClass) -> None:
        assert wanted.metadata and wanted.metadata.name
        known, name = self.api.priority_classes, wanted.metadata.name
        if name not in known:
            async with self._applying:
                if name not in known:
                    await self.write(lambda client: client.create(wanted), unless=EXISTS)
                    known.add(name)

    async def last_warning(self, uid: str) -> str | None:
        with contextlib.suppress(CallError):
            events = await self._list(Event, fields={"involvedObject.uid": uid, "type": "Warning"})
            # The scheduler's complaints are over by now.
            failures = [one for one in events if (one.reason or "").startswith("Failed") and one.lastTimestamp]
            failures = [one for one in failures if one.reason != "FailedScheduling"]
            return max(failures, key=lambda one: one.lastTimestamp).message if failures else None
        return None


async def read_log(api: Api, namespace: str, key: Key) -> str:
    """Raises CallError. It does not queue with other calls, since a person may be waiting."""
    with call_errors():
        async with asyncio.timeout(LOG_WITHIN_S):
            lines = api.client.log(pod_name(key), namespace=namespace, container=CONTAINER, tail_lines=LOG_LINES)
            return shown_log("".join([line async for line in lines]))
