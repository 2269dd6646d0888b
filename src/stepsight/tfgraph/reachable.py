"""The datasets that the calling program can still reach from its variables.

`gc.get_referrers` would be shorter, but it walks the whole heap, with objects that other threads are in the middle of
making or freeing. That has crashed the interpreter.
"""

import collections
import gc
import sys
from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType

import tensorflow as tf

from stepsight.tfgraph.sites import is_library

# Datasets lie near the variables, so the search goes breadth first and gives up far beyond where they would be.
MAX_OBJECTS, MAX_CONTAINER = 200_000, 10_000


def reachable_datasets() -> Iterator[tf.data.Dataset]:
    waiting: collections.deque[object] = collections.deque()
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_library(frame.f_globals.get("__name__")):
            waiting += [*frame.f_locals.values(), *frame.f_globals.values()]
        frame = frame.f_back
    seen: dict[int, object] = {}
    while waiting and len(seen) < MAX_OBJECTS:
        thing = waiting.popleft()
        if id(thing) in seen or issubclass(type(thing), _DEAD_ENDS):
            continue
        seen[id(thing)] = thing
        if issubclass(type(thing), tf.data.Dataset):
            yield thing
        if len(inner := gc.get_referents(thing)) <= MAX_CONTAINER:
            waiting += inner


# These lead into libraries, and hold none of the program's datasets.
_DEAD_ENDS = (ModuleType, type, FunctionType, FrameType, tf.Graph, tf.Tensor, str, bytes, int, float)
