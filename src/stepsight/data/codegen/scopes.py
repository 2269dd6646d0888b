"""Python scopes in the user's source, for checking that an expression means the same in another place."""

from __future__ import annotations

import ast
import builtins
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Scope:
    nodes: tuple[ast.AST, ...]
    """The module first, then each function and comprehension that encloses the place."""

    @property
    def for_statements(self) -> Scope:
        """The innermost scope around it in which lines can be pasted."""
        is_block = isinstance(self.nodes[-1], ast.Module | ast.FunctionDef | ast.AsyncFunctionDef)
        return self if is_block else Scope(self.nodes[:-1]).for_statements

    def owner(self, name: str) -> ast.AST | None:
        return next((node for node in reversed(self.nodes) if name in bound_in(node)), None)

    def means_the_same(self, name: str, there: Scope) -> bool:
        ours, theirs = self.owner(name), there.owner(name)
        if ours is None:
            # A notebook's other cells, or a `*` import, may define it.
            return theirs is None and (hasattr(builtins, name) or self.nodes[0] is there.nodes[0] or _has_star(there))
        return ours is theirs or (isinstance(ours, ast.Module) and isinstance(theirs, ast.Module))


def scope_of(module: ast.Module, target: ast.AST) -> Scope:
    def around(node: ast.AST) -> tuple[ast.AST, ...] | None:
        if node is target:
            return ()
        inner = next((found for child in ast.iter_child_nodes(node) if (found := around(child)) is not None), None)
        is_scope = isinstance(node, (ast.Module, *_FUNCTIONS, *_COMPREHENSIONS))
        return (node, *inner) if is_scope and inner is not None else inner

    return Scope(around(module) or (module,))


def free_names(node: ast.AST) -> set[str]:
    """The names that an expression takes from its enclosing scopes."""
    if isinstance(node, ast.Name):
        return {node.id}
    inside = {name for child in ast.iter_child_nodes(node) for name in free_names(child)}
    if isinstance(node, ast.Lambda):
        return inside - set(bound_in(node)) | free_names(node.args)
    return inside - set(bound_in(node)) if isinstance(node, _COMPREHENSIONS) else inside


@functools.lru_cache(64)
def bound_in(scope: ast.AST) -> Counter[str]:
    """How often each name is given a value in this scope itself."""
    return Counter(name for child in ast.iter_child_nodes(scope) for name in _bindings(child))


def _bindings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child)


def _has_star(scope: Scope) -> bool:
    return "*" in bound_in(scope.nodes[0])
