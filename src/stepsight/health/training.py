"""Groups runs into trainings, and sorts each training's curves by role: loss, learning rate and so on.

A *run* is one folder of event files. A *training* is the runs of one model, such as Keras's `train` and `validation`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepsight.health import names
from stepsight.health.names import TagMeaning
from stepsight.health.robust_statistics import TagCurve
from stepsight.model.run_record import SCALARS_FOLDER
from stepsight.model.series import Series

Histogram = tuple[int, NDArray[np.float64]]
"""A step, and rows of left edge, right edge and count."""


@dataclass(frozen=True, kw_only=True)
class RunLogs:
    """What one run logged."""

    run: str
    scalars: Mapping[str, Series]
    histograms: Mapping[str, Callable[[], list[Histogram]]] = field(default_factory=dict)
    """By tag, a function that reads a few histograms, spread from the first to the last."""


def _parse_run_name(run: str) -> tuple[str, TagMeaning]:
    """The name of the training that a run belongs to, and the role that the run's own name suggests.

    Keras writes `train` and `validation`; PyTorch's `add_scalars` writes `loss_train` and `loss_val`.
    """
    parent, _, last = run.rpartition("/")
    words = names.words_of(last)
    if set(words) <= names.TRAINING | names.VALIDATION | names.LOSSES and set(words) - names.LOSSES:
        return parent or ".", TagMeaning(names.VALIDATION_LOSS if set(words) & names.VALIDATION else names.LOSS)
    return run, TagMeaning(names.OTHER)


def trainings_among(runs: Iterable[str]) -> list[list[str]]:
    """Groups the runs by training. In each group, the run with the training loss comes first."""
    groups: dict[str, list[str]] = defaultdict(list)
    # The speed and resource use that `stepsight run` logs are judged by the rules about whole runs.
    for run in (name for name in runs if not SCALARS_FOLDER.search(name)):
        groups[_parse_run_name(run)[0]].append(run)
    order = {names.LOSS: 0, names.OTHER: 1, names.VALIDATION_LOSS: 2}
    return [sorted(group, key=lambda run: order[_parse_run_name(run)[1].role]) for group in groups.values()]


class Training:
    def __init__(self, runs: list[RunLogs], overrides: Mapping[str, str]) -> None:
        self.runs, self._overrides = runs, overrides
        self.curves: list[TagCurve] = []
        self.meaning_of: dict[TagCurve, TagMeaning] = {}
        tags = [tag for logged in runs for tag in logged.scalars if not self.ignores(tag)]
        self.has_moving_target = names.losses_need_not_fall(tags) or names.run_has_moving_target(runs[0].run)
        for logged in runs:
            is_validation_run = _parse_run_name(logged.run)[1].role == names.VALIDATION_LOSS
            for tag, series in logged.scalars.items():
                if len(series) and not self.ignores(tag):
                    self.curves.append(TagCurve(logged.run, tag, series))
                    self.meaning_of[self.curves[-1]] = self._name(tag, is_validation_run)

    def ignores(self, tag: str) -> bool:
        return names.overridden(tag, self._overrides) == names.IGNORE

    def _name(self, tag: str, is_validation_run: bool) -> TagMeaning:
        name = names.recognise(tag)
        if role := names.overridden(tag, self._overrides):
            name = TagMeaning(role, names.words_of(tag) if role == names.GRADIENT_NORM else ())
        elif name.role in (names.LOSS, names.VALIDATION_LOSS) and self.has_moving_target:
            return name._replace(role=names.MOVING_TARGET_LOSS)
        return name._replace(role=names.VALIDATION_LOSS) if is_validation_run and name.role == names.LOSS else name

    def with_role(self, role: str) -> list[TagCurve]:
        return [curve for curve in self.curves if self.meaning_of[curve].role == role and len(curve)]

    @cached_property
    def losses(self) -> list[TagCurve]:
        """The curves of the loss that is minimised, the longest first.

        One term of a loss may rise while the total falls. So without a total, a term counts only if it is the only one.
        """
        candidates = [curve for curve in self.with_role(names.LOSS) if curve.is_in_time_order]
        named = [curve for curve in candidates if names.overridden(curve.tag, self._overrides)]
        called_loss = [curve for curve in candidates if set(names.words_of(curve.tag)) & names.LOSSES] or candidates
        totals = named or [curve for curve in called_loss if not self.meaning_of[curve].subject]
        if not totals and len({self.meaning_of[curve].subject for curve in called_loss}) == 1:
            totals = called_loss
        return sorted(totals, key=len, reverse=True)

    @cached_property
    def validation_losses(self) -> list[TagCurve]:
        """The validation curves that match `losses`, longest first. On a tie, prefers one with a tag of its own."""
        candidates = [curve for curve in self.with_role(names.VALIDATION_LOSS) if curve.is_in_time_order]
        subjects = {(), *(self.meaning_of[curve].subject for curve in self.losses)}
        named = [curve for curve in candidates if names.overridden(curve.tag, self._overrides)]
        matching = named or [curve for curve in candidates if self.meaning_of[curve].subject in subjects]
        tags = {curve.tag for curve in self.losses}
        return sorted(matching, key=lambda curve: (-len(curve), curve.tag not in tags))

    def missing_loss(self, min_points: int) -> str | None:
        """Why there is no training loss with this many points, and what to log; None if there is one."""
        if self.losses and len(self.losses[0]) >= min_points:
            return None
        if self.losses:
            return f"Needs {min_points} points of the training loss. Log it more often."
        if self.with_role(names.MOVING_TARGET_LOSS):
            return (
                "This looks like reinforcement learning or a GAN, whose losses need not fall. "
                "If one should, name it with `--tag loss=TAG`."
            )
        if self.with_role(names.LOSS):
            return (
                "No one curve is clearly the training loss. Log the total as `train/loss` against a step that only "
                "rises, or name it with `--tag loss=TAG`."
            )
        return "Needs a training loss. Log it as `train/loss`, or name yours with `--tag loss=TAG`."

    @cached_property
    def layer_norms(self) -> list[TagCurve]:
        return [curve for curve in self.with_role(names.GRADIENT_NORM) if self.meaning_of[curve].subject]

    def histograms_of(self, words: frozenset[str]) -> list[tuple[str, str, Callable[[], list[Histogram]]]]:
        """The run, tag and reader of each histogram that has one of the words in its name."""
        return [
            (logged.run, tag, read)
            for logged in self.runs
            for tag, read in logged.histograms.items()
            if words & set(names.words_of(tag)) and not self.ignores(tag)
        ]
