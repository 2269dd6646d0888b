"""Refuses `ignore_errors` on a dataset whose rows fail in groups, where it would drop good rows without a word."""

import functools
from typing import Any

import tensorflow as tf

from stepsight.model.errors import StepsightError

_MARK = "_stepsight_fails_in_groups"


def forbid_ignoring_errors(dataset: tf.data.Dataset) -> None:
    """Also on whatever is built on `dataset` later."""
    dataset.__dict__[_MARK] = True
    original = tf.data.Dataset.ignore_errors
    if getattr(original, _MARK, False):
        return

    @functools.wraps(original)
    def ignore_errors(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_downstream_of_mark(self):
            raise StepsightError(
                "ignore_errors cannot follow this optimised dataset: it handles rows in groups, so a bad row would "
                "take good ones with it. Put ignore_errors before stepsight.data.optimize."
            )
        return original(self, *args, **kwargs)

    setattr(ignore_errors, _MARK, True)
    tf.data.Dataset.ignore_errors = ignore_errors


def _is_downstream_of_mark(dataset: Any) -> bool:
    waiting, seen = [dataset], set()
    while waiting:
        current = waiting.pop()
        if _MARK in vars(current):
            return True
        if id(current) not in seen:
            seen.add(id(current))
            waiting += current._inputs()
    return False
