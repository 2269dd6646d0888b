"""Leader election: only the replica that holds the lease reconciles.

The lease is a database row, timed by the database's clock, so it fences every transaction. Calls to the backend happen
after the commit. They are fenced by `held`, which times the lease on this replica's own clock.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from stepsight.hub.db import clock
from stepsight.hub.db.database import Database, key_value_row
from stepsight.hub.errors import DatabaseDownError

NAME = "reconciler"
# The same duration and renewal period as the defaults of Kubernetes's own leader election.
DURATION_S = 15.0
RENEW_AFTER_S = 2.0
# Leaves time for a backend call that began under the lease to complete.
MARGIN_S = 5.0
# The lease expires during a database outage. The previous holder's dashboards still run, so it gets a head start.
HOLDERS_HEAD_START_S = 4.0


class Lease:
    def __init__(self, database: Database, holder: str) -> None:
        """Concurrent hubs need different `holder` names. A restarted hub with the same name need not wait."""
        self._database, self.holder = database, holder
        self.other_holder: str | None = None
        """The last other replica that was seen holding the lease."""
        self._safe_until = self._wait_until = -math.inf
        self._is_after_outage = False

    @property
    def held(self) -> bool:
        """Turns false a safe margin before another replica could take the lease."""
        return time.monotonic() < self._safe_until

    @contextmanager
    def writing(self, *, taking: bool = False) -> Iterator[Session | None]:
        """A transaction that renews the lease, or None if another replica has taken the lease meanwhile."""
        try:
            with self._database.write() as session:
                asked_at, now, row = time.monotonic(), clock.now(), key_value_row(session, NAME)
                if self._is_after_outage:
                    self._is_after_outage, self._wait_until = False, asked_at + HOLDERS_HEAD_START_S
                left = (row.until or 0) - now
                if row.value != self.holder:
                    self._safe_until, self.other_holder = -math.inf, row.value or None
                    if not taking or left > 0 or asked_at < self._wait_until:
                        yield None
                        return
                if left < DURATION_S - RENEW_AFTER_S:
                    row.value, row.until = self.holder, now + DURATION_S
                yield session
        except DatabaseDownError:
            self._is_after_outage = True
            raise
        self._safe_until = asked_at + DURATION_S - RENEW_AFTER_S - MARGIN_S

    def renew(self, *, taking: bool = False) -> bool:
        with self.writing(taking=taking) as session:
            return session is not None

    def release(self) -> None:
        """Lets another replica take over without waiting for the lease to expire."""
        self._safe_until = -math.inf
        with self._database.write() as session:
            if (row := key_value_row(session, NAME)).value == self.holder:
                row.until = None
