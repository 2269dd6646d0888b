"""Hears of a PyTorch loop's fetches, backward passes and updates, and passes each to the checks that need it."""

import contextlib
import functools
import math
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

import torch

from stepsight.checking.checker import Checker
from stepsight.checking.pytorch import input_scale, loss_inputs
from stepsight.checking.pytorch.evaluation import Evaluation
from stepsight.checking.pytorch.folds import Fold
from stepsight.checking.pytorch.graph import Graph, order_of
from stepsight.checking.pytorch.loaders import Loaders, Source
from stepsight.checking.pytorch.models import Models
from stepsight.checking.pytorch.modes import Modes
from stepsight.checking.pytorch.non_finite import NonFinite
from stepsight.checking.pytorch.origins import Origins, Scene
from stepsight.checking.pytorch.probe import Probe
from stepsight.checking.pytorch.readings import Readings, is_plain, is_real
from stepsight.checking.pytorch.training_log import TrainingLog, Update
from stepsight.checking.pytorch.uncleared import UnclearedGradients
from stepsight.checking.pytorch.untrained import UntrainedParameters
from stepsight.checking.user_code import user_file, user_frame, user_line

# A GAN's step has up to three backward passes, each with a graph of its own.
PROBED_PASSES, PROBED_TRAININGS = 3, 8
# Each line that turns gradients off is followed this often, to see whether it validates.
PROBES_A_LINE, MAX_EVALUATION_PROBES = 2, 40
LONGEST_ACCUMULATION = 4096


class Loop:
    def __init__(self, checker: Checker, models: Models) -> None:
        self._checker, self.clock, self.models = checker, checker.clock, models
        self._readings = Readings()
        self.modes = Modes(checker, models)
        self.log = TrainingLog(checker, models, self._readings, lambda loss: self._non_finite.begin_training(loss))
        self.loaders = Loaders(checker, self.modes, self.log.latest_weight)
        self._origins = Origins(models)
        self._non_finite = NonFinite(checker, self._origins, lambda: self.log.history)
        self._uncleared = UnclearedGradients(checker, models)
        self._untrained = UntrainedParameters(checker, models, self._readings)
        self._probe: Probe | None = None
        self._passes_to_probe = PROBED_PASSES
        self._evaluation: Evaluation | None = None
        self._evaluation_probes: Counter[object] = Counter()
        self._backwards_since_update = self._optimizers_made = 0
        self._scaled: tuple[weakref.ref[Any], Any, str] | None = None
        """A loss that was scaled, its value before that, and the name of the node that had made it."""
        self._sentinel: Callable[[], Any] = lambda: None
        """A small weight of the first layers, which a bad gradient reaches from wherever it arises."""
        self._is_scaled = self._is_on_cpu = False
        self._updates_open = 0
        self._has_closure = self._is_users_closure = False
        self.is_between_steps = True
        """From an update until the next backward pass, which is when a loop validates."""

    def is_watching(self) -> bool:
        """Keras's `fit` has checks of its own."""
        clock = self.clock
        return clock.fit is None and get_ident() == clock.state.thread

    def loss_scaled(self, loss: Any, scaled: Any) -> None:
        if type(scaled) is torch.Tensor:
            self._scaled, self._is_scaled = (weakref.ref(scaled), loss.detach(), type(loss.grad_fn).__name__), True

    def scale_updated(self) -> None:
        """The scaler has skipped the update if it is still due."""
        if self._backwards_since_update and self._is_scaled and self.is_watching():
            self._backwards_since_update = 0
            self._readings.then(self.log.drop_losses)

    def before_backward(self, outputs: Any) -> None:
        self.is_between_steps = False
        if self._evaluation:
            self._end_evaluation()
        loss = outputs[0] if len(outputs) == 1 and type(outputs[0]) is torch.Tensor else None
        if self._probe:
            with contextlib.closing(self._probe) as probe:
                self._inspect_step(probe, loss)
        self.loaders.before_backward()
        self._inspect_pause()
        self.modes.before_backward()
        self._uncleared.before_backward()
        self._readings.poll()
        if loss is not None and loss.numel() == 1 and is_plain(loss) and not loss.is_complex():
            self._read_loss(loss)
        if self.log.terms.is_due:
            self.log.terms.inspect(self.log.step + 1, _root_of(loss))
        if self._untrained.newcomers.is_watching:
            self._untrained.newcomers.before_backward(_root_of(loss))

    def after_backward(self) -> None:
        self._uncleared.after_backward()
        self._untrained.after_backward()
        self._backwards_since_update += 1
        # A script may update its weights by hand, and a compiled optimiser runs no hooks.
        is_by_hand = not self.clock.state.expects_updates and not self.log.has_optimizer
        if is_by_hand or self._backwards_since_update > LONGEST_ACCUMULATION:
            self._end_step_without_update()
        if self._passes_to_probe and not torch.autograd._profiler_enabled():
            self._passes_to_probe -= 1
            self._probe = Probe()
            self._probe.resume()

    def before_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # One optimiser's `step` may call another's, or its base class's. And a step that raised never said it ended.
        if self._updates_open and _is_inside_other_step():
            self._updates_open += 1
            return
        self._updates_open = 1
        # A closure, such as Lightning's, computes the gradients within the step.
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        self._has_closure, code = callable(closure), getattr(closure, "__code__", None)
        self._is_users_closure = code is not None and bool(user_file(code.co_filename))
        has_gradients = self._backwards_since_update or self._has_closure
        if has_gradients and self.log.is_new_training(optimizer, has_new_data=self.loaders.has_new_data):
            self._begin_training()
        self.log.before_update(optimizer)
        if not self._has_closure:
            self._gradients_ready(optimizer)

    def after_update(self, optimizer: Any) -> None:
        if not self._updates_open:
            return
        self._updates_open -= 1
        if self._updates_open:
            return
        if self._has_closure:
            self._gradients_ready(optimizer)
        self._uncleared.after_update(optimizer, has_closure=self._is_users_closure)
        self._untrained.newcomers.after_update(optimizer)
        self.log.resets.forget()
        self.log.after_update(optimizer, is_scaled=self._is_scaled)
        if self.loaders.has_new_data:
            self.loaders.folds.first_updated(self.log.last_weight())
        self.loaders.after_update()
        if self._non_finite.onset:
            self._non_finite.after_update()
        self._backwards_since_update, self.is_between_steps = 0, True

    def fetched(self, iterator: Any, source: Source | None, error: BaseException | None) -> None:
        self._readings.poll()
        if isinstance(error, StopIteration):
            self.loaders.pass_ended(iterator)
            self.log.terms.pass_ended(self.log.step)
            if self.is_between_steps:
                self.log.resets.may_come()
        self._end_evaluation()
        if source and source.role != "train" and source.position == 1 and self.log.step:
            self._confirm_weights(source)
            self._follow_evaluation(source, source)
        if self._probe and not self._evaluation:
            self._probe.resume()

    def gradients_turned_off(self) -> bool:
        """Returns whether it follows what comes next."""
        if self._updates_open or self._evaluation:
            return False
        if self.modes.switches:
            self.modes.gradients_turned_off()
        if self.log.step and not self.loaders.is_reading_other and (frame := user_frame(sys._getframe())):
            self._follow_evaluation((frame.f_code, frame.f_lineno), None)
            # `load_state_dict` and `nn.init` turn them off before they write.
            return self.log.resets.may_come((frame.f_code, frame.f_lineno)) or self._evaluation is not None
        return self._evaluation is not None

    def is_idle(self) -> bool:
        """Ask after an update. Whether the next steps need only have their losses noted."""
        is_following = self._updates_open or self._probe or self._evaluation or self._passes_to_probe
        is_waiting = self._uncleared.is_watching or self._untrained.is_watching or self.modes.switches
        is_unusual = self._is_scaled or self._non_finite.onset or self.loaders.is_reading_other or self.log.terms.is_due
        return self._is_on_cpu and self.log.is_settled and not (is_following or is_waiting or is_unusual)

    def catch_up(self, updates: list[Update], losses: list[float]) -> None:
        """`losses` have come since the last of the updates."""
        self.log.add_updates(updates, losses)
        self._backwards_since_update = len(losses)
        for _, _, earlier, _ in updates[-1:]:
            losses = earlier + losses
        if losses:
            self._note_loss(losses[-1])

    def pause(self) -> None:
        for probe in filter(None, (self._probe, self._evaluation.probe if self._evaluation else None)):
            probe.close()
        self._probe = self._evaluation = None

    def finish(self) -> None:
        self._end_evaluation()
        self.pause()
        self._readings.poll()
        self.loaders.finish()
        self._non_finite.finish()
        self._untrained.finish()
        if not self._is_scaled and not hasattr(sys, "last_value"):
            self._untrained.report_idle_optimizers()
        self.log.finish()
        self._checker.curves.flush()

    def _gradients_ready(self, optimizer: Any) -> None:
        self.log.gradients_ready(optimizer)
        self._untrained.gradients_ready(optimizer)
        self.modes.gradients_ready(optimizer)

    def _end_step_without_update(self) -> None:
        self.log.end_step()
        self._backwards_since_update, self.is_between_steps = 0, True

    def _begin_training(self) -> None:
        self._untrained.settle()
        self._untrained.newcomers.begin_training()
        self.log.begin_training()
        self.loaders.begin_training()
        self._passes_to_probe = PROBED_PASSES * (self.log.trainings < PROBED_TRAININGS)

    def _inspect_pause(self) -> None:
        """What the script has done since the last update."""
        step = self.log.step + 1
        if self._optimizers_made != self.models.optimizers_made or self.loaders.has_new_data:
            self._optimizers_made = self.models.optimizers_made
            self._readings.then(functools.partial(self.log.may_start_over, step))
        ended = self.loaders.folds.take_ended()
        self.log.resets.before_backward(step, functools.partial(self._weights_compared, step, ended))

    def _weights_compared(self, step: int, ended: Fold | None, have_changed: bool) -> None:
        self.loaders.folds.weights_compared(ended, have_changed)
        if have_changed:
            self.log.may_start_over(step)

    def _confirm_weights(self, source: Source) -> None:
        """The next fold's weights may have been drawn through `.data`, which only their values show."""
        if source.scores_latest_weights and not source.is_compared and self.log.resets.can_compare:
            source.scores_latest_weights = False
            self.log.resets.compare(lambda have_changed: setattr(source, "scores_latest_weights", not have_changed))

    def _note_loss(self, value: float) -> None:
        self.log.terms.note_loss(self.log.step, value)
        self._origins.last_loss = value

    def _read_loss(self, loss: Any) -> None:
        self._is_on_cpu = loss.is_cpu and not loss.ndim
        value, made_by = loss, type(loss.grad_fn).__name__
        if self._scaled and self._scaled[0]() is loss:
            _, value, made_by = self._scaled
        if value.dim():
            value = value.detach().reshape(())
        step, is_part, batches = self.log.step + 1, made_by.startswith(("Div", "Mul")), self.loaders.recent
        if self._readings.is_at_hand(value):
            self._loss_read(step, is_part, value.tolist(), Scene(batches, loss.grad_fn))
            return
        weight, values = self._sentinel(), [value.detach().float()]
        if is_real(weight) and weight.device == value.device:
            values.append(weight.detach().sum(dtype=torch.float32))

        def use(read: list[float]) -> None:
            self._loss_read(step, is_part, read[0], Scene(batches, None, not all(map(math.isfinite, read[1:]))))

        self._readings.read(torch.stack(values), use)

    def _loss_read(self, step: int, is_part: bool, value: float, scene: Scene) -> None:
        if math.isfinite(value):
            self._non_finite.recovered(is_scaled=self._is_scaled)
            if self._origins.first_loss is None:
                self._origins.first_loss = value
            self._note_loss(value)
        else:
            self.log.finish()
            self._non_finite.not_finite(value, step, scene, user_line(), is_scaled=self._is_scaled)
        if math.isfinite(value) or not self._is_scaled:
            self.log.add_loss(value, is_part=is_part)

    def _inspect_step(self, probe: Probe, loss: Any) -> None:
        probe.pause()
        self._probe = None
        if probe.has_gap:
            self._passes_to_probe += 1
            return
        if loss is None or loss.grad_fn is None or not is_plain(loss):
            return
        for call in (one for one in probe.calls if not one.parent):
            self.models.note(call.module)
        graph = Graph(loss.grad_fn)
        names = self.models.names(leaf for leaf, _ in graph.parameters.values())
        earliest = sorted(graph.parameters.values(), key=lambda pair: order_of(pair[1]))[:4]
        if earliest:
            self._sentinel = weakref.ref(min((leaf for leaf, _ in earliest), key=lambda leaf: leaf.numel()))
        self._origins.inspect_layout(probe, graph, names)
        loss_inputs.inspect_losses(self._checker, self._readings, probe, graph)
        input_scale.inspect_input(self._checker, self._readings, probe, self.models, names)
        self._untrained.inspect(probe, graph, names)

    def _follow_evaluation(self, key: object, source: Source | None) -> None:
        probes = self._evaluation_probes
        if probes[key] >= PROBES_A_LINE or probes.total() >= MAX_EVALUATION_PROBES or self.log.has_several_optimizers:
            return
        if torch.autograd._profiler_enabled() or (self._probe and source is None):
            return
        probes[key] += 1
        self._evaluation = Evaluation(self._checker, self.modes, source, self._evaluation_ended)

    def _evaluation_ended(self) -> None:
        self._evaluation = None

    def _end_evaluation(self) -> None:
        if self._evaluation:
            self._evaluation.end()


def _root_of(loss: Any) -> Any:
    return loss.grad_fn if loss is not None and is_plain(loss) else None


def _is_inside_other_step() -> bool:
    frame: FrameType | None = sys._getframe()
    steps = 0
    while frame := frame and frame.f_back:
        steps += frame.f_code.co_qualname == "Optimizer.profile_hook_step.<locals>.wrapper"
    return steps > 1
