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
    return any(_adds_parameters(file, line) for file, _, line in user_stack(sys._getframe()))


@functools.cache
def _adds_parameters(file: str, running_line: int) -> bool:
    """By `add_param_group`, or by an optimiser that is made further down, or in a loop and by its variable."""
    source = source_file(file)
    for call in (one for one in ast.walk(source.tree) if isinstance(one, ast.Call)):
        name = ast.unparse(call.func)
        if name.endswith(".add_param_group"):
            return True
        around = source.enclosing(call.lineno) if _OPTIMIZER.fullmatch(name) else []
        if around and call.lineno > running_line and _function(around) is _function(source.enclosing(running_line)):
            return True
        for loop, inner in pairwise(around):
            choices = [*call.args[:1], *([inner.test] if isinstance(inner, ast.If) else [])]
            if isinstance(loop, ast.For) and any(_names(loop.target) & _names(one) for one in choices):
                return True
    return False


def _function(statements: list[ast.stmt]) -> ast.stmt | None:
    return next((one for one in statements[:1] if isinstance(one, ast.FunctionDef)), None)


def _names(expression: ast.expr) -> set[str]:
    return {one.id for one in ast.walk(expression) if isinstance(one, ast.Name)}
