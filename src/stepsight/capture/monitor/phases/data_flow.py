"""Reads a hand-written training loop, to tell which statements make the batch and which are part of the update.

A stack cannot tell `x = get_batch()` from `log(history)`: both are the user's own Python, between two updates. What
differs is that the first one's result reaches the model. So this follows the variables backwards from the statements
that are known to train.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from stepsight.capture.monitor.sampling.source_files import Function, callee, children

Role = Literal["input", "step"]
MODEL_NAME = re.compile(r"(?i)(self\.)?(\w*_)?(model|net|network|module|params|weights|state|opt|optimi[sz]er|forward)")
DATA_CALL = re.compile(r"(?i)batch|sample|load|next|data|fetch|read|\.get$")
TO_NUMBER = re.compile(r".*\.(item|size)|float|int|len")
GRADIENTS = (".backward", ".gradient", "autograd.grad")
FILLING_METHODS = ("append", "extend", "add", "update", "copy_")


@dataclass(eq=False)
class Statement:
    """A simple statement, or the header of a compound one."""

    node: ast.stmt
    blocks: tuple[ast.stmt, ...]
    """The branches and loops around it."""
    defines: set[str]
    uses: set[str]
    calls: list[str]


def roles_in(region: ast.stmt, training: set[ast.stmt], forward: set[ast.stmt]) -> dict[ast.stmt, Role]:
    """`training` are the statements that lead to a gradient or an update, and `forward` those that run the model.

    Statements without a role contribute nothing to the update.
    """
    statements = list(_flatten(children(region) if isinstance(region, Function) else [region], ()))
    sources = {one: _sources(statements, place) for place, one in enumerate(statements)}
    seeds = [one for one in statements if one.node in training or any(call.endswith(GRADIENTS) for call in one.calls)]
    feeding = _upstream(seeds, sources)
    models = {one for one in feeding if one.node in forward or any(map(MODEL_NAME.fullmatch, one.calls))}
    # A call such as `train_step(batch)` runs the model, and `loss.backward()` does not.
    models |= {one for one in seeds if not any(call.endswith(GRADIENTS) for call in one.calls)}
    computed = models | set(seeds)
    for one in statements:
        if sources[one] & computed and not isinstance(one.node, ast.For):
            computed.add(one)
    before_model = _upstream(list(models), sources)
    roles: dict[ast.stmt, Role] = {}
    for one in feeding:
        if one in computed:
            roles[one.node] = "step"
        elif not any(map(MODEL_NAME.fullmatch, one.defines)):
            is_data = one in before_model or isinstance(one.node, ast.For) or any(map(DATA_CALL.search, one.calls))
            roles[one.node] = "input" if is_data else "step"
    return roles


def accumulating(loop: ast.stmt) -> list[ast.stmt]:
    """The statements that keep something from every turn of the loop, other than a plain number."""
    statements = list(_flatten([loop], ()))
    fresh = {name for one in statements for name in one.defines - one.uses}
    computed = {name for one in statements if one.calls for name in one.defines} & fresh
    return [
        one.node
        for one in statements
        if isinstance(one.node, ast.Expr | ast.AugAssign)
        and (one.defines & one.uses) - fresh
        and one.uses & computed
        and not any(map(TO_NUMBER.fullmatch, one.calls))
    ]


def _upstream(ends: list[Statement], sources: dict[Statement, set[Statement]]) -> set[Statement]:
    found = set(ends)
    while more := {source for one in found for source in sources[one]} - found:
        found |= more
    return found


def _sources(statements: list[Statement], place: int) -> set[Statement]:
    """The statements whose results this one may use. Those after it in the loop ran in the turn before."""
    user, found = statements[place], set()
    for name in user.uses:
        for earlier in reversed(statements[place + 1 :] + statements[:place]):
            if name in earlier.defines:
                found.add(earlier)
                always_runs = earlier.blocks == user.blocks[: len(earlier.blocks)]
                if always_runs and name not in earlier.uses:
                    break
    return found


def _flatten(block: list[ast.stmt], around: tuple[ast.stmt, ...]) -> Iterator[Statement]:
    for node in block:
        if not isinstance(node, Function | ast.ClassDef):
            yield _describe(node, around)
            yield from _flatten(children(node), around if isinstance(node, ast.With | ast.Try) else (*around, node))


def _describe(node: ast.stmt, around: tuple[ast.stmt, ...]) -> Statement:
    statement = Statement(node, around, set(), set(), [])
    parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr | ast.withitem))
    inner = [one for part in parts for one in ast.walk(part)]
    # A comprehension's variables are its own.
    own = {_name(one) for loop in inner if isinstance(loop, ast.comprehension) for one in ast.walk(loop.target)}
    for one in inner:
        if isinstance(one, ast.Call):
            statement.calls.append(callee(one))
            if isinstance(one.func, ast.Attribute) and one.func.attr in FILLING_METHODS and isinstance(node, ast.Expr):
                statement.defines.add(_name(one.func.value))
        elif isinstance(one, ast.Name | ast.Attribute | ast.Subscript):
            name = _name(one.value if isinstance(one, ast.Subscript) else one)
            (statement.defines if isinstance(one.ctx, ast.Store) else statement.uses).add(name)
    if isinstance(node, ast.AugAssign):
        statement.uses |= statement.defines
    statement.defines -= own | {"", "_"}
    statement.uses -= own | {"", "_"}
    return statement


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
