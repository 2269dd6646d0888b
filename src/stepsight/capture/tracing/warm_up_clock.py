"""Times the warm-up steps, which are not in the trace."""

import time

MAX_NOTED_FETCHES = 20


class WarmUpClock:
    def __init__(self) -> None:
        self.fetch_ms: list[float] = []
        self.last_body_ms: float | None = None
        """The latest step, without its fetches."""
        self._body_began = 0.0
        self._notes_fetches = True

    def keep_fetches_of(self, earlier: "WarmUpClock") -> None:
        """For a later capture of the same run. Only the earliest one saw the first fetch, which fills the buffers."""
        self.fetch_ms, self._notes_fetches = earlier.fetch_ms, False

    def step_begins(self) -> None:
        self._body_began = time.perf_counter()

    def fetched(self, seconds: float) -> None:
        # A first fetch includes making the iterator, which may have been before the step.
        self._body_began = min(self._body_began + seconds, time.perf_counter())
        if self._notes_fetches and len(self.fetch_ms) < MAX_NOTED_FETCHES:
            self.fetch_ms.append(round(1000 * seconds, 3))

    def step_ends(self) -> None:
        self.last_body_ms = round(1000 * (time.perf_counter() - self._body_began), 3)
