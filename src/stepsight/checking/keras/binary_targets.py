"""`loss-input`: labels other than 0 and 1 for the binary cross-entropy that a model was compiled with."""

import functools
import math
from collections.abc import Iterable
from typing import Any

from stepsight.checking import target_range
from stepsight.checking.checker import Checker
from stepsight.checking.compiled import tensors, transfer
from stepsight.checking.devices.read_queue import ReadQueue
from stepsight.checking.keras.forward import ForwardPass

LOSS = "binary_crossentropy"
SAMPLED_VALUES = 2**16


def inspect_targets(
    checker: Checker, queue: ReadQueue, model: Any, targets: Any, passes: Iterable[ForwardPass], line: str | None
) -> None:
    """For a `fit` with Keras's own step, and no weights for the samples."""
    if not _is_binary(model.loss) or not _is_keras(model.compute_loss) or not (shape := tensors.shape_of(targets)):
        return
    # The steps of a sequence that are masked may be padded with any label.
    kinds = {call.kind for forward in passes for call in forward.calls}
    if math.prod(size or 0 for size in shape[1:]) == 1 or (kinds and kinds.isdisjoint(("Masking", "Embedding"))):
        transfer.read(queue, [transfer.some_rows(targets, SAMPLED_VALUES)], functools.partial(_judge, checker, line))


def _is_binary(loss: Any) -> bool:
    if isinstance(loss, str):
        return loss == LOSS
    function = getattr(loss, "fn", loss)
    return _is_keras(type(loss) if function is not loss else loss) and getattr(function, "__name__", None) == LOSS


def _is_keras(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(("keras.", "tf_keras."))


def _judge(checker: Checker, line: str | None, arrays: transfer.Arrays) -> None:
    if (values := tensors.numbers(arrays[0], SAMPLED_VALUES)) is not None:
        target_range.judge(checker, LOSS, [values.min(), values.max()], line)
