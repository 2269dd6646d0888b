"""Recognises a search for the learning rate by its name. Its rates may be out of sight, or look like a warm-up's."""

import functools
import re
import sys
from collections.abc import Iterable
from pathlib import PurePath
from types import CodeType, FrameType

from stepsight.health.names import words_of

_RATE, _SEARCH = r"(lrs?|learning rates?|learningrate)", r"(find|finder|search|sweep|scan|range test)"
_NAME = re.compile(rf"\b({_RATE} ?{_SEARCH}|{_SEARCH} ?(best |optimal |max )?{_RATE}|range test)\b")


def names_a_search(names: Iterable[str]) -> bool:
    return any(_NAME.search(" ".join(words_of(name))) for name in names)


def is_in_search() -> bool:
    """Whether a running function, its class or its file has a name such as `find_lr`."""
    frame: FrameType | None = sys._getframe()
    while frame and not _is_search(frame.f_code):
        frame = frame.f_back
    return frame is not None


@functools.lru_cache(1024)
def _is_search(code: CodeType) -> bool:
    return names_a_search([code.co_qualname, PurePath(code.co_filename).stem])
