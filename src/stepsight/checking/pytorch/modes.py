"""`wrong-mode`: dropout or batch norm stays in evaluation mode after validating, or validates in training mode."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking.checker import Checker
from stepsight.checking.pytorch.models import (
    ByIdentity,
    Models,
    gradient_of,
    own_parameters,
    parameters_in,
    parameters_of,
    submodules,
)
from stepsight.checking.pytorch.probe import DROPOUTS, Probe
from stepsight.checking.user_code import user_file, user_line
from stepsight.model.finding import Severity

RULE = "wrong-mode"
UPDATES_IN_EVALUATION_MODE = 3
_MONTE_CARLO = re.compile(r"(?i:monte_?carlo|uncertain|(^|_)mc($|_|drop))|^MC[A-Z]")


@dataclass
class _Switch:
    """A call of `eval` that no `train` has followed."""

    line: str | None
    number: int
    interrupts_training: bool
    is_recent: bool = True
    """No backward pass has come since."""
    has_evaluated: bool = False
    has_read_validation_set: bool = False
    updates: int = 0
    optimized: set[int] = field(default_factory=set)
    """The ids of the parameters of those updates."""


class Verdict(NamedTuple):
    """It holds if the call that was followed turns out to be validation."""

    evidence: str
    advice: str
    line: str | None
    severity: Severity = "warning"


class Modes:
    def __init__(self, checker: Checker, models: Models) -> None:
        self._checker, self._models = checker, models
        self.switches: ByIdentity[_Switch] = ByIdentity()
        self.count = 0
        """Of the switches to evaluation mode."""
        self._has_updated = False
        self.is_training_mode_asked = False
        """Since the last backward pass, as for Monte Carlo dropout or to measure batch norm's statistics again."""

    def switching(self, module: Any, is_training: bool) -> None:
        if is_training:
            self.is_training_mode_asked = True
            self.switches.discard(module)
        else:
            self._models.note(module)
            self.count += 1
            self.switches[module] = _Switch(user_line(), self.count, self._has_updated and module.training)
            if not torch.is_grad_enabled():
                self.gradients_turned_off()

    def gradients_turned_off(self) -> None:
        for _, switch in self.switches.items():
            switch.has_evaluated |= switch.is_recent and switch.interrupts_training

    def validated(self, count: int) -> None:
        """A validation set was read after that many switches."""
        for _, switch in self.switches.items():
            if switch.is_recent and switch.number <= count:
                switch.has_evaluated = switch.has_read_validation_set = True

    def is_only_evaluated(self, weight: Any) -> bool:
        """Whether the model that holds this weight, and no other, was just put into evaluation mode."""
        models = [module for module, switch in self.switches.items() if switch.is_recent]
        return bool(models) and all(any(one is weight for one in parameters_in(model)) for model in models)

    def before_backward(self) -> None:
        self.is_training_mode_asked = False
        if self.switches:
            for module, switch in self.switches.items():
                switch.is_recent = False
                if not switch.has_evaluated:
                    self.switches.discard(module)

    def gradients_ready(self, optimizer: Any) -> None:
        self._has_updated = True
        if self.switches:
            for module, switch in self.switches.items():
                switch.updates += not switch.is_recent
                switch.optimized.update(map(id, parameters_of(optimizer)))
                if switch.updates >= UPDATES_IN_EVALUATION_MODE:
                    self.switches.discard(module)
                    self._inspect_switched(module, switch)

    def _inspect_switched(self, model: Any, switch: _Switch) -> None:
        inner = list(submodules(model).values())
        used = [one for one in parameters_in(model) if gradient_of(one) is not None]
        trained = [one for one in used if id(one) in switch.optimized]
        # A script that has switched a part back has chosen each part's mode. And a head is often refitted in this mode.
        if 2 * len(trained) <= len(used) or any(one.training for one in inner):
            return
        # `no_grad` also serves a teacher or a metric, and then says nothing of a part that was frozen on purpose.
        if not switch.has_read_validation_set and self._is_beside_training_layers(model):
            return
        ids = set(map(id, trained))
        affected = [one for one in inner if _drops(one) or (_tracks(one) and id(one.weight) in ids)]
        if affected:
            self._checker.report(
                RULE,
                "error",
                f"The model was put into evaluation mode to validate, and has stayed in it while training went on. So "
                f"{self._models.names(trained).list_modules(affected)} no longer "
                f"{'acts' if len(affected) == 1 else 'act'} as in training.",
                "Call `model.train()` after validating, or at the start of each epoch.",
                source=switch.line,
            )

    def _is_beside_training_layers(self, part: Any) -> bool:
        models = (list(submodules(top).values()) for top in self._models.tops())
        layers = (one for modules in models if any(one is part for one in modules) for one in modules)
        return any(one.training and own_parameters(one) for one in layers)

    def inspect_evaluation(self, probe: Probe) -> Verdict | None:
        call = probe.calls[-1].outermost
        model = call.module
        trained = [one for one in parameters_in(model) if self._models.trained.get(one)]
        if not trained:
            return None
        called = [one.module for one in probe.calls if one.outermost is call]
        names = [*(function for _, function, _ in probe.callers[:2]), *(type(one).__name__ for one in called)]
        if any(map(_MONTE_CARLO.search, names)):
            return None
        # The layers of a compiled model are not seen being called.
        has_run = called if any(not vars(one).get("_modules") for one in called) else submodules(model).values()
        distinct = {id(one): one for one in has_run}.values()
        active = [one for one in distinct if one.training and (_drops(one) or _tracks(one))]
        if model.training and active:
            learns = " Batch norm also learns from the validation data." if any(map(_tracks, active)) else ""
            return Verdict(
                f"The model validates in training mode, with {self._models.names(trained).list_modules(active)} "
                f"switched on. The score is noisy, and is not that of the model which you would deploy.{learns}",
                "Call `model.eval()` before validating, and `model.train()` after.",
                call.line,
                "info" if self.is_training_mode_asked else "warning",
            )
        for file, line in probe.dropouts if not (model.training or self.is_training_mode_asked) else ():
            if _omits_training(file, line):
                return Verdict(
                    "This dropout stays on in evaluation mode, since the function's `training` is True by default.",
                    "Pass `training=self.training`, or use `nn.Dropout`.",
                    f"{user_file(file)}:{line}",
                )
        return None

    def report(self, verdict: Verdict) -> None:
        self._checker.report(RULE, verdict.severity, verdict.evidence, verdict.advice, source=verdict.line)


def _omits_training(file: str, line: int) -> bool:
    """Whether a dropout function is called there without that argument. With it, it is meant to stay on."""
    calls = (one for one in ast.walk(source_file(file).tree) if isinstance(one, ast.Call) and one.lineno == line)
    return any(
        ast.unparse(call.func).rpartition(".")[2] in DROPOUTS
        and len(call.args) < 3
        and not any(one.arg in ("training", None) for one in call.keywords)
        for call in calls
    )


def _drops(module: Any) -> bool:
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return bool(module.p > 0)
    # A recurrent module drops only between its layers.
    is_stacked = isinstance(module, nn.RNNBase) and module.num_layers > 1
    return (is_stacked or isinstance(module, nn.MultiheadAttention)) and module.dropout > 0


def _tracks(module: Any) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats
