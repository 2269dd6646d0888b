"""Cuts a user's `__getitem__` in two at its first statement that may draw, so that the part before can be cached.

Both parts are compiled from the function's own source, with its globals, closure and line numbers. The head ends by
handing its variables to the tail. This only proposes a cut: a draw in the head is caught when it runs.
"""

import ast
import builtins
import copy
import functools
import linecache
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from stepsight.data.loaders.inspecting.code_evidence import evidence_in
from stepsight.patching.quiet import ignoring_warnings
from stepsight.tfgraph.sites import short_site

_HAND_OVER, _VARIABLES = "_stepsight_hand_over", "_stepsight_variables"
_MAX_HEAD_STATEMENTS = 40
_READING_THE_FRAME = frozenset({"locals", "vars", "eval", "exec", "dir"})
_RUNNING_LATER = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.GeneratorExp)
"""Made in the head, these would not see what the tail assigns."""


class _Parts(NamedTuple):
    head: CodeType
    tail: CodeType
    carried: frozenset[str]
    """The variables that the tail uses."""


class Cut:
    """One function, cut at the same place for all the datasets that share it."""

    def __init__(self, function: FunctionType, owners: Sequence[Any], parts: _Parts, line: int) -> None:
        self._function, self._owners, self._carried = function, owners, sorted(parts.carried)
        self._head, self._tail = _like(function, parts.head), _like(function, parts.tail)
        self.name = f"the lines from {short_site(function.__code__.co_filename, line).rpartition('/')[2]}"

    def run_tail(self, owner: int, variables: dict[str, Any]) -> Any:
        return self._tail(self._owners[owner], **{_VARIABLES: variables})

    def method(self, tail: Callable[[int, dict[str, Any]], Any]) -> Callable[..., Any]:
        """A `__getitem__` that runs the head, and returns what `tail` makes of its variables."""
        numbers = {id(owner): number for number, owner in enumerate(self._owners)}

        def hand_over(owner: int) -> Any:
            variables = sys._getframe(1).f_locals
            return tail(owner, {name: variables[name] for name in self._carried if name in variables})

        @functools.wraps(self._function)
        def get(dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
            if id(dataset) not in numbers:
                return self._function(dataset, *args, **kwargs)
            return self._head(
                dataset, *args, **kwargs, **{_HAND_OVER: functools.partial(hand_over, numbers[id(dataset)])}
            )

        return get


def cut(function: FunctionType, owners: Sequence[Any], drawing_names: Collection[str]) -> Cut | None:
    """`drawing_names` are the attributes and globals that lead to a draw. None if no cut leaves work in the head."""
    linecache.lazycache(function.__code__.co_filename, function.__globals__)
    if (found := _cuts_of(function.__code__, function.__code__.co_filename)) is None:
        return None
    definition, cuts = found
    own, length = function.__code__.co_varnames[0], 0
    for statement, parts in zip(definition.body, cuts, strict=False):
        head = _like(function, parts.head)
        if _may_draw(statement, own, drawing_names) or any(
            evidence_in(head, one, is_users=True).draws for one in owners
        ):
            break
        length += 1
    head_nodes, tail_nodes = _nodes(definition.body[:length]), _nodes(definition.body[length:])
    if not any(map(_is_work, head_nodes)) or any(map(_compares_identity, tail_nodes)):
        return None
    return Cut(function, owners, cuts[length - 1], definition.body[length].lineno)


def _may_draw(statement: ast.stmt, own: str, drawing_names: Collection[str]) -> bool:
    """It does if it passes on the dataset itself, since that may be asked for another sample."""
    nodes = _nodes([statement])
    harmless = [one.value for one in nodes if isinstance(one, ast.Attribute)]
    calls = (one for one in nodes if isinstance(one, ast.Call) and _name(one.func) in ("len", "super"))
    harmless += [argument for call in calls for argument in call.args]
    return any(
        isinstance(node, _RUNNING_LATER)
        or _name(node) in drawing_names
        or (isinstance(node, ast.Name) and node.id == own and node not in harmless)
        for node in nodes
    )


def _is_work(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not (isinstance(node.func, ast.Name) and hasattr(builtins, node.func.id))


def _compares_identity(node: ast.AST) -> bool:
    """A cached variable is a copy, and so not the marker that it is compared with."""
    if not isinstance(node, ast.Compare):
        return False
    pairs = zip(node.ops, node.comparators, strict=True)
    return any(isinstance(op, ast.Is | ast.IsNot) and not isinstance(other, ast.Constant) for op, other in pairs)


@functools.lru_cache(100)
def _cuts_of(code: CodeType, file: str) -> tuple[ast.FunctionDef, list[_Parts]] | None:
    """The function's source, and its parts with one statement in the head, with two, and so on.

    `file` is part of the key, since equal code from two files compares equal.
    """
    try:
        module = _quietly(ast.parse, "".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None
    # The file may have been edited since its import. Bytecode depends on the module's imports, so all is compiled.
    if code not in _codes_in(module, file) or (place := _place_of(code, module)) is None:
        return None
    kind, definition = place
    if not _can_be_cut(definition, code):
        return None
    lengths = range(1, min(len(definition.body), _MAX_HEAD_STATEMENTS + 1))
    own_variables = {*code.co_varnames[1:], *code.co_cellvars} - {code.co_varnames[0]}
    carried = {n: frozenset(own_variables.intersection(map(_name, _nodes(definition.body[n:])))) for n in lengths}
    for length in lengths:
        kind.body += [_head(definition, length, own_variables), _tail(definition, length, own_variables)]
    codes = {one.co_name: one for one in _codes_in(ast.fix_missing_locations(module), file)}
    named = {name: one.replace(co_name=code.co_name, co_qualname=code.co_qualname) for name, one in codes.items()}
    return definition, [_Parts(named[f"head {n}"], named[f"tail {n}"], carried[n]) for n in lengths]


def _can_be_cut(definition: ast.FunctionDef, code: CodeType) -> bool:
    if not code.co_argcount or any(name.startswith("_") and "__" in name for name in code.co_varnames):
        return False
    return not any(
        isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal)
        or (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _READING_THE_FRAME)
        or (isinstance(node, ast.Name) and node.id == code.co_varnames[0] and not isinstance(node.ctx, ast.Load))
        for node in _nodes(definition.body)
    )


def _head(definition: ast.FunctionDef, length: int, variables: Collection[str]) -> ast.FunctionDef:
    # What is assigned after the return never runs, but keeps each variable local, as it is in the whole function.
    ending = f"return {_HAND_OVER}()" + "".join(f"\n{name} = None" for name in sorted(variables))
    body = [*definition.body[:length], *_statements(ending, definition.body[length].lineno)]
    arguments = copy.deepcopy(definition.args)
    arguments.kwonlyargs.append(ast.arg(_HAND_OVER))
    arguments.kw_defaults.append(None)
    return _function(definition, f"head {length}", arguments, body)


def _tail(definition: ast.FunctionDef, length: int, variables: Collection[str]) -> ast.FunctionDef:
    beginning = "\n".join(f"if {name!r} in {_VARIABLES}: {name} = {_VARIABLES}[{name!r}]" for name in sorted(variables))
    body = [*_statements(beginning, definition.body[length].lineno), *definition.body[length:]]
    own = [*definition.args.posonlyargs, *definition.args.args][0]
    arguments = ast.arguments([], [own], None, [ast.arg(_VARIABLES)], [None], None, [])
    return _function(definition, f"tail {length}", arguments, body)


def _function(model: ast.FunctionDef, name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    function = copy.copy(model)
    function.name, function.args, function.body, function.decorator_list = name, arguments, body, []
    return function


def _statements(source: str, line: int) -> list[ast.stmt]:
    statements = ast.parse(source).body
    for node in _nodes(statements):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return statements


def _like(function: FunctionType, code: CodeType) -> FunctionType:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    new.__kwdefaults__ = function.__kwdefaults__
    return new


def _place_of(code: CodeType, module: ast.Module) -> tuple[ast.ClassDef, ast.FunctionDef] | None:
    classes = (node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
    methods = ((kind, one) for kind in classes for one in kind.body if isinstance(one, ast.FunctionDef))
    return next(((kind, one) for kind, one in methods if _first_line(one) == code.co_firstlineno), None)


def _first_line(definition: ast.FunctionDef) -> int:
    return min([definition.lineno, *(decorator.lineno for decorator in definition.decorator_list)])


def _codes_in(module: ast.Module, file: str) -> Iterator[CodeType]:
    waiting = [_quietly(compile, module, file, "exec", 0, True)]
    while waiting:
        yield (code := waiting.pop())
        waiting += [one for one in code.co_consts if isinstance(one, CodeType)]


def _quietly(function: Callable[..., Any], *args: Any) -> Any:
    """Python has already warned of the file's syntax."""
    with ignoring_warnings():
        return function(*args)


def _nodes(statements: Sequence[ast.stmt]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
