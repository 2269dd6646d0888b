"""Finds the wait for a batch among traced Python calls, for loops whose data comes from plain Python."""

import re

import numpy as np

from stepsight.model.trace import Indices, Role, Trace

NEXT = re.compile(r"\$builtins next|<built-in function next>|.*[ :]__next__")
# `for batch in generator` leaves only the generator's own name, and a prefetching thread only a wait at its queue.
DATA_SOURCE = re.compile(
    r"(?i).*[ :]_*(?:(?:get|next|load|read|fetch|make|sample|gen|generate|iter|iterate|train)_)?"
    r"(?:batch|batches|minibatches|data|dataset|examples|samples|gen|generator|loader|dataloader|stream|prefetch\w*|iter)"
    r"(?:_?(?:gen|generator|iter|iterator|stream|loader))?_*|.*queues?\.py\S* get"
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
    # A loop that is itself written as a generator holds the step.
    holds_step = _holders(
        trace, candidates, np.concatenate([trace.with_role(Role.STEP, Role.UPDATE), _main_calls(trace)])
    )
    trace.role[np.setdiff1d(candidates, holds_step)] = Role.FETCH


def _main_calls(trace: Trace) -> Indices:
    calls = trace.with_role(Role.CALL, Role.TRACED_CALL)
    if not len(calls):
        return calls
    main: Indices = calls[trace.name[calls] == np.bincount(trace.name[calls], trace.lengths(calls)).argmax()]
    return main


def _holders(trace: Trace, candidates: Indices, events: Indices) -> Indices:
    found = [events[:0]]
    while len(events):
        events = np.unique(trace.enclosing(events, candidates))
        events = events[events >= 0]
        found.append(events)
    return np.concatenate(found)
