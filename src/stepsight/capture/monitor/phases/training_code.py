"""What has been learned about the user's code: which lines train, which make batches, and which evaluate."""

import ast
from collections import defaultdict

from stepsight.capture.monitor.phases.data_flow import Role, accumulating, roles_in
from stepsight.capture.monitor.sampling import markers
from stepsight.capture.monitor.sampling.locations import Location, Stack
from stepsight.capture.monitor.sampling.source_files import Function, Loop, children, source_file


class TrainingCode:
    def __init__(self) -> None:
        self.version = 0
        """Goes up with everything that is learned, so that earlier conclusions can be dropped."""
        self.compiled_calls: set[tuple[str, int]] = set()
        self._training_lines: dict[str, set[int]] = defaultdict(set)
        self._training_functions: set[tuple[str, str]] = set()
        self._training: set[ast.stmt] = set()
        self._forward: set[ast.stmt] = set()
        self._regions: set[ast.stmt] = set()
        """The loops and functions that run for each step."""
        self._step_loops: dict[ast.stmt, Location] = {}
        self._evaluation: set[ast.stmt] = set()
        self._roles: dict[ast.stmt, dict[ast.stmt, Role]] = {}

    def add_compiled_call(self, path: str, line: int) -> None:
        self.compiled_calls.add((path, line))
        self.version += 1

    def add_training_path(self, stack: Stack, *, is_step: bool) -> None:
        """The stack from which a gradient was computed or, with `is_step`, a step was completed."""
        is_inside_loop = True
        for location in reversed(stack):
            is_inside_loop &= not location.marks & markers.LIBRARY_LOOP
            if not location.is_user:
                continue
            self._training_lines[location.path].add(location.line)
            self._training_functions.add((location.path, location.function))
            chain = _enclosing(location)
            if not is_inside_loop or not chain:
                continue
            self._training.add(chain[-1])
            loops = [one for one in chain if isinstance(one, Loop) and not _is_over_optimizers(one)]
            # Part of a batch may be made in an outer loop, as when each epoch shuffles the arrays.
            self._regions.update(chain[:1] if isinstance(chain[0], Function) and not loops else loops[:1])
            if loops and is_step:
                self._step_loops[loops[-1]] = location
            is_inside_loop = not loops or (not is_step and not self._step_loops.keys() & loops)
            if loops and not is_step and isinstance(chain[0], Function) and is_inside_loop:
                self._regions.add(chain[0])
        self._changed()

    def add_forward(self, stack: Stack) -> None:
        """A stack that was running the model."""
        statements = {chain[-1] for one in stack if one.is_user and (chain := _enclosing(one))}
        if not statements <= self._forward:
            self._forward |= statements
            self._changed()

    def add_evaluation(self, stack: Stack) -> None:
        """A stack that was running the model, apparently without training it."""
        location = self.branch_point(stack)
        if location is None or any(self.role(one) for one in stack if one is location or not self._trains(one)):
            return
        if any(one.marks & markers.TRAINING_STEP for one in stack):
            return
        chain = _enclosing(location)
        blocks = [one for one in chain if isinstance(one, Loop | ast.With) and not self._holds_training(location, one)]
        if (scope := (blocks or chain[-1:])[:1]) and scope[0] not in self._evaluation:
            self._evaluation.add(scope[0])
            self.version += 1

    def is_unused(self, stack: Stack) -> bool:
        """Whether the stack computes a variable of the training loop that no gradient depends on."""
        location = self.branch_point(stack)
        if location is None or not self.is_analysed(location) or self.role(location):
            return False
        statement = _enclosing(location)[-1]
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        return bool(targets) and all(isinstance(one, ast.Name | ast.Tuple) for one in targets)

    def branch_point(self, stack: Stack) -> Location | None:
        """The first of the user's lines on the stack that does not lead to a gradient or an update."""
        return next((one for one in stack if one.is_user and not self._trains(one)), None)

    def is_training_function(self, location: Location) -> bool:
        return (location.path, location.function) in self._training_functions

    def is_in_step_loop(self, stack: Stack) -> bool:
        return any(self._step_loops.keys() & _enclosing(one) for one in stack if one.is_user)

    def accumulating_lines(self) -> list[tuple[str, str, int]]:
        """The file, function and line of each statement in a step's loop that keeps something from every step."""
        return [
            (at.path, at.function, one.lineno) for loop, at in self._step_loops.items() for one in accumulating(loop)
        ]

    def is_evaluation(self, location: Location) -> bool:
        scopes = self._evaluation.intersection(_enclosing(location))
        return any(not self._holds_training(location, scope) for scope in scopes) and not self.role(location)

    def is_analysed(self, location: Location) -> bool:
        return self._region_of(location) is not None

    def role(self, location: Location) -> Role | None:
        if (region := self._region_of(location)) is None:
            return None
        if region not in self._roles:
            # Lightning computes the gradient of what `training_step` returns.
            results = location.marks & markers.TRAINING_STEP
            returns = {one for one in ast.walk(region) if isinstance(one, ast.Return)} if results else set()
            self._roles[region] = roles_in(region, self._training | returns, self._forward)
        role = self._roles[region].get(_enclosing(location)[-1])
        return "step" if role and location.marks & markers.TRAINING_STEP else role

    def _region_of(self, location: Location) -> ast.stmt | None:
        chain = _enclosing(location) if location.is_user else []
        if chain and location.marks & markers.TRAINING_STEP:
            return chain[0]
        return next((one for one in chain if one in self._regions), None)

    def _trains(self, location: Location) -> bool:
        chain = _enclosing(location) if location.is_user else []
        return location.line in self._training_lines.get(location.path, ()) or bool(
            chain and chain[-1] in self._training
        )

    def _holds_training(self, location: Location, block: ast.stmt) -> bool:
        lines = self._training_lines.get(location.path, ())
        return any(block.lineno <= line <= (block.end_lineno or 0) for line in lines)

    def _changed(self) -> None:
        self._roles.clear()
        self.version += 1


def _enclosing(location: Location) -> list[ast.stmt]:
    return source_file(location.path).enclosing(location.line)


def _is_over_optimizers(loop: Loop) -> bool:
    """As in `for optimizer in optimizers: optimizer.step()`, which is part of one step."""
    return isinstance(loop, ast.For) and "opt" in ast.unparse(loop.target).lower() and len(children(loop)) <= 3
