"""Follows the script's DataLoaders: which one trains and which validates, and what is wrong with each in its role."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NamedTuple

from stepsight.capture.frameworks.fetch_hooks import ORIGIN
from stepsight.capture.steps.sources import MAX_FETCHES_A_STEP
from stepsight.checking import naming
from stepsight.checking.checker import Checker
from stepsight.checking.leak_rule import Overlap, report_overlap
from stepsight.checking.pytorch import leaks
from stepsight.checking.pytorch.batches import tensors_in
from stepsight.checking.pytorch.folds import Folds
from stepsight.checking.pytorch.models import ByIdentity
from stepsight.checking.pytorch.modes import Modes, Verdict
from stepsight.checking.pytorch.probe import user_stack
from stepsight.checking.user_code import user_file, user_line
from stepsight.model.finding import Finding

# A GPU's loss arrives a step or two late, so a few batches are kept for the day that it is NaN.
KEPT_BATCHES, LARGEST_KEPT_BYTES = 4, 32 << 20
MAX_LINTED, LINT_S, KEPT_SOURCES = 12, 0.5, 4
_SOURCE, _INDICES = "_stepsight_checks", "_stepsight_indices"


class Batch(NamedTuple):
    content: Any
    number: int
    """Within its pass, from 1."""
    epoch: int
    indices: Any
    line: str | None
    """Where its loader was made."""


@dataclass(eq=False)
class Source:
    """A dataset, whichever loader reads it."""

    loader: "weakref.ref[Any]"
    line: str | None
    named: naming.Split | None
    """What the script calls it, or the function that reads it."""
    has_own_name: bool
    is_named_in_use: bool
    """The lines that read it name a split too, and not only the function that they are in."""
    selection: leaks.Selection
    role: naming.Split | None = None
    passes: int = 0
    position: int = 0
    unused_fetches: int = 0
    switches: int = 0
    """How many switches to evaluation mode had come before its latest fetch."""
    last_gap: int = -1
    """The last stretch between two backward passes in which it gave a batch or two."""
    is_open: bool = True
    has_rested: bool = False
    """It trains, and no pass of it has begun since the latest validation."""
    is_in_evaluation_loop: bool = False
    scores_latest_weights: bool = False
    """Otherwise it may score a copy of them, or another fold's model."""
    is_small: bool = True
    rows: leaks.Rows = field(default_factory=leaks.Rows)
    verdict: Verdict | None = None
    is_compared: bool = False
    linted_as: naming.Split | None = None
    lacks_set_epoch: bool = False

    @property
    def is_meant_to_validate(self) -> bool:
        return self.named == "validation" or self.is_in_evaluation_loop


class _Leak(NamedTuple):
    source: Source
    overlap: Overlap
    is_whole: bool
    """It is as large as the training set."""
    is_sure: bool
    """The weights that it scored are known to be those that were trained on it."""


class Loaders:
    def __init__(self, checker: Checker, modes: Modes, latest_weight: Callable[[], Any]) -> None:
        self._checker, self._modes, self._latest_weight = checker, modes, latest_weight
        self._sources: ByIdentity[Source] = ByIdentity()
        self._made: ByIdentity[tuple[str, str, int]] = ByIdentity()
        self._training: deque[Source] = deque(maxlen=KEPT_SOURCES)
        self._since_backward: list[Source] = []
        self._latest: Source | None = None
        self._gaps = 1
        self._lints_left = MAX_LINTED
        self._leaks: list[_Leak] = []
        self._augmented: list[tuple[Source, int, Finding]] = []
        """Each `validation-augmented`, with how many passes its source had made."""
        self._verdicts: dict[Source, tuple[int, Verdict]] = {}
        """The same for `wrong-mode`."""
        self.folds = Folds(checker)
        self._is_first_training = True
        self.has_new_data = False
        """A dataset has begun to train since the latest update."""
        self._has_clean_validation = False
        self._recent: deque[tuple[Any, int, int, Any, str | None]] = deque(maxlen=KEPT_BATCHES)

    @property
    def recent(self) -> list[Batch]:
        return [Batch(*one) for one in self._recent]

    @property
    def is_reading_other(self) -> bool:
        """Whether a loader that has not trained was read since the last backward pass."""
        return any(source.unused_fetches for source in self._since_backward)

    def loader_made(self, loader: Any) -> None:
        for place in user_stack(sys._getframe())[:1]:
            self._made[loader] = place

    def pass_begins(self, iterator: Any) -> None:
        vars(iterator).pop(_INDICES, None)
        vars(iterator).pop(_SOURCE, None)

    def fetched(self, iterator: Any, batch: Any) -> Source | None:
        state = iterator.__dict__
        source: Source | None = state.get(_SOURCE) or self._first_fetched(iterator, batch)
        if source is None:
            return None
        self._latest = source
        source.position += 1
        indices = state[_INDICES].popleft() if state.get(_INDICES) else None
        if source.rows.is_open:
            source.rows.add(batch)
        if source.role != "validation" and source.is_small:
            is_ordered = state.get("_in_order", True)
            self._recent.append((batch, source.position, source.passes, indices if is_ordered else None, source.line))
        if source.role != "train":
            if not source.unused_fetches:
                self._since_backward.append(source)
            source.unused_fetches, source.switches = source.unused_fetches + 1, self._modes.count
        return source

    def pass_ended(self, iterator: Any) -> None:
        if source := vars(iterator).pop(_SOURCE, None):
            source.is_open = source.rows.is_open = False
            # A first epoch may be one batch, which Accelerate has read to its end before the backward pass.
            if source.unused_fetches > (0 if self._training else MAX_FETCHES_A_STEP):
                self._validated(source)

    def before_backward(self) -> None:
        if not self._since_backward:
            return
        read, self._since_backward, self._gaps = self._since_backward, [], self._gaps + 1
        for source in (one for one in read if one.unused_fetches):
            if self._has_fed(source):
                source.role, self.has_new_data = "train", True
                self.folds.data_changed()
                self._drop_earlier_folds()
                self._training.append(source)
                self._lint(source)
            elif source.unused_fetches > MAX_FETCHES_A_STEP or source.named == "validation":
                self._validated(source)
            source.unused_fetches = 0
        self._report_held(is_unsure_due=False)

    def after_update(self) -> None:
        """The training goes on, so what was validated was not the next fold's model."""
        self.has_new_data = False
        if self._leaks:
            self._report_held(is_unsure_due=True)

    def finish(self) -> None:
        self._report_held(is_unsure_due=True)

    def begin_training(self) -> None:
        """In cross-validation, each fold validates on what the others trained on."""
        self._report_held(is_unsure_due=False)
        self._leaks, self._is_first_training = [], False
        # The new training has already read its first batch.
        current = self._latest if self._latest in self._training else None
        self._training = deque(filter(None, [current]), maxlen=KEPT_SOURCES)
        for _, source in self._sources.items():
            if source is not current:
                source.role, source.rows, source.is_compared = None, leaks.Rows(), False

    def _drop_earlier_folds(self) -> None:
        """Folds may share one model and one optimiser, which are reset in between."""
        for source in [one for one in self._training if one.has_rested]:
            self._training.remove(source)
            self._leaks, self._is_first_training = [one for one in self._leaks if one.is_sure], False

    def _report_held(self, *, is_unsure_due: bool) -> None:
        found = [one for one in self._leaks if one.is_sure or is_unsure_due]
        self._leaks = [one for one in self._leaks if not (one.is_sure or is_unsure_due)]
        for leak in found:
            self._report_leak(leak)
        augmented, self._augmented = self._augmented, []
        for source, passes, finding in augmented:
            # Several passes in a row are test-time augmentation.
            self._checker.report_lints([replace(finding, severity="info") if source.passes > passes else finding])
        while self._verdicts:
            source, (passes, verdict) = self._verdicts.popitem()
            # With dropout left on, they are samples of the prediction.
            if source.passes < passes + 2:
                self._modes.report(verdict)

    def _report_leak(self, leak: _Leak) -> None:
        """Scripts also score their training set. It then stands beside a validation set that is clean.

        And a loader that nothing calls validation may be for embeddings or predictions, if it is read once or holds
        the whole training set.
        """
        source = leak.source
        if self._has_clean_validation and (leak.is_whole or not source.has_own_name):
            return
        if leak.is_whole:
            is_validation = source.has_own_name or source.is_named_in_use or source.is_in_evaluation_loop
        else:
            is_validation = source.is_meant_to_validate or source.passes > 1
        report_overlap(self._checker, leak.overlap, "warning" if is_validation else "info", source.line)

    def _has_fed(self, source: Source) -> bool:
        """Whether this backward pass is on its batches. Accelerate reads ahead, so its pass may have ended already."""
        # After Lightning's tuner, the batch that trains was fetched before the trial of the validation.
        if source.is_in_evaluation_loop:
            return False
        if source is self._latest and (source.is_open or not self._training):
            return True
        if source.unused_fetches > MAX_FETCHES_A_STEP or source.named == "validation" or source.role:
            return False
        # A step may read from several loaders. But Lightning also tries two validation batches before it trains.
        is_read_again, source.last_gap = source.last_gap == self._gaps - 1, self._gaps
        return source is self._latest or (source.is_open and is_read_again)

    def _first_fetched(self, iterator: Any, batch: Any) -> Source | None:
        loader = (vars(iterator).get(ORIGIN) or [None])[0]
        loader = loader() if type(loader) is weakref.ref else loader
        if loader is None:
            return None
        # Scripts often make a new DataLoader in each epoch. But two samplers may also split one dataset.
        settings = vars(loader)
        is_whole = not hasattr(settings.get("sampler"), "indices") and type(settings.get("dataset")).__weakrefoffset__
        key = settings["dataset"] if is_whole else loader
        source = self._sources.get(key) or self._new_source(loader)
        self._sources[key] = vars(iterator)[_SOURCE] = source
        source.loader, source.passes, source.position = weakref.ref(loader), source.passes + 1, 0
        source.is_open, source.is_in_evaluation_loop = True, source.role != "train" and _is_in_evaluation_loop()
        source.is_small = sum(one.nbytes for _, one in tensors_in(batch)) <= LARGEST_KEPT_BYTES
        if source.role == "train":
            source.rows.is_open, source.has_rested = not source.rows.count, False
            if source.lacks_set_epoch and source.passes > 1:
                source.linted_as = None
                self._lint(source)
        elif not source.is_compared:
            source.rows = leaks.Rows()
            source.scores_latest_weights = self._modes.is_only_evaluated(self._latest_weight())
        return source

    def _new_source(self, loader: Any) -> Source:
        made, named = self._made.get(loader), None
        if made:
            named = naming.split_assigned_at(made[0], made[2], made[1])
        stack = user_stack(sys._getframe())
        called, is_named_in_use = naming.split_of_caller(stack), naming.lines_name_a_split(stack)
        # As in `trainer.fit(model, DataLoader(train_set), DataLoader(val_set))`.
        if _is_in_evaluation_loop() and naming.line_names_validation(stack):
            called = "validation"
        line = f"{user_file(made[0])}:{made[2]}" if made else user_line()
        return Source(weakref.ref(loader), line, named or called, bool(named), is_named_in_use, leaks.Selection(loader))

    def _validated(self, source: Source) -> None:
        source.unused_fetches = 0
        if source.named == "train":
            return
        source.role = "validation"
        self._modes.validated(source.switches)
        if source.verdict:
            self._verdicts.setdefault(source, (source.passes, source.verdict))
            source.verdict = None
        self._lint(source)
        if self._training and not source.is_compared:
            self._inspect_overlap(source, list(self._training))
        for one in self._training:
            one.has_rested = True

    def _inspect_overlap(self, source: Source, training: list[Source]) -> None:
        overlap = leaks.overlap_of_rows([one.rows for one in training], source.rows)
        overlap = overlap or leaks.overlap_of_ids([one.selection for one in training], source.selection)
        # Validation may come early in the first epoch, when few of the training samples have been seen.
        source.is_compared = bool(overlap) or not any(one.rows.is_open for one in training) or source.passes > 8
        source.rows.is_open = False
        if (
            source.scores_latest_weights
            and source.is_meant_to_validate
            and (weight := self._latest_weight()) is not None
        ):
            trained = [(one.rows, one.selection) for one in training]
            self.folds.validated(trained, (source.rows, source.selection), weight, source.line)
        # One that is not known to validate is compared again, in case it comes back.
        source.is_compared &= source.is_meant_to_validate or source.passes > 1 or not overlap
        if not overlap:
            self._has_clean_validation |= source.is_compared
        elif source.scores_latest_weights or self._is_first_training:
            is_whole = len(source.selection.ids()) >= max(len(one.selection.ids()) for one in training) > 0
            self._leaks.append(_Leak(source, overlap, is_whole, source.scores_latest_weights))

    def _lint(self, source: Source) -> None:
        loader = source.loader()
        # A loader with no such name may draw pseudo-labels or features, from data that is augmented on purpose.
        is_clear = source.role == "train" or source.is_meant_to_validate
        if source.role in (None, source.linted_as) or not is_clear or loader is None or not self._lints_left:
            return
        from stepsight.data.loaders.lints import lint

        source.linted_as, self._lints_left = source.role, self._lints_left - 1
        findings = [replace(one, source=one.source or source.line) for one in lint(loader, str(source.role), LINT_S)]
        # A run of one epoch needs no `set_epoch`.
        later = [one for one in findings if one.rule == "missing-set-epoch" and source.passes < 2]
        source.lacks_set_epoch = bool(later)
        held = [one for one in findings if one.rule == "validation-augmented"]
        self._augmented += [(source, source.passes, one) for one in held]
        self._checker.report_lints([one for one in findings if one not in later + held])


def indices_drawn(iterator: Any, indices: Any, error: BaseException | None) -> None:
    """Workers are given their indices some batches ahead."""
    if error is None:
        state = iterator.__dict__
        if _INDICES not in state:
            state[_INDICES] = deque(maxlen=1024)
        state[_INDICES].append(indices)


def _is_in_evaluation_loop() -> bool:
    """Hugging Face's Trainer has a function of that name, and Lightning a module."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "evaluation_loop" or frame.f_code.co_filename.endswith("evaluation_loop.py"):
            return True
    return False
