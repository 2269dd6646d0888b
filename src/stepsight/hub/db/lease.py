"""The right to reconcile, which one replica has at a time.

The row in the database decides, by the database's clock, and so fences every decision. Acts on the backend come after
a commit, and are fenced by `held`: this replica's own count of the time that it was granted.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from stepsight.hub.db import clock
from stepsight.hub.db.database import Database, fact
from stepsight.hub.errors import DatabaseDownError

NAME = "reconciler"
LASTS_S = 15.0
RENEW_AFTER_S = 2.0
# For an act that was begun in time to arrive.
MARGIN_S = 5.0
# After an outage of the database the lease has run out. Its holder, whose boards still run, gets to go first.
HOLDERS_HEAD_START_S = 4.0


class Lease:
    def __init__(self, database: Database, holder: str) -> None:
        """Hubs that could run at the same time must not share a `holder`. A successor with the same need not wait."""
        self._database, self.holder = database, holder
        self.rival: str | None = None
        """The last other replica that was seen to have it."""
        self._safe_until = self._wait_until = -math.inf
        self._is_after_outage = False

    @property
    def held(self) -> bool:
        """False as soon as another replica may be about to take it."""
        return time.monotonic() < self._safe_until

    @contextmanager
    def writing(self, *, taking: bool = False) -> Iterator[Session | None]:
        """A transaction that renews the lease, or None if another replica has had it since this one did."""
        try:
            with self._database.write() as session:
                asked_at, now, row = time.monotonic(), clock.now(), fact(session, NAME)
                if self._is_after_outage:
                    self._is_after_outage, self._wait_until = False, asked_at + HOLDERS_HEAD_START_S
                left = (row.until or 0) - now
                if row.value != self.holder:
                    self._safe_until, self.rival = -math.inf, row.value or None
                    if not taking or left > 0 or asked_at < self._wait_until:
                        yield None
                        return
                if left < LASTS_S - RENEW_AFTER_S:
                    row.value, row.until = self.holder, now + LASTS_S
                yield session
        except DatabaseDownError:
            self._is_after_outage = True
            raise
        self._safe_until = asked_at + LASTS_S - RENEW_AFTER_S - MARGIN_S

    def renew(self, *, taking: bool = False) -> bool:
        with self.writing(taking=taking) as session:
            return session is not None

    def release(self) -> None:
        """Spares the next replica the wait."""
        self._safe_until = -math.inf
        with self._database.write() as session:
            if (row := fact(session, NAME)).value == self.holder:
                row.until = None
