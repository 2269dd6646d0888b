"""Follows hand-written loops. A step is a tape's gradient for variables, or a call of a function that traced one."""

import functools
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from stepsight.checking import curves
from stepsight.checking.arguments import argument
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.compiled.late_scalars import LateScalars
from stepsight.checking.compiled.leftovers import leftovers_of
from stepsight.checking.compiled.marks import Marks
from stepsight.checking.compiled.model_curves import UNDECIDED_STEPS
from stepsight.checking.compiled.traced_line import traced_line
from stepsight.checking.keras import untrained
from stepsight.checking.keras.fit_hooks import fits_of
from stepsight.checking.keras.recorder import EAGER_PASSES, recorder_of
from stepsight.checking.keras.training import Training
from stepsight.checking.keras.variables import is_tf_variable, key_of
from stepsight.checking.loss_kinds import diffusion_is_named
from stepsight.checking.search_names import is_in_search
from stepsight.checking.tensorflow.dataset_loops import DatasetLoops
from stepsight.checking.tensorflow.loop_parts import Gradient, Loop, StepFunction, batch_of
from stepsight.checking.tensorflow.traced_loss import TracedLoss
from stepsight.patching.guard import Call

# The difference of two float32 sums is used while rounding makes up under 1% of it.
_LEAST_SHARE_OF_SUM = 1e-5
_is_eager = tf.executing_eagerly


_Begun = tuple[StepFunction | None, tuple[Any, ...], dict[str, Any]]
"""A call's function if it is known to train, and its arguments."""


class TapeLoops:
    def __init__(self, checker: Checker) -> None:
        self._checker, self._recorder, self._fits = checker, recorder_of(checker), fits_of(checker)
        self._datasets = DatasetLoops(checker)
        self._loop: Loop | None = None
        self._loops: dict[int, Loop] = {}
        """By the first weight of each of their gradients."""
        self._functions: dict[int, StepFunction] = {}
        self._traced: list[Gradient] = []
        self._applied: dict[int, weakref.ref[Any]] = {}
        self._recording_tapes: set[int] = set()
        self._unscaled: Marks[Any] = Marks()
        self._differentiating = False
        checker.at_exit(self._finish)

    def install(self, tensorflow: Any) -> None:
        patch = self._checker.guard.patch
        patch(tensorflow.GradientTape, "__enter__", self._tape_opens)
        patch(tensorflow.GradientTape, "__exit__", self._tape_closes)
        patch(tensorflow.GradientTape, "gradient", self._gradient)
        function = sys.modules["tensorflow.python.eager.polymorphic_function.polymorphic_function"].Function
        self._checker.guard.patch_with_shortcut(
            function, "__call__", self._calling, self._routine_call_begins, self._call_ended
        )
        self._datasets.install()

    def watch_optimizers(self, keras: Any) -> None:
        patch = self._checker.guard.patch
        for name in ("set_weights", "load_weights"):
            patch(next(kind for kind in keras.Model.__mro__ if name in vars(kind)), name, self._loading)
        if hasattr(keras.optimizers.Optimizer, "scale_loss"):
            patch(sys.modules["keras.src.optimizers.base_optimizer"].BaseOptimizer, "apply", self._applying)
            patch(keras.optimizers.LossScaleOptimizer, "scale_loss", self._scaling)
            return
        for kind in (keras.optimizers.Optimizer, keras.optimizers.legacy.Optimizer):
            patch(kind, "apply_gradients", self._applying)
        for kind in keras.mixed_precision.LossScaleOptimizer.__subclasses__():
            patch(kind, "get_scaled_loss", self._scaling)

    def _tape_opens(self, call: Call) -> None:
        self._datasets.stop_watching()
        if self._differentiating or (tf.executing_eagerly() and self._recorder.eager_passes_left <= 0):
            return
        if tf.executing_eagerly() and not self._recorder.is_recording:
            self._recorder.eager_passes_left -= 1
        self._recording_tapes.add(id(call.args[0]))
        self._recorder.begin(is_traced=not tf.executing_eagerly())

    def _tape_closes(self, call: Call) -> None:
        if id(call.args[0]) in self._recording_tapes:
            self._recording_tapes.remove(id(call.args[0]))
            self._recorder.end()

    @contextmanager
    def _scaling(self, call: Call) -> Iterator[None]:
        yield
        self._unscaled = Marks()
        if len(call.args) > 1 and not self._fits.running:
            self._unscaled.put(call.result, call.args[1])

    def _loading(self, _call: Call) -> None:
        if self._loop and not self._fits.running:
            self._loop.training.may_start_over()

    def _applying(self, call: Call) -> None:
        if not self._fits.running:
            self._applied[id(call.args[0])] = weakref.ref(call.args[0])

    def _gradient(self, call: Call) -> "_Differentiating | None":
        # `recompute_grad` and custom gradients open tapes of their own, in the backward pass.
        if self._differentiating or self._fits.running:
            return None
        target = argument(call, 1, "target")
        sources = argument(call, 2, "sources")
        first = sources[0] if type(sources) in (list, tuple) and sources else next(iter(tensors.leaves(sources)), None)
        if is_tf_variable(first) or is_tf_variable(getattr(first, "_value", None)):
            unscaled = self._unscaled.exactly(target)
            loss = target if unscaled is None else unscaled
            if not tf.executing_eagerly():
                self._traced.append(Gradient(loss, tensors.leaves(sources), traced_line()))
            elif type(threading.current_thread()).__name__ != "_MirroredReplicaThread":
                self._eager_step(loss, first, sources)
        return _Differentiating(self)

    def _eager_step(self, loss: Any, first: Any, sources: object) -> None:
        key = key_of(first)
        loop = self._loops.get(key)
        if loop is None or not loop.training.has_weight(first):
            loop = self._loop_of(Gradient(loss, tensors.leaves(sources), traced_line()))
        self._datasets.wants_batches = True
        if leads := loop.is_led_by(key):
            self._step_begins(loop, self._datasets.latest_batch)
        if self._recorder.finished:
            loop.training.inspect_passes(tuple)
        if leads and tensors.is_eager_tf(loss) and tensors.may_be_scalar(loss):
            loop.losses.add(loop.training.step + 1, loss)

    def _step_begins(self, loop: Loop, batch: object, *, has_run: bool = False) -> None:
        """The step before has ended by now, wherever its update was made."""
        training = loop.training
        if self._applied and loop is self._loop:
            for reference in list(self._applied.values()):
                if (optimizer := reference()) is not None:
                    training.add_optimizer(optimizer)
            self._applied.clear()
        if loop.is_in_step:
            training.step_ends(is_late=has_run)
        loop.is_in_step = True
        loop.note_search(is_in_search())
        self._datasets.steps += 1
        if batch is not None:
            training.non_finite.data.note_batch(training.step + 1, batch)
        if not has_run:
            training.step_begins()

    def _loop_of(self, gradient: Gradient, *, is_in_same_step: bool = False) -> Loop:
        """New weights are another model's, as in a loop over folds, unless they turn up early, as in a GAN."""
        loop, key = self._loop, key_of(gradient.weights[0])
        is_known = loop is not None and any(map(loop.training.has_weight, gradient.weights))
        is_over = loop is None or loop.training.step > UNDECIDED_STEPS or not loop.training.is_alive
        if loop is None or (not is_known and not is_in_same_step and (is_over or loop.design == gradient.design)):
            self._end_training()
            for optimizer in loop.training.optimizers if loop else ():
                self._applied.pop(id(optimizer), None)
            training = Training(self._checker, gradient.line)
            training.on_sample = functools.partial(self._inspect_traced, weakref.ref(training))
            loop = self._loop = Loop(training, key, LateScalars(training.queue, training.note_loss), gradient.design)
            self._loops = {key: one for key, one in self._loops.items() if one.training.is_alive}
            self._recorder.eager_passes_left = EAGER_PASSES
            if diffusion_is_named():
                training.log.loss_tag = curves.DENOISING_LOSS
        elif not is_known:
            loop.training.log.loss_tag = curves.OBJECTIVE
        elif key not in self._loops and loop.training.step > UNDECIDED_STEPS:
            # More layers were unfrozen.
            loop.leader = key
        loop.training.add_weights(one for one in gradient.weights if hasattr(one, "assign"))
        self._loops[key] = loop
        return loop

    def _calling(self, call: Call) -> "_FunctionCall | None":
        step = self._functions.get(id(call.args[0]))
        is_step = step and step.variants.surely_trains(call.args[1:], call.kwargs)
        return _FunctionCall(self, call, step if is_step else None) if _is_eager() else None

    def _routine_call_begins(self, /, *args: Any, **kwargs: Any) -> _Begun | bool:
        """Takes the calls within `fit`, and the steps of which only the batch and the loss need be noted."""
        if fit := self._fits.thread.fit:
            # Keras 3 fetches the batch, and calls a function on it.
            if not fit.has_arrays and fit.is_training and args[0]._name == "one_step_on_data" and _is_eager():
                fit.note_batch(args[1])
            return True
        if not (step := self._functions.get(id(args[0]))) or self._applied or self._traced or step.loss.is_summed:
            return False
        is_plain = len(args) - 1 == step.variants.plain_length and not kwargs
        if not (is_plain or step.variants.surely_trains(args[1:], kwargs)):
            return False
        loop = step.loop
        if step.key != loop.leader or loop.is_search or not (_is_eager() and loop.training.quiet_step_ends()):
            return False
        loop.followers_steps = 0
        self._datasets.steps += 1
        batch = args[1:] if is_plain and step.takes_only_tensors else batch_of(args, kwargs)
        loop.training.non_finite.data.note_batch(loop.training.step + 1, batch)
        return step, args, kwargs

    def _call_ended(self, begun: _Begun, result: object, error: BaseException | None) -> StepFunction | None:
        """Returns the function if it led a step, and did not return the loss."""
        step, args, kwargs = begun
        if error is not None:
            self._traced.clear()
            return None
        if not self._traced and not step:
            self._recorder.drop_traced_passes()
        if self._traced:
            step = self._inspect_trace(Call(args, kwargs), step)
        elif (
            not step and (known := self._functions.get(id(args[0]))) and not known.variants.evaluates(args[1:], kwargs)
        ):
            # It has found a trace under other flags, as when a default is spelled out.
            known.variants.note(args[1:], kwargs, trains=True)
            if (step := known).leads:
                self._step_begins(step.loop, batch_of(args, kwargs), has_run=True)
        if not step or step.key != step.loop.leader:
            return None
        if (loss := step.loss.in_result(args[0], result)) is None:
            return step
        step.loop.losses.add(step.loop.training.step + 1, loss)
        return None

    def _inspect_trace(self, call: Call, begun: StepFunction | None) -> StepFunction:
        """The function has just been traced, and has run once. `begun` is given if that was counted as a step."""
        traced, self._traced, function = self._traced, [], call.args[0]
        # A function that makes variables is traced twice, and a strategy traces each replica.
        latest = {key_of(one.weights[0]): one for one in traced}
        loop = [self._loop_of(one, is_in_same_step=place > 0) for place, one in enumerate(latest.values())][-1]
        key = loop.leader if loop.leader in latest else next(iter(latest))
        loss = TracedLoss([one.loss for one in traced if key_of(one.weights[0]) == key], function)
        has_begun = begun is not None and begun.leads and begun.loop is loop
        if id(function) not in self._functions:
            self._checker.guard.when_dropped(function, self._functions.pop, id(function), None)
        takes_only_tensors = len(batch_of(call.args, {}) or ()) == len(call.args) - 1 > 0
        variants = self._checker.compiled_calls.lookup(function).variants
        step = self._functions[id(function)] = StepFunction(loop, key, loss, variants, takes_only_tensors)
        if step.leads and not has_begun:
            self._step_begins(loop, batch_of(call.args, call.kwargs), has_run=True)
        loop.training.inspect_passes(lambda: (call.args[1:], call.kwargs))
        self._datasets.wants_batches, self._datasets.latest_batch = False, None
        self._datasets.read_in_graph(function, (call.args[1:], call.kwargs))
        return step

    def _inspect_traced(self, reference: "weakref.ref[Training]") -> None:
        if (training := reference()) and training.passes and training.passes[-1].is_traced:
            untrained.inspect_unfrozen(
                self._checker, training.passes[-1], training.optimizers, training.non_finite.source
            )

    def _end_training(self) -> None:
        if loop := self._loop:
            loop.losses.flush()
            if not loop.training.has_latest_loss:
                loop.training.inspect_sentinel()
            loop.training.pause()

    def _finish(self) -> None:
        self._end_training()
        leftovers_of(self._checker).finish()
        if loop := self._loop:
            loop.training.log.release()
        self._checker.curves.flush()


class _Differentiating:
    def __init__(self, loops: TapeLoops) -> None:
        self._loops = loops

    def __enter__(self) -> None:
        self._loops._differentiating = True

    def __exit__(self, *_: object) -> None:
        self._loops._differentiating = False


class _FunctionCall:
    def __init__(self, loops: TapeLoops, call: Call, step: StepFunction | None) -> None:
        self._loops, self._call, self._step = loops, call, step
        self._total: Any = None

    def __enter__(self) -> None:
        if self._loops._traced:
            self._loops._traced.clear()
        if (step := self._step) and step.loop.is_led_by(step.key):
            self._loops._step_begins(step.loop, batch_of(self._call.args, self._call.kwargs))
            if step.loss.is_summed and step.sums.is_due:
                with step.sums:
                    self._total = step.loss.total()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        call = self._call
        step = self._loops._call_ended((self._step, call.args, call.kwargs), call.result, error)
        if step and self._total is not None and step.loss.is_summed:
            training = step.loop.training
            with step.sums:
                totals = [self._total, step.loss.total()]
                transfer.read(training.queue, totals, functools.partial(_note_added, training, training.step + 1))


def _note_added(training: Training, step: int, totals: transfer.Arrays) -> None:
    if totals[0] is not None and totals[1] is not None:
        before, after = float(totals[0]), float(totals[1])
        if not abs(after - before) < _LEAST_SHARE_OF_SUM * abs(after):
            training.note_loss(step, after - before)


@functools.cache
def loops_of(checker: Checker) -> TapeLoops:
    return TapeLoops(checker)
