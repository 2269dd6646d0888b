"""The `input-scale` rule: large values reach the first weights, and nothing normalises them."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.keras import layer_kinds
from stepsight.checking.keras.forward import ForwardPass, LayerCall
from stepsight.checking.keras.recorder import INPUT_VALUES

# Initialisers expect a root mean square near 1. That of MNIST's raw pixels, which are mostly zero, is 85.
LARGEST_RMS = 30


def inspect_inputs(checker: Checker, queue: ReadQueue, forward: ForwardPass, inputs: Callable[[], object]) -> None:
    """`inputs` gives the arrays that the model was called on, or others like them."""
    weighted, is_reported = forward.weighted, False

    def judge(call: LayerCall, arrays: transfer.Arrays) -> None:
        nonlocal is_reported
        if not is_reported and (values := _raw_values(call, arrays)) is not None:
            is_reported = True
            _report(checker, call, values, (call.root or call).line)

    for place, call in enumerate(weighted):
        if not (call.weights and layer_kinds.multiplies_input(call.kind)):
            continue
        # Layers that take the model's input too lie beside this one, as in an Inception block.
        later = [one for one in weighted[place + 1 :] if not one.model_input]
        # A linear model copes with any scale, and normalising a layer's output undoes that of its input.
        is_normalised = any("Norm" in type(one.layer()).__name__ for one in later[:2])
        if any(one.weights for one in later) and not is_normalised:
            alike = [] if call.is_eager else _inputs_like(call, inputs)
            transfer.read(queue, alike, functools.partial(judge, call))


def _inputs_like(call: LayerCall, inputs: Callable[[], object]) -> list[object]:
    """A traced input is matched to the data by its shape, so several arrays may fit."""
    if not call.model_input or not call.model_input.is_argument:
        return []
    wanted = call.model_input.shape[1:]

    def fits(leaf: object) -> bool:
        shape = (tensors.shape_of(leaf) or (0, 0))[1:]
        return len(shape) == len(wanted) and all(a == b or b is None for a, b in zip(shape, wanted, strict=True))

    return [transfer.some_rows(leaf, INPUT_VALUES) for leaf in tensors.leaves(inputs()) if fits(leaf)]


def _raw_values(call: LayerCall, alike: transfer.Arrays) -> NDArray[np.float64] | None:
    """Some of what reaches the layer, if each array that may be its input is raw."""
    if call.values is not None:
        return call.values if _is_raw(call.values, is_integer=call.takes_integers) else None
    candidates = [
        (values, array.dtype.kind in "iu")
        for array in alike
        if array is not None and (values := tensors.numbers(array, INPUT_VALUES)) is not None
    ]
    is_raw = candidates and all(_is_raw(values, is_integer=is_integer) for values, is_integer in candidates)
    return candidates[0][0] if is_raw else None


def _report(checker: Checker, call: LayerCall, values: NDArray[np.float64], source: str | None) -> None:
    is_pixels = values.min() >= 0 and values.max() <= 255
    checker.report(
        "input-scale",
        "warning",
        f"Values from {values.min():,.4g} to {values.max():,.4g} reach the layer `{call.name}`, and nothing "
        "normalises them. Its initial weights suit values of about 1, so training is slow or unstable.",
        "Divide them by 255, or begin the model with `Rescaling(1 / 255)`."
        if is_pixels
        else "Standardise each feature, or begin the model with an adapted `Normalization` layer.",
        source=source,
    )


def _is_raw(values: NDArray[np.float64], *, is_integer: bool) -> bool:
    if not np.isfinite(values).all():
        return False
    # Whole numbers beyond a pixel's range are ids. Pretrained VGG and ResNet models take pixels less their mean.
    is_centred_image = values.ndim == 4 and values.shape[-1] == 3 and -130 < values.min() < -50 and values.max() < 160
    if is_centred_image or (is_integer and values.max() > 255):
        return False
    # One negative value, such as -999, may mark padding, and a few large values may be outliers.
    values = np.where(values == min(values.min(), 0), 0, values)
    is_common = np.mean(np.abs(values) > LARGEST_RMS) > 0.02
    with np.errstate(all="ignore"):
        return bool(is_common and np.sqrt(np.mean(values**2)) > LARGEST_RMS)
