"""The `loss-input` rule: logits against probabilities, and targets that broadcast."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from stepsight.checking.arguments import argument
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.compiled.marks import before_rearranging, is_graph_input, op_of
from stepsight.checking.compiled.traced_line import traced_line
from stepsight.checking.keras.forward import ForwardPass, Output
from stepsight.model.finding import Severity
from stepsight.patching.guard import Call

_CROSS_ENTROPIES = ("categorical_crossentropy", "sparse_categorical_crossentropy", "binary_crossentropy")
_FOCAL = ("categorical_focal_crossentropy", "binary_focal_crossentropy")
_WITH_LOGITS = (
    "softmax_cross_entropy_with_logits",
    "sparse_softmax_cross_entropy_with_logits",
    "sigmoid_cross_entropy_with_logits",
)
_ELEMENTWISE = frozenset({"mean_squared_error", "mean_absolute_error", "mean_absolute_percentage_error", "huber",
                          "mean_squared_logarithmic_error", "log_cosh", "poisson"})  # fmt: skip
_NOT_PROBABILITIES = frozenset({"linear", "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "tanh",
                                "log_softmax"})  # fmt: skip
_PRODUCT = "product"
"""The result of a bare `matmul`: a prediction, but not surely logits."""
_OPS = {"Softmax": "softmax", "Sigmoid": "sigmoid", "LogSoftmax": "log_softmax"}


class LossInputs:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self.is_default_step = False
        """Keras's own `train_step` is running, which hands the batch to the model as it is."""
        self.instead_of: dict[str | None, str | None] = {}
        """A line to name in the place of another: that of `compile` for that of `fit`."""

    def hooks(self) -> Iterator[tuple[object, str, Callable[..., Any]]]:
        modules = sys.modules
        for losses, functions in (
            ("keras.src.losses.loss", "keras.src.ops"),
            ("tf_keras.src.losses", "tf_keras.src.backend"),
        ):
            yield getattr(modules.get(losses), "Loss", None), "__call__", self._inspect_loss
            for name in _CROSS_ENTROPIES:
                yield modules.get(functions), name, functools.partial(self._inspect_cross_entropy, name)
        for name in ("softmax", "sigmoid"):
            yield modules.get("keras.ops"), name, functools.partial(_activating, name)
        if tf := modules.get("tensorflow"):
            for name in _WITH_LOGITS:
                yield tf.nn, name, functools.partial(self._inspect_logits, name)
            arithmetic = modules.get("tensorflow.python.ops.gen_math_ops")
            yield arithmetic, "mat_mul", functools.partial(_activating, _PRODUCT)
            yield arithmetic, "add_v2", _adding_bias
            yield arithmetic, "sub", self._inspect_difference
            yield tf.math, "squared_difference", self._inspect_difference

    def _inspect_loss(self, forward: ForwardPass, call: Call) -> None:
        """One of Keras's loss objects, before it casts and reshapes its arguments."""
        loss, target, prediction = call.args[0], argument(call, 1, "y_true"), argument(call, 2, "y_pred")
        function, forward.has_loss = vars(loss).get("fn"), True
        if not getattr(function, "__module__", "").startswith(("keras.", "tf_keras.")):
            return
        name = str(function.__name__)
        if name in _ELEMENTWISE:
            self._check_shapes(name, tensors.shape_of(target), tensors.shape_of(prediction))
        elif name in (*_CROSS_ENTROPIES, *_FOCAL):
            options = vars(loss).get("_fn_kwargs", {})
            from_logits = bool(options.get("from_logits"))
            # Whether TensorFlow's backend finds the logits again shows only further in.
            if not from_logits or name == _FOCAL[0] or not _is_tensorflows(prediction):
                self._check_kind(forward, name, prediction, options.get("axis"), from_logits=from_logits)

    def _inspect_cross_entropy(self, name: str, forward: ForwardPass, call: Call) -> None:
        prediction, from_logits = argument(call, 1, "output"), bool(argument(call, 2, "from_logits"))
        # On TensorFlow, Keras goes back to the logits of its own softmax or sigmoid, whatever `from_logits` says.
        expected_op = "Sigmoid" if name.startswith("binary") else "Softmax"
        has_logits = hasattr(prediction, "_keras_logits") or op_of(prediction) == expected_op
        if not (from_logits and has_logits and _is_tensorflows(prediction)):
            self._check_kind(forward, name, prediction, argument(call, 3, "axis"), from_logits=from_logits)

    def _inspect_logits(self, name: str, forward: ForwardPass, call: Call) -> None:
        forward.has_loss = True
        if not _is_called_from(("keras.", "tf_keras.")):
            logits, axis = argument(call, 1, "logits"), argument(call, 2, "axis")
            self._check_kind(forward, f"tf.nn.{name}", logits, axis, from_logits=True)

    def _check_kind(
        self, forward: ForwardPass, name: str, prediction: object, axis: object, *, from_logits: bool
    ) -> None:
        if (output := _output_of(forward, prediction)) is None or _is_called_from(
            ("keras.src.metrics", "tf_keras.src.metrics")
        ):
            return
        activation, origin = output
        is_binary = "binary" in name or "sigmoid" in name
        # A ranking loss takes its softmax over the rows.
        is_over_rows = isinstance(axis, int) and axis in (0, -2)
        has_one_unit = (tensors.shape_of(prediction) or (0,))[1:] == (1,) and not is_over_rows
        if has_one_unit and not is_binary:
            self._report(
                f"`{name}` gets a single unit from {origin}. Its share of one class is always 1, so the loss is 0 and "
                "gives no gradient.",
                "Use a sigmoid and `binary_crossentropy` for a single unit, or give the model a unit for each class.",
            )
        elif has_one_unit and activation == "softmax":
            self._report(
                f"The softmax in {origin} is over a single unit, so the model always predicts 1.",
                'Use `activation="sigmoid"` for a single unit.',
            )
        elif from_logits and activation in ("softmax", "sigmoid"):
            self._report(
                f"`{name}` expects logits, but gets probabilities from the {activation} in {origin}. It applies a "
                f"{'sigmoid' if is_binary else 'softmax'} to them again, so the gradients are weak and the loss "
                "cannot get near zero.",
                f"Remove the {activation}{'' if name.startswith('tf.') else ', or pass `from_logits=False`'}.",
            )
        elif not from_logits and activation in _NOT_PROBABILITIES:
            ending = "has no activation" if activation == "linear" else f"ends in {activation}"
            fix = "sigmoid" if is_binary else "softmax"
            has_logits = activation in ("linear", "log_softmax")
            self._report(
                f"`{name}` expects probabilities, since `from_logits` is False, but {origin} {ending}. Keras clips its "
                "outputs to between 0 and 1, and those outside get no gradient.",
                f"Give the loss `from_logits=True`, or end the model with a {fix}."
                if has_logits
                else f"Replace the {activation} with a {fix}.",
            )

    def _check_shapes(self, name: str, target: tensors.Shape | None, prediction: tensors.Shape | None) -> None:
        # A constant target, as in a least-squares GAN, is meant to broadcast.
        if not target or not prediction or (target[0] == 1 and prediction[0] != 1):
            return
        ours, theirs = _as_keras_aligns(target, prediction)
        sizes = list(zip(ours[:0:-1], theirs[:0:-1], strict=False))
        if len(ours) == len(theirs) and not any(
            None not in pair and 1 in pair and len(set(pair)) > 1 for pair in sizes
        ):
            return
        if len(ours) == len(theirs) and ours[:-1] == theirs[:-1] and ours[-1] == 1:
            self._reporter(
                f"`{name}` gets targets of shape {target} and predictions of shape {prediction}, so all of a row's "
                "outputs are drawn to one value.",
                "Unless they are an ensemble, give the model one output, or the targets a column for each.",
                "warning",
            )()
        else:
            self._report(*_broadcast(f"`{name}`", target, prediction))

    def _inspect_difference(self, forward: ForwardPass, call: Call) -> None:
        """`y - model(x)`, with one of them a column and the other a vector."""
        if len(call.args) < 2:
            return
        for ours, theirs in (call.args[:2], call.args[1::-1]):
            shapes = tensors.shape_of(ours) or (), tensors.shape_of(theirs) or ()
            vector, column = sorted(shapes, key=len)
            if len(vector) != 1 or column != (*vector, 1) or vector == (1,) or _is_called_from(("keras.", "tf_keras.")):
                continue
            if len(shapes[0]) == 2:
                is_mistake = forward.outputs.exactly(ours) is not None and forward.outputs.get(theirs) is None
            else:
                is_mistake = forward.outputs.get(ours) is not None and is_graph_input(theirs)
            if is_mistake:
                report = self._reporter(*_broadcast("A subtraction", shapes[1], shapes[0]))
                if tensors.is_eager_tf(theirs):
                    transfer.read(forward.queue, [ours, theirs], functools.partial(_unless_same, report))
                else:
                    report()

    def _report(self, evidence: str, advice: str) -> None:
        self._reporter(evidence, advice)()

    def _reporter(self, evidence: str, advice: str, severity: Severity = "error") -> Callable[[], None]:
        """It names the line that is running now."""
        line = traced_line()
        source = self.instead_of.get(line) or line
        return functools.partial(self._checker.report, "loss-input", severity, evidence, advice, source=source)


def _broadcast(subject: str, target: tensors.Shape, prediction: tensors.Shape) -> tuple[str, str]:
    return (
        f"{subject} gets targets of shape {target} and predictions of shape {prediction}. They are broadcast, so "
        "predictions are compared with targets that are not their own.",
        "Give the targets and the model's output the same shape.",
    )


def _unless_same(report: Callable[[], None], arrays: transfer.Arrays) -> None:
    """A ranking loss takes the differences of all pairs on purpose, and adds the axis itself."""
    column, vector = arrays
    if column is not None and vector is not None and not np.array_equal(column.ravel(), vector):
        report()


@contextmanager
def _activating(name: str, forward: ForwardPass, call: Call) -> Iterator[None]:
    yield
    forward.outputs.put(call.result, Output(name, "the model"))


@contextmanager
def _adding_bias(forward: ForwardPass, call: Call) -> Iterator[None]:
    yield
    if call.args and (output := forward.outputs.exactly(call.args[0])) and output.activation == _PRODUCT:
        forward.outputs.put(call.result, output)


def _is_tensorflows(tensor: object) -> bool:
    return tensors.is_eager_tf(tensor) or tensors.is_symbolic_tf(tensor)


def _output_of(forward: ForwardPass, prediction: Any) -> Output | None:
    if (output := forward.outputs.get(prediction)) and output.activation != _PRODUCT:
        return output
    if activation := _OPS.get(op_of(before_rearranging(prediction)) or ""):
        return Output(activation, "the model")
    values = tensors.numbers(tensors.to_numpy(prediction), 2**14) if tensors.is_at_hand(prediction) else None
    if values is not None and values.ndim > 1 and len(values) >= 4 and values.shape[-1] > 1 and values.std() > 0:
        with np.errstate(all="ignore"):
            if values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=1e-4):
                return Output("softmax", "the model")
    return None


def _as_keras_aligns(target: tensors.Shape, prediction: tensors.Shape) -> tuple[tensors.Shape, tensors.Shape]:
    """Keras adds or drops a last axis of size 1, so that the ranks match."""
    shorter, longer = sorted((target, prediction), key=len)
    if len(longer) == len(shorter) + 1 and longer[-1] == 1:
        return shorter, longer[:-1]
    return target, prediction


def _is_called_from(modules: tuple[str, ...]) -> bool:
    """Whether one of these modules is among the nearest callers, before any code of the user's."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(modules):
            return True
        if not module.startswith(("stepsight.", "tensorflow.", "keras.", "tf_keras.", "contextlib")):
            return False
        frame = frame.f_back
    return False
