"""The job's source files, parsed: the text of a line, the call that it makes, and the statements around it."""

import ast
import functools
import re
import tokenize
from pathlib import Path

from stepsight.patching.quiet import ignoring_warnings

LARGEST_FILE = 2 << 20
LONGEST_TEXT, LONGEST_CALL = 160, 60
# Records get shared, so the text of a line is stored without what looks like a credential.
SECRETS = (
    re.compile(r"""(?i)((?:key|token|secret|passw|auth|credential)\w*["']?\]?\s*[=:,]\s*[rbf]*(["']))(?:(?!\2).)+"""),
    re.compile(r"""(\w://())[^/@\s"']+(?=@)"""),
    re.compile(r"""(["'/= ]())(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{24,}(?=["'&])"""),
)
Function = ast.FunctionDef | ast.AsyncFunctionDef
Loop = ast.For | ast.While
_cells: dict[str, str] = {}


class SourceFile:
    """A file that cannot be read or parsed acts as an empty one."""

    def __init__(self, path: str) -> None:
        try:
            with ignoring_warnings():
                text = _cells.get(path) or _read(path)
                self.tree = ast.parse(text)
        except (OSError, ValueError, SyntaxError, RecursionError):
            text, self.tree = "", ast.parse("")
        self.lines = text.split("\n")
        self._calls: dict[tuple[int | None, int | None], ast.Call] = {
            (node.end_lineno, node.end_col_offset): node for node in ast.walk(self.tree) if isinstance(node, ast.Call)
        }
        self._enclosing: dict[int, list[ast.stmt]] = {}

    def text_of(self, line: int) -> str:
        text = self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""
        for secret in SECRETS:
            text = secret.sub(r"\1…", text[: 4 * LONGEST_TEXT])
        return text[:LONGEST_TEXT]

    def call_at(self, line: int, column: int | None, end_line: int | None, end_column: int | None) -> str:
        """The span of a method call that goes over several lines begins at the method's name, inside the call's."""
        call = self._calls.get((end_line, end_column))
        return callee(call)[-LONGEST_CALL:] if call and (line, column or 0) >= (call.lineno, call.col_offset) else ""

    def full_name(self, call: str) -> str:
        """`time.sleep` for `sleep`, if the file imports it from there."""
        first, dot, rest = call.partition(".")
        return self._imported.get(first, first) + dot + rest

    @functools.cached_property
    def _imported(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                names |= {one.asname: one.name for one in node.names if one.asname}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names |= {one.asname or one.name: f"{node.module}.{one.name}" for one in node.names}
        return names

    def enclosing(self, line: int) -> list[ast.stmt]:
        """The statements that hold the line, outermost first, starting at the innermost function around it."""
        if line not in self._enclosing:
            chain: list[ast.stmt] = []
            block: list[ast.stmt] = self.tree.body
            while inner := next((one for one in block if one.lineno <= line <= (one.end_lineno or 0)), None):
                chain = [inner] if isinstance(inner, Function) else [*chain, inner]
                block = children(inner)
            self._enclosing[line] = chain
        return self._enclosing[line]

    def is_in_evaluation_mode(self, line: int) -> bool:
        """Inside `with torch.no_grad()`, or after a `model.eval()` that no `model.train()` has followed."""
        chain = self.enclosing(line)
        managers = (item.context_expr for block in chain if isinstance(block, ast.With) for item in block.items)
        if any(isinstance(one, ast.Call) and callee(one).endswith(("no_grad", "inference_mode")) for one in managers):
            return True
        earlier = (one for block in chain for one in children(block) if one.lineno < line and isinstance(one, ast.Expr))
        switches = [callee(one.value).rpartition(".")[2] for one in earlier if isinstance(one.value, ast.Call)]
        # A frozen teacher is put into evaluation mode too, but its result reaches the loss.
        return [name for name in switches if name in ("eval", "train")][-1:] == ["eval"]

    def calls_loop_variable(self, line: int, call: str) -> bool:
        """As in `for transform in self.transforms: x = transform(x)`."""
        loops = (one for one in self.enclosing(line) if isinstance(one, ast.For))
        return any(isinstance(name, ast.Name) and name.id == call for loop in loops for name in ast.walk(loop.target))

    def is_argument(self, line: int, call: str) -> bool:
        """Whether the statement on this line passes the result of that call on to another."""
        outer = (one for node in self.enclosing(line)[-1:] for one in ast.walk(node) if isinstance(one, ast.Call))
        inner = (one for node in outer for argument in (*node.args, *node.keywords) for one in ast.walk(argument))
        return any(isinstance(one, ast.Call) and callee(one) == call for one in inner)

    def first_mention(self, name: str) -> int | None:
        """The first line that passes an argument of this name, or calls something of this name."""
        return self._mentions.get(name)

    @functools.cached_property
    def _mentions(self) -> dict[str, int]:
        found = [(call.lineno, callee(call).rpartition(".")[2]) for call in self._calls.values()]
        found += [(one.lineno, one.arg) for call in self._calls.values() for one in call.keywords if one.arg]
        return {name: line for line, name in sorted(found, reverse=True)}


def children(statement: ast.stmt) -> list[ast.stmt]:
    inner: list[ast.stmt] = []
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.stmt):
            inner.append(child)
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            inner += child.body
    return inner


def callee(call: ast.Call) -> str:
    """`torch.save` for `torch.save(x)`, and `.item` for `(a + b).item()`."""
    parts, node = [], call.func
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


@functools.lru_cache(256)
def source_file(path: str) -> SourceFile:
    return SourceFile(path)


def add_cell(path: str, text: str) -> None:
    """Gives the text of code that has no file."""
    _cells[path] = text
    source_file.cache_clear()


def _read(path: str) -> str:
    if Path(path).stat().st_size > LARGEST_FILE:
        raise ValueError("too large to parse between samples")
    with tokenize.open(path) as file:
        return file.read()
