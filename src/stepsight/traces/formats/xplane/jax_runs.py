"""Links JAX's calls to the XLA programs that they started on a CPU, where the trace itself has no such links."""

import numpy as np

from stepsight.model.trace import Indices, Role, Trace
from stepsight.traces.formats.xplane.xspace import Stat


def link_runs(trace: Trace, run_ids: Stat) -> None:
    """Links each call to its first and last op. Adds no links unless calls and runs match one to one."""
    is_op = (trace.role[run_ids.owners] == Role.OP) & ~trace.is_on_device(run_ids.owners)
    ops, runs = run_ids.owners[is_op], run_ids.values[is_op]
    calls = trace.by_start(trace.outermost(trace.with_role(Role.CALL)))
    # Run ids are consecutive, in call order. A run may have no ops.
    if not len(ops) or int(runs.max()) - int(runs.min()) + 1 != len(calls):
        return
    runs = runs - runs.min()
    if (trace.start[ops] < trace.start[calls[runs]]).any():
        return
    ends = np.union1d(_argmin_per_key(runs, trace.start[ops]), _argmin_per_key(runs, -trace.end[ops]))
    trace.link_from = np.append(trace.link_from, calls[runs[ends]])
    trace.link_to = np.append(trace.link_to, ops[ends])


def _argmin_per_key(keys: Indices, values: Indices) -> Indices:
    order = np.lexsort((values, keys))
    least: Indices = order[np.diff(keys[order], prepend=-1) > 0]
    return least
