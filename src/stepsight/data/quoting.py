"""The user's own words for a stage, from the line of source that built it."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import cached_property
from pathlib import Path

from stepsight.tfgraph.stage import Stage


class Quoter:
    def __init__(self, root: Stage) -> None:
        self._root = root
        self._calls: dict[str, list[ast.Call]] = {}

    def call(self, stage: Stage, *names: str) -> ast.Call | None:
        """The call of one of these names on the stage's line, if there is no doubt which it is."""
        file, _, line = (stage.site or ":0").rpartition(":")
        found = [
            call
            for call in self._calls_in(file)
            if _name(call) in names and int(line) in (call.func.end_lineno, call.lineno)
        ]
        exact = [call for call in found if call.func.end_lineno == int(line)]
        found = exact or found
        if len(found) > 1 and stage.functions:
            found = [call for call in found if call.args and _is_function(call.args[0], stage)]
        return found[0] if len(found) == 1 else None

    def lambda_of(self, stage: Stage) -> str | None:
        """A lambda's text, wherever it was written."""
        code = getattr(stage.function.users_python, "__code__", None)
        tree = _parse(code.co_filename) if code else None
        lambdas = (node for node in ast.walk(tree) if isinstance(node, ast.Lambda)) if tree else ()
        return next((ast.unparse(node) for node in lambdas if _is_function(node, stage)), None)

    def _calls_in(self, file: str) -> list[ast.Call]:
        if file not in self._calls:
            # Sites hold short names: a path from the working folder, or else the bare name.
            paths = [file] if Path(file).is_file() else [path for path in self._loaded if Path(path).name == file]
            tree = _parse(paths[0]) if len(paths) == 1 else None
            self._calls[file] = [node for node in ast.walk(tree) if isinstance(node, ast.Call)] if tree else []
        return self._calls[file]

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
