"""Tells the sources that training reads from those that evaluation reads, by what follows their fetches."""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

# A step may take a batch or two from each of several sources. More than that in a row, with no gradient, is a loop.
MAX_FETCHES_A_STEP = 2
REMEMBERED_SOURCES = 64
# Fetches that follow each other this closely belong to one step, as when a trainer accumulates gradients.
BURST_GAP_S = 0.05


@dataclass
class SourceUse:
    number: int
    owner: "weakref.ref[Any]"
    batch_size: int
    is_training: bool = False
    iterator: "weakref.ref[Any] | None" = None
    position: int = 0
    """Batches from its current iterator."""
    batches: int | None = None
    """In an epoch: 0 if the source does not say, None until it has been asked."""
    unused_fetches: int = 0
    """Since the last gradient."""
    burst_began: float = 0.0
    burst_length: int = 0
    last_fetch_ended: float = 0.0

    @property
    def is_open(self) -> bool:
        return self.iterator is not None and self.iterator() is not None

    def reads(self, iterator: object) -> bool:
        return self.iterator is not None and self.iterator() is iterator


class SourceTracker:
    def __init__(self) -> None:
        self._uses: dict[int, SourceUse] = {}
        self._since_gradient: dict[int, SourceUse] = {}
        self._numbers = itertools.count(1)
        self.has_unused_fetches = False

    def fetch_begins(self, source: object, iterator: object, began: float) -> SourceUse:
        use = self._use_of(source, iterator)
        # A built-in iterator cannot be referred to weakly, so its source stands in for it.
        iterator = iterator if type(iterator).__weakrefoffset__ else use.owner()
        if not use.reads(iterator):
            use.iterator, use.position = weakref.ref(iterator), 0
        if not use.position or began > use.last_fetch_ended + BURST_GAP_S:
            use.burst_began, use.burst_length = began, 0
        use.burst_length += 1
        use.unused_fetches += 1
        self.has_unused_fetches = True
        self._since_gradient.pop(use.number, None)
        self._since_gradient[use.number] = use
        if len(self._since_gradient) > REMEMBERED_SOURCES:
            del self._since_gradient[next(iter(self._since_gradient))]
        return use

    def gradient_computed(self) -> list[SourceUse]:
        """Returns the sources that fed it."""
        if not self._since_gradient:
            return []
        *earlier, last = self._since_gradient.values()
        feeding = [use for use in earlier if use.is_open and use.unused_fetches <= MAX_FETCHES_A_STEP]
        # Accelerate's loader reads one batch ahead, so a training source may have ended before its last gradient.
        feeding += [last] if last.is_open or last.is_training else []
        for use in self._since_gradient.values():
            use.unused_fetches = 0
        for use in feeding:
            use.is_training = True
        self._since_gradient, self.has_unused_fetches = {}, False
        return feeding

    def _use_of(self, source: object, iterator: object) -> SourceUse:
        # Scripts often make a new DataLoader over the same dataset in each epoch.
        settings = vars(source) if hasattr(source, "__dict__") else {}
        candidates = (settings.get("dataset"), source, iterator, type(source))
        owner = next(one for one in candidates if type(one).__weakrefoffset__)
        use = self._uses.get(id(owner))
        if use is None or use.owner() is not owner:
            size = settings.get("batch_size") or getattr(settings.get("batch_sampler"), "batch_size", 0)
            use = SourceUse(next(self._numbers), weakref.ref(owner), size if isinstance(size, int) else 0)
            self._uses.pop(id(owner), None)
            self._uses[id(owner)] = use
            if len(self._uses) > REMEMBERED_SOURCES:
                oldest_first = sorted(self._uses, key=lambda key: self._uses[key].last_fetch_ended or float("inf"))
                del self._uses[oldest_first[0]]
        return use
