"""Finds parameters that begin to get gradients in the middle of a training, and that no optimiser was told of."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from stepsight.checking.budget import Budget
from stepsight.checking.curves import spread
from stepsight.checking.pytorch.graph import Graph
from stepsight.checking.pytorch.models import ByIdentity, Models, own_parameters, parameters_of, submodules
from stepsight.checking.pytorch.readings import is_real
from stepsight.model.finding import Severity

# A copy that is only attacked or explained takes part in fewer updates in a row.
LASTING_UPDATES, MAX_PASSES = 5, 80
POLLED_PARAMETERS = 64
REVIEW_SHARE, FREE_REVIEW_S = 0.0005, 0.05


class Forgotten(NamedTuple):
    parameters: list[Any]
    severity: Severity
    evidence: str
    advice: str
    line: str | None


class Newcomers:
    """The first passes of a training are probed. Later graphs are read only after the script has changed a model."""

    def __init__(self, models: Models, suspect: Callable[[Forgotten], None]) -> None:
        self._models, self._suspect = models, suspect
        self._budget = Budget(REVIEW_SHARE, FREE_REVIEW_S)
        self._known: ByIdentity[bool] = ByIdentity()
        self._frozen: ByIdentity[bool] = ByIdentity()
        """The modules and the frozen parameters at the training's first update."""
        self._polled: list[weakref.ref[Any]] = []
        self._changes = 0
        self._has_begun = False
        self._end_review()

    @property
    def is_watching(self) -> bool:
        return self._passes_left > 0

    def begin_training(self) -> None:
        self._has_begun = False
        self._end_review()

    def before_backward(self, root: Any) -> None:
        """Call it while it is watching."""
        self._passes_left -= 1
        with self._budget:
            graph = Graph(root) if root is not None else None
            if graph is None or not graph.is_whole:
                self._end_review()
                return
            optimized = self._models.optimized()
            self._reaches_optimizer |= not optimized.isdisjoint(graph.parameters)
            self._outside |= {
                key: weakref.ref(leaf)
                for key, (leaf, _) in graph.parameters.items()
                if key not in optimized and isinstance(leaf, torch.nn.Parameter) and is_real(leaf)
            }

    def after_update(self, optimizer: Any) -> None:
        if not self._has_begun:
            self._note_models()
        elif self.is_watching:
            self._review(optimizer)
        elif self._has_changed() and self._budget.is_due:
            self._end_review()
            self._passes_left, self._changes = MAX_PASSES, self._models.changes
            self._polled = [one for one in self._polled if not _wants_gradient(one)]

    def _end_review(self) -> None:
        self._passes_left = self._updates = 0
        self._reaches_optimizer = False
        self._outside: dict[int, weakref.ref[Any]] = {}
        self._lasting: dict[int, weakref.ref[Any]] = {}
        """The parameters outside the optimisers that took part in this update, and in all of the review."""

    def _has_changed(self) -> bool:
        return self._changes != self._models.changes or any(map(_wants_gradient, self._polled))

    def _modules(self) -> list[Any]:
        inner = (one for top in self._models.tops() for one in submodules(top).values())
        return [*inner, *(module for module, _ in self._models.copies.items())]

    def _note_models(self) -> None:
        if not self._budget.is_due:
            return
        with self._budget:
            self._has_begun, self._changes = True, self._models.changes
            self._known, self._frozen, optimized = ByIdentity(), ByIdentity(), self._models.optimized()
            for module in self._modules():
                self._known[module] = True
                for parameter in own_parameters(module).values():
                    if not parameter.requires_grad and id(parameter) not in optimized:
                        self._frozen[parameter] = True
            frozen = self._frozen.items()
            self._polled = [weakref.ref(frozen[place][0]) for place in spread(len(frozen), POLLED_PARAMETERS)]

    def _review(self, optimizer: Any) -> None:
        outside, self._outside = self._outside, {}
        self._lasting = {key: one for key, one in outside.items() if not self._updates or key in self._lasting}
        self._updates += 1
        if self._lasting and self._updates < LASTING_UPDATES:
            return
        parameters = [one for reference in self._lasting.values() if (one := reference()) is not None]
        with self._budget:
            forgotten = self._judge(parameters, optimizer) if parameters else None
        self._end_review()
        if forgotten:
            self._suspect(forgotten)

    def _judge(self, parameters: list[Any], optimizer: Any) -> Forgotten | None:
        models, kind = self._models, type(optimizer).__name__
        made = models.optimizers.get(optimizer)
        line = made.line if made else None
        ids = set(map(id, parameters))
        # In the model's order, since a graph is read from its end.
        owned = {id(one): (one, module) for module in self._modules() for one in own_parameters(module).values()}
        held = [pair for key, pair in owned.items() if key in ids]
        new = [(one, module) for one, module in held if not self._known.get(module)]
        if new and not self._reaches_optimizer:
            return Forgotten(
                [one for one, _ in new],
                "error",
                f"The model was made anew after {kind} had begun to train. {kind} still holds the parameters of the "
                "old one, so the new model is never updated.",
                "Make a new optimiser for each new model, or load the weights into the old model with "
                "`load_state_dict`.",
                line,
            )
        names = models.names(parameters_of(optimizer))
        if added := [(one, module) for one, module in new if names.knows(one) and self._is_fresh(one, module)]:
            layer = added[0][1]
            around = (
                at for part, at in models.assigned.items() if any(one is layer for one in submodules(part).values())
            )
            return Forgotten(
                [one for one, _ in added],
                "error",
                f"No optimiser holds {names.list_parameters([one for one, _ in added])}. The layer was put into the "
                f"model after {kind} had begun to train, and is never updated.",
                "Make a new optimiser after the change, or call `optimizer.add_param_group`.",
                next((one.line for one in around), line),
            )
        if unfrozen := [one for one, _ in held if self._frozen.get(one) and not models.trained.get(one)]:
            return Forgotten(
                unfrozen,
                "warning",
                f"The script unfroze {models.names(unfrozen).list_parameters(unfrozen)} during training, but {kind} "
                "was made without what was frozen. So gradients are computed, and never applied.",
                "Call `optimizer.add_param_group` when you unfreeze, or give the optimiser the frozen parameters too "
                "from the start.",
                line,
            )
        return None

    def _is_fresh(self, parameter: Any, module: Any) -> bool:
        """A teacher or a perceptual loss may be put into the model too."""
        models = self._models
        is_given = models.trained.get(parameter) or models.copies.get(module) or models.is_pretrained(module)
        return bool(module.training) and not is_given


def _wants_gradient(reference: "weakref.ref[Any]") -> bool:
    return (parameter := reference()) is not None and parameter.requires_grad
