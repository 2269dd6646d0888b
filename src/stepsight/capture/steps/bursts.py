"""How many batches a loop fetches for one step.

To accumulate gradients, some trainers fetch all of a step's batches first. Taken for steps, five such fetches would
look like a loop that does nothing but wait for data.
"""

# A longer run of fetches is a loop that trains in a way we cannot see, as by replaying a CUDA graph.
LONGEST_BURST = 256
MOST_BURSTS = 8


class Bursts:
    def __init__(self) -> None:
        self._lengths: list[int] = []
        self._fetched = 0
        self._is_blind = False
        self._announced_size = 0

    @property
    def size(self) -> int:
        """A skipped batch also makes a burst, so it takes two in a row."""
        is_steady = len(self._lengths) > 1 and self._lengths[-1] == self._lengths[-2]
        return self._announced_size or (self._lengths[-1] if is_steady and not self._is_blind else 1)

    @property
    def is_settled(self) -> bool:
        return self._is_blind or not 0 < len(self._lengths) < MOST_BURSTS or self._lengths[-1] == self.size

    def step_announced(self, size: int) -> None:
        """The loop says that its next fetch begins a step. Finding that out would take several of its steps."""
        self._announced_size, self._fetched = max(self._announced_size, size), 0

    def joins_warm_up_step(self, *, has_trained: bool) -> bool:
        """Call before each fetch. `has_trained` says whether the loop did so since its last one."""
        if self._announced_size:
            return self.joins_recorded_step()
        if has_trained and self._fetched:
            self._lengths = [*self._lengths[-MOST_BURSTS:], self._fetched]
            self._fetched = 0
        self._fetched += 1
        self._is_blind |= bool(self._lengths) and self._fetched > LONGEST_BURST
        return bool(self._lengths) and not has_trained and not self._is_blind

    def data_ended(self) -> None:
        """The last fetch got nothing, and the next begins an epoch."""
        self._fetched = 0

    def joins_recorded_step(self) -> bool:
        """Likewise. It only counts, since looking for signs of training would slow the recorded steps."""
        self._fetched = self._fetched + 1 if self._announced_size else self._fetched % self.size + 1
        return self._fetched > 1
