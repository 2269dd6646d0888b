"""The recent rates and losses of a training, which tell when the script starts over with the same model."""

import math
import statistics
from collections import deque

from stepsight.mistakes.rate_search import MOST_RATES, Sweep, sweep_in

# These are judgements. Reset weights lose this share of what the loss had gained. Lottery tickets keep the rest.
RECENT_STEPS, SHARE_LOST, BLOWN_UP = 10, 0.25, 10


class History:
    def __init__(self) -> None:
        self.rate = 0.0
        """The latest."""
        self._rates: deque[tuple[int, float]] = deque(maxlen=MOST_RATES + 1)
        self._step = 0
        self._first_loss: float | None = None
        self._losses: deque[float] = deque(maxlen=RECENT_STEPS)
        self._suspect_until = -1

    def sweep(self) -> Sweep | None:
        return sweep_in(self._rates, self._step)

    def suspect(self, last_step: int) -> None:
        """The script may have put other weights into the model, which would show in a loss up to that step."""
        self._suspect_until = last_step

    def add(self, step: int, loss: float | None, rate: float | None) -> bool:
        """Returns whether this step begins another training, in which case it is not added."""
        is_suspect = step <= self._suspect_until
        if rate is not None:
            if rate != self.rate:
                if rate < self.rate / 2 and self._ends_search(loss, is_suspect=is_suspect):
                    return True
                self.rate = rate
                self._rates.append((step, rate))
            self._step = step
        if loss is not None:
            if is_suspect and self._starts_over(loss):
                return True
            if self._first_loss is None:
                self._first_loss = loss
            self._losses.append(loss)
        return False

    def _ends_search(self, loss: float | None, *, is_suspect: bool) -> bool:
        sweep = self.sweep() if loss is None or math.isfinite(loss) else None
        return sweep is not None and (is_suspect or (sweep.is_sure and not self._stays_low(loss)))

    def _stays_low(self, loss: float | None) -> bool:
        """As when a decay follows an exponential warm-up. A search ends with a loss that has risen or is reset."""
        if self._first_loss is None:
            return False
        halfway = (self._first_loss + statistics.median(self._losses)) / 2
        return self._losses[-1] < halfway and (loss is None or loss < halfway)

    def _starts_over(self, loss: float) -> bool:
        """Scripts also swap in averaged weights to validate, or load a checkpoint. The loss then goes on as it was."""
        first, recent = self._first_loss, self._losses
        if first is None or len(recent) < RECENT_STEPS or not math.isfinite(loss):
            return False
        if not all(map(math.isfinite, recent)) or recent[-1] > BLOWN_UP * abs(first):
            return not recent[-1] < BLOWN_UP * max(abs(first), loss)
        usual = statistics.median(recent)
        gain, noise = first - usual, statistics.median(abs(one - usual) for one in recent)
        return gain > 4 * noise and loss > max(*recent, usual + SHARE_LOST * gain, usual + 4 * noise)
