"""Finds the line, such as a `detach`, that keeps gradients from weights which an optimiser steps.

With several optimisers, the backward passes before each one's update are its turn. A cut in another's turn is right.
"""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking.pytorch.graph import Graph
from stepsight.checking.pytorch.models import ByIdentity, Models, own_parameters, parameters_of
from stepsight.checking.pytorch.probe import ModuleCall, Probe
from stepsight.checking.pytorch.suspicions import Suspicion, suspect
from stepsight.checking.user_code import user_file, user_line

CUTS = re.compile(r"\.detach_?\(|\.data\b|\.numpy\(|\.tolist\(|torch\.(tensor|(Float)?Tensor|from_numpy)\(|Variable\(")
FEWEST_EMPTY_UPDATES = 2


class _Place(NamedTuple):
    file: str
    line: int
    following: str
    """The first layer after it that is trained."""


@dataclass
class _Cut:
    suspicion: Suspicion
    names: str
    turn: int
    empty_updates: int = 0
    """Of the optimiser that holds the weights."""


class Cuts:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._cuts: list[_Cut] = []
        self._turn, self._has_updated = 0, False
        self._place: _Place | None = None
        self._places: ByIdentity[_Place] = ByIdentity()
        """The cut before the first trained layer: in this turn, and in each optimiser's."""

    @property
    def is_watching(self) -> bool:
        return bool(self._cuts)

    def backward_begins(self) -> None:
        if self._has_updated:
            self._turn, self._has_updated, self._place = self._turn + 1, False, None

    def inspect(self, probe: Probe, graph: Graph, optimized: set[int]) -> None:
        """An unused head lacks gradients too. After a cut, the first layer that is trained starts from bare data."""
        self.backward_begins()
        cut: list[ModuleCall] = []
        for call in (one for one in probe.calls if one.records_gradients and one.orders):
            if not any(id(one) in optimized for one in own_parameters(call.module).values()):
                continue
            if not graph.has_node_among(call.orders):
                cut.append(call)
                continue
            between = probe.lines[max(cut[-1].lines_before - 1, 0) if cut else 0 : call.lines_before]
            lines = [one for one in between if CUTS.search(source_file(one[0]).text_of(one[1]))]
            if call.starts_anew and lines:
                self._note(cut, call, *lines[0 if cut else -1])
            return

    def gradients_ready(self, optimizer: Any) -> None:
        self._has_updated = True
        if self._place:
            self._places[optimizer] = self._place
        self._cuts = [one for one in self._cuts if not one.suspicion.has_gradient]
        held = set(map(id, parameters_of(optimizer))) if self._cuts else set()
        for cut in self._cuts:
            if any(id(one()) in held for one in cut.suspicion.parameters):
                if not cut.empty_updates and cut.turn != self._turn:
                    cut.suspicion = self._in_own_turn(cut, optimizer)
                cut.empty_updates += 1

    def take(self) -> list[Suspicion]:
        """Weights whose optimiser has hardly stepped may have their turn in a later phase."""
        cuts, self._cuts = self._cuts, []
        return [one.suspicion for one in cuts if one.empty_updates >= FEWEST_EMPTY_UPDATES]

    def _note(self, cut: list[ModuleCall], following: ModuleCall, file: str, line: int) -> None:
        parameters = [one for call in cut for one in own_parameters(call.module).values() if one.requires_grad]
        names = self._models.names([*parameters, *own_parameters(following.module).values()])
        place = self._place = _Place(file, line, names.of_module(following.module))
        if cut:
            is_meant = all(not call.module.training or self._models.is_pretrained(call.module) for call in cut)
            listed = names.list_parameters(parameters)
            suspicion = suspect(
                parameters,
                "info" if is_meant or _is_conditional(file, line) else "warning",
                _evidence(listed, place),
                "Pass the tensor on as it is. If the earlier layers are meant to stay as they are, call "
                "`requires_grad_(False)` on them.",
                f"{user_file(file)}:{line}",
            )
            self._cuts.append(_Cut(suspicion, listed, self._turn))

    def _in_own_turn(self, cut: _Cut, optimizer: Any) -> Suspicion:
        if place := self._places.get(optimizer):
            source = f"{user_file(place.file)}:{place.line}"
            return replace(cut.suspicion, evidence=_evidence(cut.names, place), line=source)
        return replace(
            cut.suspicion,
            evidence=f"No gradient reaches {cut.names}, so this step of {type(optimizer).__name__} leaves them alone.",
            advice="Compute this optimiser's loss from the layers' output as it is, and not from a detached copy.",
            line=user_line(),
        )


def _evidence(names: str, place: _Place) -> str:
    return f"No gradient reaches {names}. This line cuts the graph, so {place.following} gets values with no history."


def _is_conditional(file: str, line: int) -> bool:
    """Whether the line is a branch, as in `if step < warm_up: features = features.detach()`."""
    source = source_file(file)
    tests = [one.test for one in source.enclosing(line)[-2:] if isinstance(one, ast.If)]
    return " if " in source.text_of(line) or any("__name__" not in ast.unparse(one) for one in tests)
