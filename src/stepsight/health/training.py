"""One training as the rules see it: its curves, sorted by what they hold."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stepsight.health import names
from stepsight.health.names import Name
from stepsight.health.robust_statistics import Curve
from stepsight.model.series import Series

Histogram = tuple[int, NDArray[np.float64]]
"""A step, and rows of left edge, right edge and count."""


@dataclass(frozen=True, kw_only=True)
class Logged:
    """What one run logged."""

    run: str
    scalars: Mapping[str, Series]
    histograms: Mapping[str, Callable[[], list[Histogram]]] = field(default_factory=dict)
    """Each reads a few of the tag's histograms, from the first to the last."""


def _parts(run: str) -> tuple[str, Name]:
    """What a run shares with the rest of its training, and what its own name says that it holds.

    Keras writes `train` and `validation`; PyTorch's `add_scalars` writes `loss_train` and `loss_val`.
    """
    parent, _, last = run.rpartition("/")
    words = names.words_of(last)
    if set(words) <= names.TRAINING | names.VALIDATION | names.LOSSES and set(words) - names.LOSSES:
        return parent or ".", Name(names.VALIDATION_LOSS if set(words) & names.VALIDATION else names.LOSS)
    return run, Name(names.OTHER)


def trainings_among(runs: Iterable[str]) -> list[list[str]]:
    """The runs that belong together, the one that trains first."""
    groups: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        groups[_parts(run)[0]].append(run)
    order = {names.LOSS: 0, names.OTHER: 1, names.VALIDATION_LOSS: 2}
    return [sorted(group, key=lambda run: order[_parts(run)[1].role]) for group in groups.values()]


class Training:
    def __init__(self, runs: list[Logged], overrides: Mapping[str, str]) -> None:
        self.runs, self._overrides = runs, overrides
        self.curves: list[Curve] = []
        self.name_of: dict[Curve, Name] = {}
        tags = [tag for logged in runs for tag in logged.scalars if not self.ignores(tag)]
        self.losses_are_free = names.losses_need_not_fall(tags) or names.run_has_moving_target(runs[0].run)
        for logged in runs:
            validates = _parts(logged.run)[1].role == names.VALIDATION_LOSS
            for tag, series in logged.scalars.items():
                if len(series) and not self.ignores(tag):
                    self.curves.append(Curve(logged.run, tag, series))
                    self.name_of[self.curves[-1]] = self._name(tag, validates)

    def ignores(self, tag: str) -> bool:
        return names.overridden(tag, self._overrides) == names.IGNORE

    def _name(self, tag: str, validates: bool) -> Name:
        name = names.recognise(tag)
        if role := names.overridden(tag, self._overrides):
            name = Name(role, names.words_of(tag) if role == names.GRADIENT_NORM else ())
        elif name.role in (names.LOSS, names.VALIDATION_LOSS) and self.losses_are_free:
            return name._replace(role=names.FREE_LOSS)
        return name._replace(role=names.VALIDATION_LOSS) if validates and name.role == names.LOSS else name

    def having(self, role: str) -> list[Curve]:
        return [curve for curve in self.curves if self.name_of[curve].role == role and len(curve)]

    @cached_property
    def losses(self) -> list[Curve]:
        """The curves of the loss that is minimised, the longest first.

        Of a loss's terms, any may rise while their sum falls, so without a total only a lone one counts.
        """
        every = [curve for curve in self.having(names.LOSS) if curve.is_one_sweep]
        named = [curve for curve in every if names.overridden(curve.tag, self._overrides)]
        called_loss = [curve for curve in every if set(names.words_of(curve.tag)) & names.LOSSES] or every
        whole = named or [curve for curve in called_loss if not self.name_of[curve].subject]
        if not whole and len({self.name_of[curve].subject for curve in called_loss}) == 1:
            whole = called_loss
        return sorted(whole, key=len, reverse=True)

    @cached_property
    def validation_losses(self) -> list[Curve]:
        """The twins of `losses`. Of two that are equally long, the one that counts steps as the loss does is first."""
        every = [curve for curve in self.having(names.VALIDATION_LOSS) if curve.is_one_sweep]
        subjects = {(), *(self.name_of[curve].subject for curve in self.losses)}
        named = [curve for curve in every if names.overridden(curve.tag, self._overrides)]
        twins = named or [curve for curve in every if self.name_of[curve].subject in subjects]
        tags = {curve.tag for curve in self.losses}
        return sorted(twins, key=lambda curve: (-len(curve), curve.tag not in tags))

    def missing_loss(self, fewest_points: int) -> str | None:
        """Why there is no training loss with this many points, and what to log; None if there is one."""
        if self.losses and len(self.losses[0]) >= fewest_points:
            return None
        if self.losses:
            return f"Needs {fewest_points} points of the training loss. Log it more often."
        if self.having(names.FREE_LOSS):
            return (
                "This looks like reinforcement learning or a GAN, whose losses need not fall. "
                "If one should, name it with `--tag loss=TAG`."
            )
        if self.having(names.LOSS):
            return (
                "No one curve is clearly the training loss. Log the total as `train/loss` against a step that only "
                "rises, or name it with `--tag loss=TAG`."
            )
        return "Needs a training loss. Log it as `train/loss`, or name yours with `--tag loss=TAG`."

    @cached_property
    def layer_norms(self) -> list[Curve]:
        return [curve for curve in self.having(names.GRADIENT_NORM) if self.name_of[curve].subject]

    def histograms_of(self, words: frozenset[str]) -> list[tuple[str, str, Callable[[], list[Histogram]]]]:
        """The run, tag and reader of each histogram that has one of the words in its name."""
        return [
            (logged.run, tag, read)
            for logged in self.runs
            for tag, read in logged.histograms.items()
            if words & set(names.words_of(tag)) and not self.ignores(tag)
        ]
