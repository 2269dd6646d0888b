"""Finds the wait for a batch among traced Python calls, for loops whose data comes from plain Python."""

import re

import numpy as np

from stepsight.model.trace import Indices, Mask, Role, Trace

NEXT = re.compile(r"\$builtins next|<built-in function next>|.*[ :]__next__")
# `for batch in generator` shows up only under the generator's name, and a prefetching thread only as a queue's `get`.
DATA_SOURCE = re.compile(
    r"(?i).*[ :]_*+(?:(?:get|next|load|read|fetch|make|sample|gen|generate|iter|iterate|train)_)?"
    r"(?:batch|batches|minibatches|data|dataset|examples|samples|gen|generator|loader|dataloader|stream|prefetch\w*+|iter)"
    r"(?:_?(?:gen|generator|iter|iterator|stream|loader))?_*+|(?:.* )?(?=\S*queues?\.py)\S++ get"
)
CONTEXT_MANAGER = re.compile(r".*[ :]__(enter|exit)__")


def mark_python_fetches(trace: Trace) -> None:
    python = trace.with_role(Role.PYTHON)
    # Where the framework or our capture marks fetches, there is no need to guess.
    if not len(python) or len(trace.with_role(Role.FETCH, Role.GRAPH_FETCH)):
        return
    # contextlib drives its generators with next(), and libraries call it while they trace or dispatch.
    internal = np.concatenate(
        [
            trace.named(CONTEXT_MANAGER.fullmatch),
            trace.with_role(Role.CALL, Role.TRACED_CALL, Role.COMPILE, Role.OP, Role.UPDATE, Role.STAGE),
        ]
    )
    candidates = np.intersect1d(python, trace.named(lambda name: NEXT.fullmatch(name) or DATA_SOURCE.fullmatch(name)))
    candidates = trace.on_tracks(candidates, lambda track: track.group == "host")
    candidates = candidates[trace.enclosing(candidates, internal) < 0]
    # If the training loop is itself a generator, its span contains the step and is not a fetch.
    steps = np.union1d(trace.with_role(Role.STEP, Role.UPDATE), _main_calls(trace))
    trace.role[candidates[~_contains_any(trace, candidates, steps)]] = Role.FETCH


def _main_calls(trace: Trace) -> Indices:
    calls = trace.with_role(Role.CALL, Role.TRACED_CALL)
    if not len(calls):
        return calls
    main: Indices = calls[trace.name[calls] == np.bincount(trace.name[calls], trace.lengths(calls)).argmax()]
    return main


def _contains_any(trace: Trace, spans: Indices, events: Indices) -> Mask:
    """A span's children directly follow it, so it is enough to check the next of the sorted `events`."""
    if not len(events):
        return np.zeros(len(spans), bool)
    following = events[np.searchsorted(events, spans).clip(max=len(events) - 1)]
    is_after = (following > spans) & (trace.track_of(following) == trace.track_of(spans))
    contains: Mask = is_after & (trace.start[following] < trace.end[spans]) & (trace.end[following] <= trace.end[spans])
    return contains
