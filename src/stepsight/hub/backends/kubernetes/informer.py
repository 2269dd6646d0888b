"""An informer: lists one kind of object in one namespace, and then watches it for changes."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lightkube import AsyncClient

from stepsight.hub.backends.kubernetes.api import ApiCallError, backoff_delay, translating_errors

Item = TypeVar("Item")
# A connection can die silently, so each watch is replaced by a new list after this long.
LIST_EVERY_S = 300
EXPIRED = 410
MAX_PAUSE_S, MAX_PAUSE_IN_USE_S = 60, 3
MIN_ROUND_S = 1.0
# An API server that has just started can deny everyone until it has loaded its roles, so wait before believing a 403.
FORBIDDEN_GRACE_S = 10

logger = logging.getLogger("stepsight")


class Informer(Generic[Item]):
    """Reports only what the server says. During an outage it reports no changes."""

    def __init__(
        self,
        kind: type[Item],
        namespace: str,
        labels: dict[str, str] | None,
        on_list: Callable[[list[Item], float], None],
        on_event: Callable[[Item, bool], None],
    ) -> None:
        """`on_list` also gets the time of the request, and `on_event` whether the item was deleted."""
        self._kind: Any = kind
        self._where: dict[str, Any] = {"namespace": namespace, "labels": labels}
        self._on_list, self._on_event = on_list, on_event
        self.error: ApiCallError | None = None
        self.is_forbidden = False
        """Whether access has been denied for long enough to count as permanent."""
        self._forbidden_since: float | None = None
        self.in_use = False
        """Set while an instance depends on this informer, which then retries sooner."""

    async def run(self, client: AsyncClient) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                with translating_errors():
                    listing = client.list(self._kind, **self._where)
                    self._on_list([item async for item in listing], began)
                    self._set_error(None)
                    await self._watch(client, listing.resourceVersion)
            except ApiCallError as error:
                if error.code != EXPIRED:
                    self._set_error(error)
                    failures = 1 if time.monotonic() - began > MAX_PAUSE_S else failures + 1
                    await self._pause(failures, error)
            except Exception:
                logger.exception("Watching the %s failed", self._described)
                await asyncio.sleep(MAX_PAUSE_IN_USE_S)
            await asyncio.sleep(began + MIN_ROUND_S - time.monotonic())

    async def _watch(self, client: AsyncClient, version: str) -> None:
        events: Any = client.watch(self._kind, resource_version=version, **self._where)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LIST_EVERY_S * random.uniform(0.8, 1)), contextlib.aclosing(events):
                async for event, item in events:
                    self._on_event(item, event == "DELETED")

    async def _pause(self, failures: int, error: ApiCallError) -> None:
        await asyncio.sleep(error.retry_after_s)
        since, pause = time.monotonic(), backoff_delay(failures, MAX_PAUSE_S)
        while time.monotonic() - since < (min(pause, MAX_PAUSE_IN_USE_S) if self.in_use else pause):
            await asyncio.sleep(0.25)

    def _set_error(self, error: ApiCallError | None) -> None:
        if error and not self.error:
            logger.warning("Cannot watch the %s: %s", self._described, error)
        elif self.error and not error:
            logger.info("Watching the %s", self._described)
        self._forbidden_since = (self._forbidden_since or time.monotonic()) if error and error.lacks_access else None
        self.is_forbidden = (
            self._forbidden_since is not None and time.monotonic() - self._forbidden_since > FORBIDDEN_GRACE_S
        )
        self.error = error

    @property
    def _described(self) -> str:
        return f"{self._kind.__name__}s of the namespace {self._where['namespace']}"
