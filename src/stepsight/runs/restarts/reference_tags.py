"""Which tag tells how far a training has come, and what its steps say.

A *clock* is such a tag. A *baseline* is a point at step 0 that a script logs each time it starts, wherever it resumes.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from stepsight.runs.points import GRAPHS, HPARAMS, LAYOUTS, SCALARS, STEP, TagKey, TagPoints

Steps = NDArray[np.int64]

# These describe the run, and their steps mean nothing.
TIMELESS = (GRAPHS, HPARAMS, LAYOUTS)
SAMPLED_STRIDES = 32

_EVALUATION = re.compile(r"(?<![a-z])(val(id(ation)?)?|eval(uation)?|test|dev)(loss)?(?![a-z])")


def density(points: TagPoints) -> int:
    """About how many different steps it has."""
    return (
        max(1, min(points.size, points.top_step - int(points.buffer[STEP, 0]) + 1)) if points.ascending else points.size
    )


def densest(densities: Mapping[TagKey, int]) -> TagKey | None:
    """Of the training's own scalars, if it has any: a later job may evaluate again without training."""
    return max(densities, key=lambda key: (key.kind == SCALARS, not _evaluates(key.tag), densities[key]), default=None)


def training_loss(densities: Mapping[TagKey, int]) -> TagKey | None:
    return max(filter(is_training_loss, densities), key=densities.__getitem__, default=None)


def is_training_loss(key: TagKey) -> bool:
    return key.kind == SCALARS and "loss" in key.tag.lower() and not _evaluates(key.tag)


def is_only_from_training(key: TagKey) -> bool:
    """A plain `loss` may come from an evaluation too. Keras writes `epoch_loss` only in `fit`."""
    return is_training_loss(key) and ("train" in key.tag.lower() or key.tag.startswith("epoch_"))


def role(key: TagKey) -> tuple[bool, bool, bool]:
    """All that is read from a tag's name."""
    return _evaluates(key.tag), is_training_loss(key), is_only_from_training(key)


def stride(steps: Steps) -> int:
    """The usual distance between the last few steps."""
    last = steps[-SAMPLED_STRIDES:].tolist()
    rises = sorted(after - before for before, after in pairwise(last) if after > before)
    return int(rises[(len(rises) - 1) // 2]) if rises else 1


def baseline_size(steps: Steps, earlier: Steps) -> int:
    """How many of the first `steps` are a baseline: at step 0, and followed by a leap or by nothing."""
    if steps[0] > 0:
        return 0
    size = int((steps > 0).argmax())
    if not size:
        return len(steps)
    following = steps[size : size + SAMPLED_STRIDES]
    usual = stride(following if following[-1] > following[0] else earlier)
    # Some tags always begin late, as after a warm-up.
    begins_so = earlier[0] <= 0 and steps[size] == earlier[int((earlier > 0).argmax())] and earlier[-1] > steps[size]
    return size if steps[size] > 1.5 * usual and not begins_so else 0


@lru_cache(maxsize=1 << 16)
def _evaluates(tag: str) -> bool:
    return bool(_EVALUATION.search(tag.lower()))
