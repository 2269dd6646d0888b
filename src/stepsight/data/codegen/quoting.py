"""Quotes the user's own code for a stage, from the source line that built it."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import cached_property
from pathlib import Path

from stepsight.data.codegen.scopes import Scope, bound_in, free_names, scope_of
from stepsight.tfgraph.stage import Stage


class UnwritableError(Exception):
    """Plain code for this stage would not run, or would not yield the same elements."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage


class Quoter:
    def __init__(self, root: Stage) -> None:
        self._root = root
        self._modules: dict[str, ast.Module | None] = {}
        self._calls: dict[str, list[ast.Call]] = {}
        self._scopes: dict[ast.AST, Scope] = {}
        self.place: Scope | None = None
        """Where the code is to be pasted."""

    def places(self) -> list[Scope]:
        """Each function or module that built a part of the pipeline, the one with the source first."""
        calls = (call for stage in self._root.walk() for call in self._calls_at(stage)[:1])
        return list(dict.fromkeys(self._scope(call).for_statements for call in calls))

    def call(self, stage: Stage, *names: str) -> ast.Call | None:
        """The call to one of these names on the stage's line. None unless there is exactly one."""
        line = int((stage.site or ":0").rpartition(":")[2])
        found = [call for call in self._calls_at(stage) if _name(call) in names]
        found = [call for call in found if call.func.end_lineno == line] or found
        if len(found) > 1 and stage.functions:
            found = [call for call in found if call.args and _is_function(call.args[0], stage)]
        return found[0] if len(found) == 1 else None

    def text(self, stage: Stage, *nodes: ast.AST) -> str:
        """These expressions as comma-separated text. Raises if a name would mean something else where it is pasted."""
        for node in nodes:
            if not all(self.place and self._scope(node).means_the_same(name, self.place) for name in free_names(node)):
                raise UnwritableError(stage)
        return ", ".join(map(ast.unparse, nodes))

    def arguments(self, stage: Stage, call: ast.Call) -> str:
        return self.text(stage, *call.args, *call.keywords)

    def function_of(self, stage: Stage) -> str:
        """A lambda's text or a function's name, wherever it was written."""
        python = stage.function.users_python
        code = getattr(python, "__code__", None)
        module = self._module_at(code.co_filename) if code else None
        for node in ast.walk(module) if module else ():
            if isinstance(node, ast.Lambda) and _is_function(node, stage):
                return self.text(stage, node)
        name = getattr(python, "__qualname__", "")
        if not name.isidentifier() or (self.place and not isinstance(self.place.owner(name), ast.Module)):
            raise UnwritableError(stage)
        return name

    def statement(self, stage: Stage, reader: Stage | None) -> str:
        """The whole expression on the stage's line, if its value is this stage. `reader` is the stage that follows."""
        for call in self._calls_at(stage):
            scope = self._scope(call)
            lines = (line for line in ast.walk(scope.nodes[-1]) if isinstance(line, ast.Assign | ast.Return))
            if (line := next((line for line in lines if line.value is call), None)) is None:
                continue
            targets = {ast.unparse(target) for target in getattr(line, "targets", ())}
            receivers = {ast.unparse(getattr(c.func, "value", c)) for c in self._calls_at(reader)} if reader else set()
            is_read_on = reader is not None and targets <= receivers
            is_its_call = _name(call) in (stage.label, stage.loader) or f"{_name(call)}dataset" == stage.label.lower()
            # A name that is assigned twice, as `ds` often is, no longer holds what it held on that line.
            is_stable = all(bound_in(scope.owner(name) or call)[name] < 2 for name in free_names(call))
            if is_stable and (is_read_on or is_its_call) and all(map(str.isidentifier, targets)):
                return self.text(stage, call)
        raise UnwritableError(stage)

    def _calls_at(self, stage: Stage) -> list[ast.Call]:
        file, _, line = (stage.site or ":0").rpartition(":")
        if file not in self._calls:
            # Sites hold short names: a path from the working folder, or else the bare name.
            paths = [file] if Path(file).is_file() else [path for path in self._loaded if Path(path).name == file]
            module = self._module_at(paths[0]) if len(paths) == 1 else None
            self._calls[file] = [node for node in ast.walk(module) if isinstance(node, ast.Call)] if module else []
        return [call for call in self._calls[file] if int(line) in (call.func.end_lineno, call.lineno)]

    def _module_at(self, file: str) -> ast.Module | None:
        # A notebook's cell has a name but no file.
        if (key := str(Path(file).absolute()) if Path(file).is_file() else file) not in self._modules:
            self._modules[key] = _parse(key)
        return self._modules[key]

    def _scope(self, node: ast.AST) -> Scope:
        if node not in self._scopes:
            module = next(one for one in self._modules.values() if one and any(n is node for n in ast.walk(one)))
            self._scopes[node] = scope_of(module, node)
        return self._scopes[node]

    @cached_property
    def _loaded(self) -> set[str]:
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        files |= {(f.location or "").rpartition(":")[0] for stage in self._root.walk() for f in stage.functions}
        return {file for file in files if isinstance(file, str) and "site-packages" not in file}


def _parse(file: str) -> ast.Module | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return None


def _name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _is_function(node: ast.expr, stage: Stage) -> bool:
    code = getattr(stage.function.users_python, "__code__", None)
    if not isinstance(node, ast.Lambda):
        return ast.unparse(node).rpartition(".")[2] == stage.function.name
    if code is None or code.co_name != "<lambda>" or code.co_firstlineno != node.lineno:
        return False
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in set(code.co_positions())
