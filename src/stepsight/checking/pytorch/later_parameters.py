"""Reads from the script's source whether it may hand more parameters to an optimiser while it trains."""

import ast
import functools
import re
import sys
from itertools import pairwise

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking.pytorch.probe import user_stack

_OPTIMIZER = re.compile(r"(\w+\.)*(SGD|Adam\w*|[NR]Adam|RMSprop|Ada(grad|delta|factor))")


def may_be_added_later() -> bool:
    return any(_adds_parameters(file) for file, _, _ in user_stack(sys._getframe()))


@functools.cache
def _adds_parameters(file: str) -> bool:
    """By `add_param_group`, or as in `if epoch == 5: optimizer = Adam(...)`."""
    source = source_file(file)
    for call in (one for one in ast.walk(source.tree) if isinstance(one, ast.Call)):
        name = ast.unparse(call.func)
        if name.endswith(".add_param_group"):
            return True
        around = source.enclosing(call.lineno) if _OPTIMIZER.fullmatch(name) else []
        for loop, branch in pairwise(around):
            if isinstance(loop, ast.For) and isinstance(branch, ast.If) and _names(loop.target) & _names(branch.test):
                return True
    return False


def _names(expression: ast.expr) -> set[str]:
    return {one.id for one in ast.walk(expression) if isinstance(one, ast.Name)}
