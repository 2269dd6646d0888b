"""`untrained-parameters`: parameters that ask for gradients, and are in no optimiser or get none."""

import functools
import itertools
from typing import Any

import torch

from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.cuts import Cuts
from stepsight.checking.pytorch.graph import Graph, order_of
from stepsight.checking.pytorch.later_parameters import may_be_added_later
from stepsight.checking.pytorch.models import (
    ByIdentity,
    Models,
    Names,
    gradient_of,
    own_parameters,
    parameters_in,
    parameters_of,
)
from stepsight.checking.pytorch.newcomers import Forgotten, Newcomers
from stepsight.checking.pytorch.probe import ModuleCall, Probe
from stepsight.checking.pytorch.readings import Readings, is_real
from stepsight.checking.pytorch.suspicions import Suspicion, suspect
from stepsight.checking.user_code import user_line

RULE = "untrained-parameters"
# A suspicion is reported after this many updates, in which a GAN's other network or a rare branch has had its turn.
PATIENCE = 20
EMPTY_UPDATES = 5
# Nobody accumulates more batches than the first for one update. The second is enough once the script has ended.
BACKWARDS_WITHOUT_UPDATE, BACKWARDS_BY_THE_END = 4096, 100


class UntrainedParameters:
    def __init__(self, checker: Checker, models: Models, readings: Readings) -> None:
        self._checker, self._models, self._readings = checker, models, readings
        self._suspicions: list[Suspicion] = []
        self._updates = self._backwards = 0
        self._has_updated: ByIdentity[bool] = ByIdentity()
        self._empty_updates: ByIdentity[int] = ByIdentity()
        self._idle: dict[int, Suspicion] = {}
        """About the optimisers that have gradients and have not stepped, by the order in which they were made."""
        self._unchanged: set[int] = set()
        self._postponed: list[Suspicion] = []
        """Until the script's end, since it may still give those parameters to an optimiser."""
        self._groups: ByIdentity[int] = ByIdentity()
        self._cuts = Cuts(models)
        self.newcomers = Newcomers(models, self._suspect_newcomers)

    @property
    def is_watching(self) -> bool:
        is_idle = self._idle and self._backwards < BACKWARDS_BY_THE_END
        return bool(self._suspicions or is_idle or self._cuts.is_watching or self.newcomers.is_watching)

    def inspect(self, probe: Probe, graph: Graph, names: Names) -> None:
        optimized = self._models.optimized()
        if not optimized or not graph.is_whole:
            return
        self._updates = 0
        outside = [
            (leaf, order_of(node))
            for leaf, node in graph.parameters.values()
            if id(leaf) not in optimized and isinstance(leaf, torch.nn.Parameter) and is_real(leaf)
        ]
        if outside:
            self._inspect_outside(sorted(outside, key=lambda pair: pair[1]), probe, graph, names, optimized)
        self._cuts.inspect(probe, graph, optimized)
        # A script that only explains or attacks a model may still make its optimiser, to load a checkpoint.
        if any(call.module.training for call in probe.calls) or not probe.calls:
            self._inspect_optimizers(graph)

    def after_backward(self) -> None:
        self._backwards += 1
        self._cuts.backward_begins()
        # By the script's end its model may be gone, so the weights are compared now.
        if self._backwards == BACKWARDS_BY_THE_END:
            for number, suspicion in self._idle.items():
                suspicion.if_unchanged(self._readings, functools.partial(self._unchanged.add, number))
                suspicion.if_gradients_are_zero(self._readings, functools.partial(self._unchanged.discard, number))
        if self._backwards == BACKWARDS_WITHOUT_UPDATE and not self._has_updated:
            self.report_idle_optimizers()

    def gradients_ready(self, optimizer: Any) -> None:
        """Call it in each update, while the gradients are as the optimiser sees them."""
        if self._postponed and self._groups.get(optimizer) != len(optimizer.param_groups):
            self._groups[optimizer] = len(optimizer.param_groups)
            self._postponed = self._still_standing(self._postponed)
        self._cuts.gradients_ready(optimizer)
        count = self._empty_updates.get(optimizer)
        if count is not None and count < 0 and not (self._suspicions or self._cuts.is_watching):
            return
        self._has_updated[optimizer] = True
        if made := self._models.optimizers.get(optimizer):
            self._idle.pop(made.order, None)
        if (count or 0) >= 0:
            self._count_empty_update(optimizer, count or 0)
        self._suspicions = [one for one in self._suspicions if one.is_outside_optimizer or not one.has_gradient]
        self._updates += 1
        if self._updates >= PATIENCE:
            self.settle()

    def settle(self) -> None:
        """Reports the suspicions that still stand. A run that was too short to clear them reports none."""
        suspicions, self._suspicions = self._suspicions + self._cuts.take(), []
        for suspicion in self._still_standing(suspicions) if self._updates >= EMPTY_UPDATES else ():
            suspicion.if_unchanged(self._readings, functools.partial(self._confirm, suspicion))

    def finish(self) -> None:
        self.settle()
        for suspicion in self._still_standing(self._postponed):
            self._report(suspicion)

    def _still_standing(self, suspicions: list[Suspicion]) -> list[Suspicion]:
        optimized = self._models.optimized() if suspicions else set()
        return [
            suspicion
            for suspicion in suspicions
            if not (suspicion.is_outside_optimizer and any(id(one()) in optimized for one in suspicion.parameters))
        ]

    def _confirm(self, suspicion: Suspicion) -> None:
        if suspicion.may_join_later:
            self._postponed += self._still_standing([suspicion])
        else:
            self._report(suspicion)

    def report_idle_optimizers(self) -> None:
        for number in self._unchanged.intersection(self._idle):
            self._report(self._idle[number])

    def _inspect_outside(
        self, outside: list[tuple[Any, int]], probe: Probe, graph: Graph, names: Names, optimized: set[int]
    ) -> None:
        models, parameters = self._models, [leaf for leaf, _ in outside]
        callers = {id(one): call for call in probe.calls for one in own_parameters(call.module).values()}
        trained_from = min(
            (order_of(node) for key, (_, node) in graph.parameters.items() if key in optimized), default=-1
        )
        optimizer, made = max(models.optimizers.items(), key=lambda item: item[1].order)
        kind = type(optimizer).__name__
        own = names.list_parameters
        trained_names = models.names(one for other, _ in models.optimizers.items() for one in parameters_of(other))

        def assigned_late(leaf: Any) -> Any:
            call = callers.get(id(leaf))
            modules = [one.module for one in _chain(call)] or [names.owners.get(id(leaf))]
            late = [one for module in modules if (one := models.assigned.get(module)) and one.order > made.order]
            is_new = late and trained_names.knows(leaf) and not models.replaced.get(modules[0])
            return late[-1] if is_new else None

        def is_fresh(leaf: Any) -> bool:
            owner = callers[id(leaf)].module if id(leaf) in callers else names.owners.get(id(leaf))
            if owner is None or models.trained.get(leaf) or models.copies.get(owner):
                return False
            return bool(owner.training) and not models.is_pretrained(owner)

        fresh = [(leaf, order) for leaf, order in outside if is_fresh(leaf)]
        if late := [leaf for leaf in parameters if assigned_late(leaf)]:
            self._suspect(
                late,
                "error",
                f"{own(late)} {_are(late)} in no optimiser, and never updated. The layer was put into the model after "
                f"{kind} had been made{_at(made.line)}.",
                "Make the optimiser after the model's last change, or call `optimizer.add_param_group`.",
                assigned_late(late[0]).line,
            )
        elif hidden := [leaf for leaf, _ in fresh if _is_unregistered(callers.get(id(leaf)), optimized)]:
            call = callers[id(hidden[0])]
            self._suspect(
                hidden,
                "error",
                f"`{type(call.outermost.module).__name__}` calls a `{type(call.module).__name__}` that is not one of "
                f"its submodules, so `parameters()` leaves it out and it is never updated.",
                "Make the layer in `__init__`, and keep it in an attribute, an `nn.ModuleList` or an `nn.ModuleDict`, "
                "not in a plain list or dict.",
                call.line,
            )
            self._suspicions[-1].may_be_temporary, self._suspicions[-1].may_join_later = True, False
        elif trained_from >= 0:
            # Weights that were loaded, or that come before all trained ones, are a backbone that is meant to stay.
            later = [leaf for leaf, order in fresh if order > trained_from]
            forgotten = _behind_trained(later, probe, graph, optimized.intersection(names.owners))
            listed = forgotten or parameters
            self._suspect(
                listed,
                "warning" if forgotten else "info",
                f"{own(listed)} {_are(listed)} in no optimiser, and never updated, though gradients are computed for "
                f"{'it' if len(listed) == 1 else 'them'} in every step.",
                f"Pass them to {kind} too. If they are meant to stay as they are, call `requires_grad_(False)` on "
                "them, which also saves time.",
                made.line,
            )

    def _inspect_optimizers(self, graph: Graph) -> None:
        for optimizer, made in self._models.optimizers.items():
            used = [one for one in parameters_of(optimizer) if id(one) in graph.parameters and is_real(one)]
            if used and not self._has_updated.get(optimizer) and made.order not in self._idle:
                names = self._models.names(used).list_parameters(used)
                self._idle[made.order] = suspect(
                    used,
                    "error",
                    f"`step` is never called on {type(optimizer).__name__}, so {names} {_are(used)} never updated.",
                    "Call `optimizer.step()` after `loss.backward()`.",
                    made.line,
                )

    def _count_empty_update(self, optimizer: Any, count: int) -> None:
        """The count is -1 once the optimiser has seen a gradient."""
        parameters = [one for one in parameters_of(optimizer) if one.requires_grad]
        if not parameters or any(gradient_of(one) is not None for one in parameters):
            self._empty_updates[optimizer] = -1
            return
        self._empty_updates[optimizer] = count + bool(self._backwards)
        # Beside another optimiser, this one may belong to a head that is not in use.
        if count + 1 == EMPTY_UPDATES and all(other >= 0 for _, other in self._empty_updates.items()):
            made = self._models.optimizers.get(optimizer)
            self._suspicions.append(
                suspect(
                    parameters,
                    "error",
                    f"None of the parameters of {type(optimizer).__name__}{_at(made and made.line)} has a gradient "
                    "when `step` is called, so nothing is trained.",
                    "Call `zero_grad` before `backward` or after `step`, not between them. Check that the optimiser "
                    "was given the parameters of the model that is being run, and that nothing detaches the loss.",
                    user_line(),
                )
            )

    def _suspect(self, *arguments: Any) -> None:
        """Of parameters that are in no optimiser."""
        self._suspicions.append(suspicion := suspect(*arguments))
        suspicion.is_outside_optimizer, suspicion.may_join_later = True, may_be_added_later()

    def _suspect_newcomers(self, forgotten: Forgotten) -> None:
        self._updates = 0
        self._suspect(*forgotten)

    def _report(self, one: Suspicion) -> None:
        self._checker.report(RULE, one.severity, one.evidence, one.advice, source=one.line)


def _behind_trained(parameters: list[Any], probe: Probe, graph: Graph, trained: set[int]) -> list[Any]:
    """Those whose layers only ever work on what trained layers have computed.

    A network that stays random on purpose also runs on plain data, to give targets or features to compare with.
    """
    fed = graph.fed_by(trained) if parameters else set()
    is_fed: dict[int, bool] = {}
    for call in probe.calls:
        for key in map(id, own_parameters(call.module).values()):
            is_fed[key] = is_fed.get(key, True) and not fed.isdisjoint(call.orders)

    def is_used_on_fed(leaf: Any) -> bool:
        """For a weight that no module's call shows. Its first node may only transpose it."""
        node = graph.parameters[id(leaf)][1]
        return any(order_of(one) in fed for one in (node, graph.consumers[node]) if one is not None)

    return [leaf for leaf in parameters if is_fed.get(id(leaf), is_used_on_fed(leaf))]


def _chain(call: ModuleCall | None) -> list[ModuleCall]:
    """The call, and those around it."""
    return [call, *_chain(call.parent)] if call else []


def _is_unregistered(call: ModuleCall | None, optimized: set[int]) -> bool:
    """Whether a model that is being trained calls this layer, and does not hold it."""
    if call is None or call.parent is None:
        return False
    held = set(map(id, parameters_in(call.outermost.module)))
    own = itertools.islice(own_parameters(call.module).values(), 1)
    return not held.isdisjoint(optimized) and held.isdisjoint(map(id, own))


def _are(parameters: list[Any]) -> str:
    return "is" if len(parameters) == 1 else "are"


def _at(line: str | None) -> str:
    return f" (at {line})" if line else ""
