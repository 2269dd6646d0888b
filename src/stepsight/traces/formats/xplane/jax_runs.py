"""Says which call set each XLA program going on a CPU, where the trace has no link between the two."""

import numpy as np

from stepsight.model.trace import Indices, Role, Trace
from stepsight.traces.formats.xplane.xspace import Stat


def link_runs(trace: Trace, run_ids: Stat) -> None:
    """Links each call to its first op and its last, or links nothing if calls and runs do not pair off."""
    is_op = (trace.role[run_ids.owners] == Role.OP) & ~trace.is_on_device(run_ids.owners)
    ops, runs = run_ids.owners[is_op], run_ids.values[is_op]
    calls = trace.by_start(trace.outermost(trace.with_role(Role.CALL)))
    # Runs are numbered as they are asked for. One may have no op.
    if not len(ops) or int(runs.max()) - int(runs.min()) + 1 != len(calls):
        return
    runs = runs - runs.min()
    if (trace.start[ops] < trace.start[calls[runs]]).any():
        return
    ends = np.union1d(_least_of_each(runs, trace.start[ops]), _least_of_each(runs, -trace.end[ops]))
    trace.link_from = np.append(trace.link_from, calls[runs[ends]])
    trace.link_to = np.append(trace.link_to, ops[ends])


def _least_of_each(keys: Indices, values: Indices) -> Indices:
    order = np.lexsort((values, keys))
    least: Indices = order[np.diff(keys[order], prepend=-1) > 0]
    return least
