"""Follows a call of the model that may be validation, and sees whether it is repeated, as for Monte Carlo dropout."""

import functools
from collections.abc import Callable
from typing import Any

from stepsight.checking import naming
from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.loaders import Source
from stepsight.checking.pytorch.modes import Modes, Verdict
from stepsight.checking.pytorch.probe import ModuleCall, Probe
from stepsight.checking.pytorch.readings import is_plain

# A graph's nodes are often scored three times in a row: for training, validation and testing.
SAMPLED_PASSES = 4


class Evaluation:
    def __init__(self, checker: Checker, modes: Modes, source: Source | None, on_end: Callable[[], None]) -> None:
        """`source` is the loader that has just given a batch, if there is one."""
        self._modes, self._source, self._on_end = modes, source, on_end
        self._first: ModuleCall | None = None
        self._verdict: Verdict | None = None
        self._passes = 1
        self.probe = Probe(functools.partial(checker.guard.run, self._model_returned))
        self.probe.resume()

    def end(self) -> None:
        verdict, self._verdict, self._first = self._verdict, None, None
        self.probe.close()
        self._on_end()
        if verdict and not self._source:
            self._modes.report(verdict)

    def _model_returned(self, probe: Probe) -> None:
        call = probe.calls[-1].outermost
        if self._first is None:
            self._inspect_first(call, probe)
        elif call.module is not self._first.module:
            probe.calls.clear()
        elif not self._repeats(self._first, call):
            self.end()
        elif self._passes + 1 < SAMPLED_PASSES:
            self._passes += 1
            probe.start_over()
        else:
            self._verdict = None
            if self._source:
                self._source.verdict = None
            self.end()

    def _inspect_first(self, call: ModuleCall, probe: Probe) -> None:
        verdict = self._modes.inspect_evaluation(probe)
        if self._source:
            self._source.verdict = verdict
        elif probe.calls[0].records_gradients or not verdict or naming.split_of_caller(probe.callers) != "validation":
            verdict = None
        self._first, self._verdict = call, verdict
        probe.start_over()
        if not verdict:
            self.end()

    def _repeats(self, first: ModuleCall, call: ModuleCall) -> bool:
        """A loader's batch may be copied to the device anew for each pass."""
        before, now = first.input, call.input
        if call.records_gradients != first.records_gradients or type(before) is not type(now):
            return False
        if not (is_plain(before) and is_plain(now)):
            return before is now and now is not None
        if before.shape != now.shape:
            return False
        if _place(before) == _place(now):
            return True
        # A forecast feeds the model its own output. Comparing values on a GPU would wait for it.
        return self._source is not None and (not (before.is_cpu and now.is_cpu) or before.equal(now))


def _place(tensor: Any) -> object:
    """`data_ptr` would make a tensor that is copied on write take its copy."""
    return id(tensor if tensor._base is None else tensor._base), tensor.storage_offset()
