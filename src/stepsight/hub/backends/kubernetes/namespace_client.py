"""The API calls that the hub makes within one namespace."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
from lightkube import AsyncClient
from lightkube.resources.core_v1 import Event, ResourceQuota
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.resources.scheduling_v1 import PriorityClass

from stepsight.hub.backends.kubernetes.api import ApiCallError, ClusterApi
from stepsight.hub.backends.kubernetes.names import HubIdentity
from stepsight.hub.backends.kubernetes.pods import revision
from stepsight.hub.backends.kubernetes.policies import Policy
from stepsight.hub.config.kubernetes import KubernetesConfig

Result = TypeVar("Result")
# Policies are applied again at this interval, to undo edits and deletions made by hand.
APPLY_EVERY_S = 300
# Match errors by reason, not by status: a 409 may also be a conflict on a quota's count.
EXISTS, MISSING = "AlreadyExists", "NotFound"


@dataclass
class SharedContext:
    """What all namespaces share."""

    settings: KubernetesConfig
    owner: HubIdentity
    wake: Callable[[], None]
    may_write: Callable[[], bool]
    """False once another replica may have taken over."""
    secret_of: Callable[[str, int], str]
    http: aiohttp.ClientSession
    poll_interval_s: float = 1.0
    revision: str = field(init=False)

    def __post_init__(self) -> None:
        self.revision = revision(self.settings)


class NamespaceClient:
    def __init__(self, shared: SharedContext, api: ClusterApi, namespace: str) -> None:
        self.shared, self.api, self.namespace = shared, api, namespace
        self.policies: list[Policy] = []
        """The desired policies. Replaced, never mutated."""
        self._applied: list[Policy] | None = None
        self._compared: list[Policy] | None = None
        self._applied_at = 0.0
        self._applying = asyncio.Lock()

    async def write(self, make: Callable[[AsyncClient], Awaitable[Result]], *, unless: str = "") -> Result | None:
        """Makes the call once this replica holds the lease. Returns None if it fails with the reason `unless`."""

        async def while_leading(client: AsyncClient) -> Result:
            while not self.shared.may_write():
                await asyncio.sleep(0.1)
            return await make(client)

        try:
            return await self.api.call(while_leading)
        except ApiCallError as error:
            if not unless or error.reason != unless:
                raise
        return None

    async def apply_policies(self, *, if_any: bool = False) -> None:
        """Does nothing if they were applied recently. With `if_any`, skips a namespace without our policies."""
        async with self._applying:
            wanted = self.policies
            is_fresh = wanted is self._applied and time.monotonic() - self._applied_at < APPLY_EVERY_S
            if is_fresh or (if_any and wanted is self._compared):
                return
            found = [
                (kind, policy.metadata.name)
                for kind in (ResourceQuota, NetworkPolicy)
                for policy in await self._list(kind, labels=self.shared.owner.selector)
            ]
            if found or not if_any:
                for policy in wanted:
                    await self._apply(policy)
                for kind, name in set(found) - {(type(one), one.metadata.name) for one in wanted if one.metadata}:
                    await self.delete(kind, name)
                self._applied, self._applied_at = wanted, time.monotonic()
            self._compared = wanted

    async def _apply(self, policy: Any) -> None:
        policy.metadata.namespace = self.namespace
        await self.write(lambda client: client.apply(policy, force=True))

    async def _list(self, kind: Any, **selectors: Any) -> list[Any]:
        async def fetch(client: AsyncClient) -> list[Any]:
            return [item async for item in client.list(kind, namespace=self.namespace, **selectors)]

        return await self.api.call(fetch)

    async def delete(self, kind: Any, name: str, grace_s: int | None = None) -> bool:
        """Returns whether the object existed."""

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
        with contextlib.suppress(ApiCallError):
            events = await self._list(Event, fields={"involvedObject.uid": uid, "type": "Warning"})
            # The pod has a node by now, so scheduling failures no longer matter.
            failures = [
                one for one in events if re.match("Failed(?!Scheduling)", one.reason or "") and one.lastTimestamp
            ]
            return max(failures, key=lambda one: one.lastTimestamp).message if failures else None
        return None
