"""Keeps a copy of one kind of object in one namespace, by a list and then a watch."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from lightkube import AsyncClient

from stepsight.hub.backends.kubernetes.api import CallError, call_errors, pause_after

Item = TypeVar("Item")
# A connection can die without a word, so no watch is trusted for longer than this.
LIST_EVERY_S = 300
EXPIRED = 410
LONGEST_PAUSE_S, LONGEST_PAUSE_IF_AWAITED_S = 60, 3
SHORTEST_ROUND_S = 1.0
# A server that has just started can refuse everyone, until it has loaded its roles.
REFUSAL_IS_MEANT_AFTER_S = 10

logger = logging.getLogger("stepsight")


class Mirror(Generic[Item]):
    """It changes only on the server's word: an outage leaves it as it was."""

    def __init__(
        self,
        kind: type[Item],
        namespace: str,
        labels: dict[str, str] | None,
        on_list: Callable[[list[Item], float], None],
        on_event: Callable[[Item, bool], None],
    ) -> None:
        """`on_list` is also told when the list was asked for, and `on_event` whether the item is gone."""
        self._kind: Any = kind
        self._where: dict[str, Any] = {"namespace": namespace, "labels": labels}
        self._on_list, self._on_event = on_list, on_event
        self.error: CallError | None = None
        self.is_refused = False
        """Whether access has been denied for long enough to believe it."""
        self._refused_at: float | None = None
        self.awaited = False
        """Set while an instance depends on it."""

    async def run(self, client: AsyncClient) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                with call_errors():
                    listing = client.list(self._kind, **self._where)
                    self._on_list([item async for item in listing], began)
                    self._note(None)
                    await self._watch(client, listing.resourceVersion)
            except CallError as error:
                if error.code != EXPIRED:
                    self._note(error)
                    failures = 1 if time.monotonic() - began > LONGEST_PAUSE_S else failures + 1
                    await self._pause(failures, error)
            except Exception:
                logger.exception("Following the %s failed", self._described)
                await asyncio.sleep(LONGEST_PAUSE_IF_AWAITED_S)
            await asyncio.sleep(began + SHORTEST_ROUND_S - time.monotonic())

    async def _watch(self, client: AsyncClient, version: str) -> None:
        events: Any = client.watch(self._kind, resource_version=version, **self._where)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LIST_EVERY_S * random.uniform(0.8, 1)), contextlib.aclosing(events):
                async for event, item in events:
                    self._on_event(item, event == "DELETED")

    async def _pause(self, failures: int, error: CallError) -> None:
        await asyncio.sleep(error.retry_after_s)
        since, pause = time.monotonic(), pause_after(failures, LONGEST_PAUSE_S)
        while time.monotonic() - since < (min(pause, LONGEST_PAUSE_IF_AWAITED_S) if self.awaited else pause):
            await asyncio.sleep(0.25)

    def _note(self, error: CallError | None) -> None:
        if error and not self.error:
            logger.warning("Cannot follow the %s: %s", self._described, error)
        elif self.error and not error:
            logger.info("Following the %s", self._described)
        self._refused_at = (self._refused_at or time.monotonic()) if error and error.lacks_access else None
        self.is_refused = (
            self._refused_at is not None and time.monotonic() - self._refused_at > REFUSAL_IS_MEANT_AFTER_S
        )
        self.error = error

    @property
    def _described(self) -> str:
        return f"{self._kind.__name__}s of the namespace {self._where['namespace']}"
